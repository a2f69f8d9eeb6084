"""Two players take one or two stones in turn. Whoever takes the last one wins."""

import numpy as np

from rlshim import MultiAgentEnv, spaces


class Nim(MultiAgentEnv):
    possible_agents = ["first", "second"]
    observation_space = spaces.Box(0.0, 10.0, (1,), np.float32)
    action_space = spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones = self.np_random.integers(5, 11)
        return {"first": [self.stones]}, {}

    def step(self, actions):
        ((player, taken),) = actions.items()
        (other,) = set(self.agents) - {player}
        self.stones = max(self.stones - taken, 0)
        rewards = {} if self.stones else {player: 1.0, other: -1.0}
        return {other: [self.stones]}, rewards, {"__all__": not self.stones}, {}, {}
