"""One script, trained with five seeds on this Ray: `python benchmarks/learning.py [old|new]`.

The curves go to results/learning/, and `learning_picture.py` draws them all.
"""

import json
import statistics
from pathlib import Path

import numpy as np
import ray
from side_by_side import native, run_each

import rlshim
from rlshim import spaces

CURVES = Path(__file__).parents[1] / "results" / "learning"
SEEDS, STEPS = (1, 2, 3, 4, 5), 5000
MOVES = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])


class Gather(rlshim.MultiAgentEnv):
    """Two agents walk a 5x5 grid for 25 steps. Each earns 1 at its goal, and then gets another."""

    possible_agents = ["a", "b"]
    observation_space = spaces.Box(-1.0, 1.0, (3,), np.float32)
    action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 25
        self.places = {agent: self.np_random.integers(5, size=2) for agent in self.agents}
        self.goals = {agent: self.goal_away_from(at) for agent, at in self.places.items()}
        return self.observe(), {}

    def step(self, actions):
        self.left -= 1
        rewards = {}
        for agent, action in actions.items():
            at = self.places[agent] = np.clip(self.places[agent] + MOVES[action], 0, 4)
            rewards[agent] = float(np.array_equal(at, self.goals[agent]))
            if rewards[agent]:
                self.goals[agent] = self.goal_away_from(at)
        return self.observe(), rewards, {"__all__": not self.left}, {"__all__": False}, {}

    def goal_away_from(self, place):
        return np.array(divmod((place[0] * 5 + place[1] + self.np_random.integers(1, 25)) % 25, 5))

    def observe(self):
        return {
            agent: np.append((self.goals[agent] - at) / 4, self.left / 25)
            for agent, at in self.places.items()
        }


def train(config, stack):
    with native.stopping(config.api_stack(stack).build_algo()) as algo:
        seen = [rlshim.metrics(algo.train())]
        while seen[-1].env_steps_lifetime < STEPS:
            seen.append(rlshim.metrics(algo.train()))
        return {
            "seed": config.seed,
            "steps": [each.env_steps_lifetime for each in seen],
            "returns": [round(each.episode_return_mean, 2) for each in seen],
        }


def record(config, batch_size, stack):
    config.environment(Gather).training(train_batch_size=batch_size)
    runs = [train(config.copy().debugging(seed=seed), stack) for seed in SEEDS]
    found = {"algorithm": config.algorithm, "ray": ray.__version__, "stack": stack}
    print(*found.values(), [round(statistics.mean(run["returns"]), 1) for run in runs], flush=True)
    name = "-".join(found.values())
    CURVES.mkdir(exist_ok=True)
    (CURVES / f"{name}.json").write_text(json.dumps({**found, "runs": runs}) + "\n")


def ppo(stack):
    record(rlshim.PPOConfig(), 500, stack)


def dqn(stack):
    record(rlshim.DQNConfig(), 32, stack)


if __name__ == "__main__":
    run_each(ppo, dqn)
