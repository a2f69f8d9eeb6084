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
PICTURE = spaces.Box(0, 3, (9, 7, 2), np.uint8)
CNN = {"conv_filters": [[3, [3, 2], [2, 1]], [4, [5, 7], 1]], "conv_activation": "elu"}
LSTM = {"use_lstm": True, "lstm_cell_size": 5, "max_seq_len": 2}
PREVIOUS = {**LSTM, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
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
    "PPO CNN": ("PPO", sampling(PICTURE, WIDE), {"model_config": CNN}),
    "PPO LSTM": ("PPO", sampling(SEEN, WIDE), {**FILTER, "model_config": PREVIOUS}),
    "PPO CNN and LSTM": (
        "PPO",
        sampling(spaces.Dict({"x": BOX, "picture": PICTURE}), spaces.MultiDiscrete([2, 3])),
        {"model_config": {**CNN, **PREVIOUS, "vf_share_layers": True, "head_fcnet_hiddens": [3]}},
    ),
    "DQN masks": ("DQN", Masked, {"env_config": {"sizes": [2, 3]}, "hiddens": [3]}),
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


def played(actor, rows):
    """The actions of one episode, and in each row the outputs and the value."""
    actions, thoughts = [], []
    for reward, row in enumerate(rows):
        told = actor.predict(row, reward=reward / 4)
        thoughts.append(np.append(told.outputs, told.value or 0))
        actions.append(actor.act(row, reward=reward / 4))
    actor.reset()
    return actions, np.array(thoughts)
