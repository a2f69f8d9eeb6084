"""An env whose true values are known, at any size of reward."""

import pytest

import rlshim
from tests.support.configs import tiny
from tests.support.envs import BOX, TWO, point

GAMMA = 0.5


class Paying(rlshim.Env):
    """Three steps with the same pay, whatever the actions."""

    observation_space, action_space = BOX, TWO

    def __init__(self, config):
        self.pay, self.is_cut = config["pay"], config.get("is_cut", False)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return point(0), {}

    def step(self, action):
        self.t += 1
        is_over = self.t == 3
        return point(self.t), self.pay, is_over and not self.is_cut, is_over and self.is_cut, {}


def paid(pay, stack, algorithm="PPO", **settings):
    config = tiny(Paying, stack, algorithm, gamma=GAMMA, lr=0.01, env_config={"pay": pay})
    if algorithm == "PPO":
        config.training(num_epochs=10)
    return config.rl_module(model_config={"fcnet_hiddens": [32]}).update_from_dict(settings)


def values_of(actor):
    return [actor.predict(point(t)).value for t in range(3)]


def truth(pay):
    return pytest.approx([1.75 * pay, 1.5 * pay, pay], rel=0.1)
