"""Envs and networks for any combination. They keep a ledger of their own, in any process."""

import json
import os
import threading
import uuid
from pathlib import Path

import numpy as np
import torch
import tree
from ray.rllib.env.external_env import ExternalEnv
from ray.rllib.env.external_multi_agent_env import ExternalMultiAgentEnv
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

import rlshim
import rlshim.nn
from rlshim import spaces

LENGTH, OFFSET = 6, 20.0  # each observation's first number is OFFSET plus the step
PLACE = spaces.Box(0.0, 99.0, (2,), np.float32)
OBSERVATIONS = {
    "Box": {},
    "Dict": {"place": PLACE, "kind": spaces.Discrete(2, start=1)},
    "image": {"place": PLACE, "camera": spaces.Box(0.0, 1.0, (10, 10, 3), np.float32)},
}
ACTIONS = {
    "Discrete": spaces.Discrete(3, start=-1),
    "MultiDiscrete": spaces.MultiDiscrete([3, 2]),
    "Box": spaces.Box(2.0, 5.0, (1,), np.float32),
}
# The steps in which each agent acts. It is paid 1 for each.
TURNS = {
    "alone": {"a": range(6)},
    "together": {"a": range(6), "b": range(4)},
    "turns": {"a": (0, 2, 4), "b": (1, 3, 5)},
    "respawns": {"a": range(6), "b": (0, 1, 4, 5)},
    "groups": {"a": range(6), "b": range(6), "c": range(6)},
}


def note(ledger, **entry):
    with Path(ledger, f"{os.getpid()}.jsonl").open("a") as file:
        place = {"process": os.getpid(), "thread": threading.current_thread().name}
        print(json.dumps({**entry, **place}), file=file)


def entries(ledger, **wanted):
    lines = (
        line for file in Path(ledger).glob("*.jsonl") for line in file.read_text().split("\n")[:-1]
    )
    return [x for x in map(json.loads, lines) if wanted.items() <= x.items()]


def episode_return(kind):
    return sum(map(len, TURNS[kind].values()))


class Together(rlshim.MultiAgentEnv):
    def __init__(self, config):
        self.config, self.name, self.turns = config, uuid.uuid4().hex, TURNS[config["env"]]
        self.possible_agents, self.action_space = list(self.turns), ACTIONS[config["actions"]]
        parts = dict(OBSERVATIONS[config["observations"]])
        if config["mask"] == "observation":
            parts = {"place": PLACE, **parts, "action_mask": spaces.MultiBinary(len(self.mask(0)))}
        self.observation_space = spaces.Dict(list(parts.items())) if parts else PLACE

    def mask(self, t):
        """It forbids one value of the first choice."""
        return np.int8(np.arange(3 if self.config["actions"] == "Discrete" else 5) != t % 3)

    def observe(self, agent):
        place = np.float32([OFFSET + self.t, self.possible_agents.index(agent)])
        if self.observation_space is PLACE:
            return place
        every = {"place": place, "kind": 1 + self.t % 2, "action_mask": self.mask(self.t)}
        every["camera"] = np.full((10, 10, 3), self.t / LENGTH, np.float32)
        return {key: every[key] for key in self.observation_space.spaces}

    def shown(self, ending=()):
        seen = {a: self.observe(a) for a, own in self.turns.items() if self.t in own or a in ending}
        info = {"action_mask": self.mask(self.t)} if self.config["mask"] == "info" else {}
        return seen, dict.fromkeys(seen, info)

    def state(self):
        return np.float32([self.t, 1.0, 0.0])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.shown()

    def step(self, actions):
        assert set(actions) == {agent for agent, own in self.turns.items() if self.t in own}
        assert all(map(self.action_space.contains, actions.values())), actions
        firsts = [np.ravel(x)[0] + (self.config["actions"] == "Discrete") for x in actions.values()]
        is_forbidden = bool(self.config["mask"]) and self.t % 3 in firsts
        self.t += 1
        is_over = self.t == LENGTH
        note(
            self.config["ledger"],
            **{"role": self.config["role"], "env": self.name, "t": self.t},
            **{"actions": len(actions), "is_forbidden": is_forbidden},
        )
        takes_turns = self.config["env"] == "turns"
        ending = [
            a for a in actions if self.t not in self.turns[a] and (is_over or not takes_turns)
        ]
        seen, infos = self.shown(ending)
        terminateds = {**{a: a in ending and not is_over for a in seen}, "__all__": False}
        return seen, dict.fromkeys(actions, 1.0), terminateds, {"__all__": is_over}, infos


class Alone(rlshim.Env):
    def __init__(self, config):
        self.world = Together(config)
        self.observation_space, self.action_space = (
            self.world.observation_space,
            self.world.action_space,
        )
        self.state = self.world.state

    def reset(self, *, seed=None, options=None):
        return tuple(column["a"] for column in self.world.reset())

    def step(self, action):
        seen, rewards, _, truncateds, infos = self.world.step({"a": action})
        return seen["a"], rewards["a"], False, truncateds["__all__"], infos["a"]


