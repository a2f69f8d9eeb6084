"""A user's project, as the stored checkpoints name it. Add to it, but change and rename nothing."""

import importlib

import numpy as np
import torch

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
