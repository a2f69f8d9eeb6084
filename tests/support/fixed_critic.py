"""Envs that play the oracle's episodes, and critics that never change and note what they are taught.

A critic notes the gradient at each of its values, so it sees the targets of any loss from outside.
"""

import itertools
import time

import numpy as np
import torch

import rlshim
from rlshim import spaces
from tests.support import configs
from tests.support import target_oracle as oracle

UPDATES, ACTIONS = [], []  # of this process
EPISODES_PER_ENV = 1000


class _Episodes:
    observation_space = spaces.Box(0.0, 1e6, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, config):
        env = 1 + 10 * config.get("seed", 0) + 3 * config.worker_index + config.vector_index
        self.numbers = itertools.count(env * EPISODES_PER_ENV)
        if config.get("continuous"):
            self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def begin(self, agents):
        self.episode, self.t = next(self.numbers), 0
        self.lives = oracle.lives(self.episode, agents)

    def observe(self, agent):
        return np.float32([self.episode, agent, self.t])

    def state(self):
        return np.float32([oracle.global_state(self.episode, self.t)])


class Alone(_Episodes, rlshim.Env):
    AGENTS = 1

    def reset(self, *, seed=None, options=None):
        self.begin(1)
        return self.observe(0), {}

    def step(self, action):
        self.t += 1
        (life,) = self.lives
        ends, reward = self.t == life.end, oracle.reward(self.episode, 0, self.t)
        return self.observe(0), reward, ends and life.terminates, ends and not life.terminates, {}


class Crowd(_Episodes, rlshim.MultiAgentEnv):
    AGENTS = 3
    possible_agents = ["0", "1", "2"]

    def reset(self, *, seed=None, options=None):
        self.begin(3)
        return self.shown(), {}

    def shown(self):
        return {
            str(agent): self.observe(agent)
            for agent, life in enumerate(self.lives)
            if self.t in life.turns or (self.t == life.end and life.sees_end)
        }

    def step(self, actions):
        self.t += 1
        rewards, terminateds, truncateds = {}, {"__all__": False}, {"__all__": False}
        for agent, life in enumerate(self.lives):
            if life.turns[0] < self.t <= life.end:
                rewards[str(agent)] = oracle.reward(self.episode, agent, self.t)
            if self.t == life.end:
                flags = terminateds if life.terminates else truncateds
                flags[str(agent)], flags["__all__"] = True, agent == 2
        return self.shown(), rewards, terminateds, truncateds, {}


def worth(obs):
    angle = obs.double() @ torch.tensor([1.3, 2.1, 0.7], dtype=torch.float64) + 0.4
    return (0.2 * torch.sin(angle)).float()


def watched(values, obs):
    def note(gradients):
        rows = zip(obs.reshape(-1, 3).tolist(), gradients.flatten().tolist())
        update = [(tuple(map(round, row)), gradient) for row, gradient in rows if gradient]
        if update:
            UPDATES.append(update)

    if values.requires_grad:
        values.register_hook(note)
    return values


class Critic(rlshim.Network):
    def __init__(self, observation_space, num_outputs, q=False):
        super().__init__()
        self.q, self.unused = q, torch.nn.Parameter(torch.zeros(num_outputs))

    def outputs(self, obs, extra=0.0):
        values = watched(worth(obs) + extra + 0 * self.unused.sum(), obs)
        logits = 0 * self.unused.expand(*values.shape, -1)
        return (logits + values[..., None], None) if self.q else (logits, values)

    def forward(self, obs):
        return self.outputs(obs)

    def central_value(self, obs, global_state):
        return self.outputs(obs, oracle.PER_STATE * global_state[..., 0])[1]


class CountingCritic(Critic):
    """Its memory is the number of observations that the agent has had."""

    def initial_state(self):
        return torch.zeros(1)

    def forward(self, obs, state):
        remembered = state + torch.arange(obs.shape[1])
        return (*self.outputs(obs, oracle.PER_MEMORY * remembered), state + obs.shape[1])


def fix_the_critics_of_sac(algo, stack):
    """SAC takes no Network, so its own Q functions are made to give the oracle's values."""

    def fixed(original, obs, action):
        values = worth(obs).reshape(-1, *[1] * (original.ndim - 1)) + 0 * original
        return values if action.requires_grad else watched(values, obs)  # else the actor's loss

    def on_old_stack(function):
        def q_values(obs, actions):
            found = function(obs, actions)
            if isinstance(found, tuple):
                return fixed(found[0], obs, actions), found[1]
            return fixed(found, obs, actions)

        return q_values

    def on_new_stack(function):
        return lambda batch, *others, **named: fixed(
            function(batch, *others, **named), batch["obs"], batch["actions"]
        )

    if stack == "new":
        for module in configs.learner_of(algo).module._rl_modules.values():
            module._qf_forward_train_helper = on_new_stack(module._qf_forward_train_helper)
        return
    for policy in configs.policies_of(algo):
        for model in (policy.model, *policy.target_models.values()):
            model.get_q_values = on_old_stack(model.get_q_values)
            model.get_twin_q_values = on_old_stack(model.get_twin_q_values)


def _take_updates(learner=None):
    """Waits until a learner thread has been quiet for a moment."""
    count = None
    while count != len(UPDATES):
        count = len(UPDATES)
        time.sleep(0.03)
    return [UPDATES.pop(0) for _ in range(count)]


def take_updates(algo):
    group = getattr(algo, "learner_group", None)
    if group is None or group.is_local:
        return _take_updates()
    return [update for found in group.foreach_learner(_take_updates) for update in found.get()]