class _Simulator:
    def __init__(self, config):
        self.world = Together(config)
        super().__init__(self.world.action_space, self.world.observation_space)
        self.state = self.world.state


class SimulatorAlone(_Simulator, ExternalEnv):
    def run(self):
        while True:
            episode, seen = self.start_episode(), self.world.reset()[0]
            for _ in range(LENGTH):
                seen, rewards, *_ = self.world.step({"a": self.get_action(episode, seen["a"])})
                self.log_returns(episode, rewards["a"])
            self.end_episode(episode, seen["a"])


class SimulatorTogether(_Simulator, ExternalMultiAgentEnv):
    possible_agents = ["a", "b"]

    def run(self):
        while True:
            episode, seen = self.start_episode(), self.world.reset()[0]
            for _ in range(LENGTH):
                seen, rewards, dones, *_ = self.world.step(self.get_action(episode, seen))
                self.log_returns(episode, rewards, {}, dones)
            self.end_episode(episode, seen)


def make(config):
    if config["simulator"]:
        return (SimulatorAlone if config["env"] == "alone" else SimulatorTogether)(config)
    if config["env"] == "alone":
        return Alone(config)
    env = Together(config)
    if config["env"] == "groups":
        return env.with_agent_groups({"a": ["a"], "b": ["b"], "c": ["c"]})
    return env


class Own(rlshim.Network):
    def __init__(self, observation_space, num_outputs, ledger, is_q, remembers, state_size=0):
        super().__init__()
        self.ledger, self.is_q = ledger, is_q
        self.encoder = rlshim.nn.Encoder(observation_space, [8])
        self.memory = rlshim.nn.LSTM(self.encoder.size, 8) if remembers else None
        width = (self.memory or self.encoder).size
        self.logits, self.value = (
            torch.nn.Linear(width, num_outputs),
            torch.nn.Linear(width + state_size, 1),
        )
        self.state_size = state_size

    def initial_state(self):
        return self.memory and self.memory.initial_state()

    def forward(self, obs, *state):
        hidden = self.encoder(obs)
        if state:
            hidden, after = self.memory(hidden, *state)
        outputs = self.logits(hidden)
        note_gradients(self.ledger, outputs)
        padded = torch.nn.functional.pad(hidden, (0, self.state_size))
        values = None if self.is_q else self.value(padded)[..., 0]
        return (outputs, values, after) if state else (outputs, values)

    def central_value(self, obs, global_state):
        hidden = self.encoder(obs)[..., : self.logits.in_features]
        return self.value(torch.cat([hidden, global_state], -1))[..., 0]


class OldModel(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, ledger):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs or 8, model_config, name)
        torch.nn.Module.__init__(self)
        self.ledger, self.body = ledger, torch.nn.Linear(int(np.prod(obs_space.shape)), 8)
        self.head, self.value = torch.nn.Linear(8, self.num_outputs), torch.nn.Linear(8, 1)

    def forward(self, input_dict, state, seq_lens):
        self.hidden = torch.tanh(self.body(input_dict["obs_flat"].float()) / OFFSET)
        outputs = self.head(self.hidden)
        note_gradients(self.ledger, outputs)
        return outputs, state

    def value_function(self):
        return self.value(self.hidden)[:, 0]


class _WithLoss:
    """Its own parameter is pulled up, and it notes the rewards that it sees."""

    def __init__(self, *arguments, ledger, **options):
        is_default = isinstance(self, rlshim.nn.DefaultNetwork)
        super().__init__(*arguments, **options, **({} if is_default else {"ledger": ledger}))
        self.ledger, self.pulled = ledger, torch.nn.Parameter(torch.zeros(()))

    def pull(self, rewards):
        note(self.ledger, role="loss", rewards=sorted(set(rewards.flatten().tolist())))
        return -self.pulled


class DefaultWithLoss(_WithLoss, rlshim.nn.DefaultNetwork):
    def __init__(self, observation_space, num_outputs, ledger, **options):
        super().__init__(observation_space, num_outputs, ledger=ledger, **options)

    def extra_loss(self, batch):
        return self.pull(batch.rewards)


class OwnWithLoss(_WithLoss, Own):
    def __init__(self, observation_space, num_outputs, ledger, is_q, remembers, state_size=0):
        own = {"is_q": is_q, "remembers": remembers, "state_size": state_size}
        super().__init__(observation_space, num_outputs, ledger=ledger, **own)

    def extra_loss(self, batch):
        return self.pull(batch.rewards)


class OldModelWithLoss(_WithLoss, OldModel):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, ledger):
        super().__init__(obs_space, action_space, num_outputs, model_config, name, ledger=ledger)

    def custom_loss(self, policy_loss, loss_inputs):
        return [loss - self.pulled for loss in policy_loss]


def doubled(ledger, trajectory):
    note(ledger, role="hook", rows=len(trajectory), paid=float(trajectory.rewards.sum()))
    trajectory.rewards *= 2


def note_gradients(ledger, outputs):
    if outputs.requires_grad:
        outputs.register_hook(lambda _: note(ledger, role="network"))


def numbers_in(value):
    return np.hstack([np.ravel(leaf) for leaf in tree.flatten(value)])
