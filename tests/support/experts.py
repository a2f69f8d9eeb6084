"""Small tasks with a known best policy, to record and to clone."""

import numpy as np

import rlshim
from rlshim import spaces

LENGTH = 5


class DialRules:
    """Each of three signs asks for another setting. The best return is `LENGTH`."""

    observation_space = spaces.Dict({"sign": spaces.Discrete(3), "time": spaces.Box(0, 1, (1,))})
    action_space = spaces.Box(0.0, 10.0, (1,))

    def __init__(self, config=None):
        self.chance = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.sign = int(self.chance.integers(3))
        return {"sign": self.sign, "time": np.float32([self.t / LENGTH])}

    def step(self, action):
        reward = 1 - abs(float(action[0]) - (2 + 3 * self.sign)) / 3
        self.t += 1
        return self.observe(), reward, False, self.t == LENGTH, {}


class Dial(DialRules, rlshim.Env):
    pass


def best_setting(observation):
    return np.float32([2 + 3 * observation["sign"]])


class Duet(rlshim.MultiAgentEnv):
    """One agent has a mask in its info, and the other a Dict of actions."""

    possible_agents = ["picker", "tuner"]
    observation_spaces = {"picker": spaces.Discrete(4), "tuner": Dial.observation_space}
    action_spaces = {
        "picker": spaces.Discrete(4),
        "tuner": spaces.Dict({"setting": Dial.action_space, "echo": spaces.Discrete(3)}),
    }

    def __init__(self, config=None):
        self.dial = DialRules()

    def reset(self, *, seed=None, options=None):
        return self.shown(self.dial.reset()[0])

    def shown(self, tuners):
        self.card = int(self.dial.chance.integers(4))
        infos = {"picker": {"action_mask": np.int8(np.arange(4) != self.card)}}
        return {"picker": self.card, "tuner": tuners}, infos

    def step(self, actions):
        assert actions["picker"] != self.card
        rewards = {"picker": float(actions["picker"] == (self.card + 1) % 4)}
        echoes = actions["tuner"]["echo"] == self.dial.sign
        seen, reward, _, is_over, _ = self.dial.step(actions["tuner"]["setting"])
        observations, infos = self.shown(seen)
        rewards["tuner"] = reward * echoes
        return observations, rewards, {"__all__": False}, {"__all__": is_over}, infos


def best_of_duet(observation):
    if isinstance(observation, dict):
        return {"setting": best_setting(observation), "echo": observation["sign"]}
    return (observation + 1) % 4
