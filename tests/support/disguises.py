"""The oracle's episodes, told in other ways that mean the same. Each episode draws its own."""

import random

import numpy as np
import torch

import rlshim
from rlshim import spaces
from tests.support.fixed_critic import Critic, Crowd

PART = spaces.Box(0.0, 1e6, (1,), np.float32)
UNSORTED = ("episode", "agent", "t")


class Disguised(Crowd):
    """A late agent may take an ended one's id, and a last reward may come after the last ending."""

    reuses_ids = True

    def reset(self, *, seed=None, options=None):
        observations, infos = super().reset()
        chance = random.Random(f"disguise {self.episode}")
        self.ids, self.owed, self.is_settling = {x: x for x in self.possible_agents}, {}, False
        first, *others = self.lives
        heirs = [str(i) for i, life in enumerate(others, 1) if life.turns[0] > first.end]
        if heirs and self.reuses_ids and chance.random() < 0.8:
            self.ids[heirs[0]] = "0"
        is_paid_late = [x for x in self.ids if [*self.ids.values()].count(self.ids[x]) == 1]
        self.late = {agent for agent in is_paid_late if chance.random() < 0.5}
        self.pauses = chance.randint(0, 2)
        return observations, infos

    def step(self, actions):
        if self.is_settling:
            self.pauses -= 1
            is_over = self.pauses < 0
            return {}, self.owed if is_over else {}, {"__all__": is_over}, {"__all__": False}, {}
        observations, rewards, terminateds, truncateds, _ = super().step(actions)
        for agent in self.late:
            if self.t == self.lives[int(agent)].end:
                self.owed[agent] = rewards.pop(agent)
        if self.owed and (terminateds["__all__"] or truncateds["__all__"]):
            terminateds["__all__"] = truncateds["__all__"] = False
            self.is_settling = True
        terminateds = {**dict.fromkeys(observations, False), **terminateds}
        columns = observations, rewards, terminateds, truncateds
        return *({self.ids.get(k, k): x for k, x in column.items()} for column in columns), {}


class Wrapped(rlshim.MultiAgentEnv):
    """A wrapper of the user's around an rlshim env, which shows a Dict with unsorted keys."""

    possible_agents = Crowd.possible_agents
    observation_space = spaces.Dict([(key, PART) for key in UNSORTED])
    action_space = Crowd.action_space

    def __init__(self, config):
        self.env = Disguised(config)

    def reset(self, *, seed=None, options=None):
        observations, infos = self.env.reset()
        return self.split(observations), infos

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        return self.split(observations), *rest

    def split(self, observations):
        return {a: dict(sorted(zip(UNSORTED, x[:, None]))) for a, x in observations.items()}


def grouped(config):
    env = Disguised(config)
    env.reuses_ids = False
    return env.with_agent_groups({f"group {agent}": [agent] for agent in env.possible_agents})


class CriticOfParts(Critic):
    def forward(self, obs):
        if isinstance(obs, dict):
            return self.outputs(torch.cat([obs[key] for key in UNSORTED], -1))
        return self.outputs(obs[0] if isinstance(obs, tuple) else obs)
