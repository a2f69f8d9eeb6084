"""Set-ups whose policies act without Ray, and observations to try them on."""

import copy

import numpy as np

import rlshim
from rlshim import spaces
from tests.support.configs import tiny
from tests.support.envs import BOX, Walk
from tests.support.tasks import Masked

SEEN = spaces.Dict(
    {"x": BOX, "k": spaces.Discrete(3, start=1), "t": spaces.Tuple([spaces.MultiBinary(2)])}
)
WIDE = spaces.Box(np.float32([10, -3]), np.float32([20, 3]))
FILTER = {"observation_filter": "MeanStdFilter"}


def sampling(seen, actions):
    class Sampling(Walk):
        observation_space, action_space = seen, actions

        def reset(self, *, seed=None, options=None):
            return seen.sample(), super().reset()[1]

        def step(self, action):
            return (seen.sample(), *super().step(3)[1:])

    return Sampling


MIXED = spaces.Dict({"b": spaces.MultiBinary(2), "a": spaces.Box(-2, 2, (), np.int64)})
HALF = spaces.Box(np.float32([5, 100]), np.float32([np.inf, 200]))
SETUPS = {
    "PPO choice": ("PPO", sampling(BOX, Walk.action_space), {}),
    "PPO reals": (
        "PPO",
        sampling(SEEN, WIDE),
        {**FILTER, "model": {"free_log_std": True, "fcnet_activation": "relu"}},
    ),
    "PPO nested": ("PPO", sampling(BOX, spaces.Dict({"z": WIDE, "a": spaces.Discrete(3)})), {}),
    "PPO open": ("PPO", sampling(BOX, HALF), {}),
    "PPO masks": ("PPO", Masked, {"env_config": {"sizes": [2, 3]}}),
    "DQN joined": ("DQN", sampling(SEEN, MIXED), {}),
    "SAC reals": ("SAC", sampling(BOX, WIDE), {}),
    "APPO choices": ("APPO", sampling(BOX, spaces.MultiDiscrete([2, 3])), {}),
    "IMPALA reals": ("IMPALA", sampling(BOX, WIDE), {}),
}


def config_of(name, stack):
    algorithm, env, settings = SETUPS[name]
    if name == "PPO nested" and not rlshim.supports("mixed_actions", stack):
        return config_of("PPO choice", stack)
    return tiny(env, stack, algorithm, **settings)


def observations_of(name, count=10):
    _, env, settings = SETUPS[name]
    if env is Masked:
        return [Masked(settings["env_config"]).reset(seed=seed)[0]["a"] for seed in range(count)]
    space = copy.deepcopy(env.observation_space)
    space.seed(0)
    return [space.sample() for _ in range(count)]
