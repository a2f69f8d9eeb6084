"""Small envs that several test files share."""

import importlib

import numpy as np

from rlshim import Env, MultiAgentEnv, spaces

BOX, TWO = spaces.Box(0.0, 9.0, (2,), np.float32), spaces.Discrete(2)


def case(name):
    """The module of that name in tests/cases, and its env class."""
    module = importlib.import_module(f"tests.cases.{name}")
    return module, module.make(MultiAgentEnv, spaces)


def point(value):
    return np.full(2, value, np.float32)


class Undeclared(MultiAgentEnv):
    """Its agents are paid 1 a step for three steps. Subclasses declare them, or do not."""

    ids = ("a", "b")

    def observe(self, agent):
        return point(self.t)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return {agent: self.observe(agent) for agent in self.ids}, {}

    def step(self, actions):
        self.t += 1
        observations = {agent: self.observe(agent) for agent in self.ids}
        flags = {"__all__": self.t == 3}, {"__all__": False}
        return observations, dict.fromkeys(self.ids, 1.0), *flags, {}


class Pair(Undeclared):
    possible_agents = ["a", "b"]
    observation_space, action_space = BOX, TWO


class Walk(Env):
    """Pays 1, 2 and 3, and is then truncated. It reuses one float64 array."""

    observation_space, action_space = BOX, spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.buffer = 0, np.zeros(2)
        return self.buffer, {}

    def step(self, action):
        assert action in (3, 4), action
        self.t += 1
        self.buffer[:] = self.t
        return self.buffer, np.array(float(self.t)), False, self.t == 3, {}
