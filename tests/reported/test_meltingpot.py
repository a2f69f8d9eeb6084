"""A real Melting Pot substrate behind an adapter of the 2022 kind: no ids, 0-d rewards."""

import numpy as np
from meltingpot import substrate

from rlshim import MultiAgentEnv, metrics, spaces
from tests.support.configs import built, tiny

NAME = "commons_harvest__open"


class Adapter(MultiAgentEnv):
    def __init__(self, config):
        self.game = substrate.build(NAME, roles=substrate.get_config(NAME).default_player_roles[:2])
        shape = self.game.observation_spec()[0]["RGB"].shape
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)
        self.action_space = spaces.Discrete(self.game.action_spec()[0].num_values)

    def observe(self, timestep):
        return {f"player_{i}": seen["RGB"] for i, seen in enumerate(timestep.observation)}

    def reset(self):
        return self.observe(self.game.reset())

    def step(self, actions):
        timestep = self.game.step([actions[f"player_{i}"] for i in range(2)])
        rewards = {f"player_{i}": reward for i, reward in enumerate(timestep.reward)}
        return self.observe(timestep), rewards, {"__all__": timestep.last()}, {}

    def close(self):
        self.game.close()


def test_ppo_trains_on_a_real_substrate(stack, local_ray):
    with built(tiny(Adapter, stack, horizon=10)) as algo:
        figures = metrics(algo.train())
    assert figures.episode_len_mean == 10 and figures.losses["shared_policy"] is not None
