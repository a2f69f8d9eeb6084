"""A user's project, as the stored checkpoints name it. Add to it, but change and rename nothing."""

import importlib

import numpy as np
import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

import rlshim
from rlshim import spaces
from tests.support import native

PLACE = spaces.Box(0.0, 9.0, (2,), np.float32)
_PACKAGE = "ray.rllib.algorithms" if native.RAY >= (2, 0) else "ray.rllib.agents"


class Game(rlshim.MultiAgentEnv):
    """Each step pays `a` 1, and `b` the sum of its switches. It never ends by itself."""

    possible_agents = ["a", "b"]
    observation_space = spaces.Dict(
        {
            "place": PLACE,
            "turn": spaces.Discrete(9, start=1),
            "dials": spaces.MultiDiscrete([2, 2], start=[1, 1]),
            "lamps": spaces.MultiBinary(2),
        }
    )
    action_space = spaces.MultiBinary(2)

    def observe(self):
        seen = {"place": np.full(2, self.t), "turn": self.t + 1, "dials": [1, 2], "lamps": [0, 1]}
        return dict.fromkeys("ab", seen)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        rewards = {"a": 1.0, "b": float(np.sum(actions["b"]))}
        return self.observe(), rewards, {"__all__": False}, {"__all__": False}, {}


class Sensors(rlshim.Env):
    """Three steps, each paid 2."""

    observation_space = spaces.Dict({"left": PLACE, "right": PLACE})
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"left": np.zeros(2), "right": np.ones(2)}, {}

    def step(self, action):
        self.t += 1
        return {"left": np.full(2, self.t), "right": np.ones(2)}, 2.0, self.t == 3, False, {}


def both_on(observation):
    return np.ones(2, np.int8)


class Lengths(rlshim.Callbacks):
    def on_episode_end(self, *, episode):
        episode.log("length", len(episode))


def count_step(episode):
    episode.log("step", 1)


class Marks(importlib.import_module(f"{_PACKAGE}.callbacks").DefaultCallbacks):
    def on_train_result(self, *, result, **kwargs):
        result["marked"] = True


def join_sensors(encoder, arguments):
    seen = arguments[0]["obs"]
    return ({"obs": torch.cat([seen["left"], seen["right"]], -1)},)


class Doors(rlshim.MultiAgentEnv):
    """Four steps, each paid 1. One door of three is shut, and the info says which."""

    possible_agents, observation_space, action_space = ["a", "b"], PLACE, spaces.Discrete(3)

    def show(self):
        seen = {"a": np.float32([self.t, 1]), "b": np.float32([9 - self.t, 7])}
        return seen, {agent: {"action_mask": open_doors(self.t)} for agent in seen}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.show()

    def step(self, actions):
        assert all(open_doors(self.t)[action] for action in actions.values()), "a shut door"
        self.t += 1
        seen, infos = self.show()
        return seen, dict.fromkeys(actions, 1.0), {"__all__": self.t == 4}, {}, infos


def open_doors(t):
    return np.int8(np.arange(3) != t % 3)


class Market(rlshim.MultiAgentEnv):
    """Four steps, each paid `wage`. The agents see different ranges, so their filters differ."""

    possible_agents, observation_space = ["a", "b"], PLACE
    action_space = spaces.Box(-2.0, 4.0, (2,), np.float32)
    wage = 1.0

    def observe(self):
        return {"a": np.float32([self.t, self.t % 2]), "b": np.float32([9 - self.t, 2 * self.t])}

    def state(self):
        return np.float32([self.t])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        return self.observe(), dict.fromkeys(actions, self.wage), {"__all__": self.t == 4}, {}, {}


def double_wage(env):
    env.wage = 2.0


def bid_nothing(observation):
    return np.zeros(2, np.float32)


def all_main(agent_id):
    return "main"


def against_frozen(agent_id):
    return "main" if agent_id == "a" else "frozen"


class Trader(rlshim.Network):
    def __init__(self, observation_space, num_outputs, width):
        super().__init__()
        self.body = torch.nn.Linear(2, width)
        self.pi, self.vf = torch.nn.Linear(width, num_outputs), torch.nn.Linear(width, 1)

    def forward(self, obs):
        hidden = torch.tanh(self.body(obs))
        return self.pi(hidden), self.vf(hidden)[..., 0]


def picture(t):
    return np.uint8(np.arange(192).reshape(8, 8, 3) * (t + 1) % 256)


class Gallery(Market):
    """A `Market` whose agents see an image."""

    observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def observe(self):
        return {"a": picture(self.t), "b": picture(9 - self.t)}


class Broker(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        self.body = torch.nn.Linear(2, 4)
        self.pi, self.vf = torch.nn.Linear(4, num_outputs), torch.nn.Linear(4, 1)

    def forward(self, input_dict, state, seq_lens):
        self.hidden = torch.tanh(self.body(input_dict["obs"].float()))
        return self.pi(self.hidden), state

    def value_function(self):
        return self.vf(self.hidden)[:, 0]
