"""One script, trained with three seeds on this Ray: `python benchmarks/learning.py [old|new]`.

The curves go to results/learning/, and `learning_picture.py` draws them all.
"""

import json
import re
import statistics
from pathlib import Path

import numpy as np
import ray
from side_by_side import native, run_each

import rlshim
from rlshim import spaces
from tests.support.configs import updates_made

CURVES = Path(__file__).parents[1] / "results" / "learning"
SEEDS, ITERATION, ITERATIONS = (1, 2, 3), 250, 20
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


def ppo_config():
    config = rlshim.PPOConfig().env_runners(rollout_fragment_length=ITERATION)
    return config.training(
        train_batch_size=ITERATION,
        minibatch_size=125,
        num_epochs=4,
        lr=0.002,
        lambda_=0.9,
        clip_param=0.2,
        vf_clip_param=100.0,
        kl_coeff=0.0,
        entropy_coeff=0.0,
    )


def dqn_config():
    config = rlshim.DQNConfig().env_runners(rollout_fragment_length=5)
    config.reporting(min_sample_timesteps_per_iteration=ITERATION)
    return config.training(
        train_batch_size=32,
        lr=0.002,
        epsilon=[(0, 1.0), (3000, 0.05)],
        num_steps_sampled_before_learning_starts=500,
        target_network_update_freq=100,
        replay_buffer_config={"type": "MultiAgentReplayBuffer", "capacity": 10_000},
        hiddens=[32],
        dueling=False,
        double_q=True,
    )


def train(config, stack, seed, starts_as):
    config.environment(Gather).api_stack(stack).env_runners(num_env_runners=0).training(gamma=0.8)
    config.rl_module(model_config={"fcnet_hiddens": [32, 32], "fcnet_activation": "relu"})
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda agent_id: "shared")
    config.reporting(min_time_s_per_iteration=0)
    config.debugging(seed=seed, log_level="ERROR", log_sys_usage=False)
    with native.stopping(config.build_algo()) as algo:
        if starts_as != stack:
            with native.stopping(config.copy().api_stack(starts_as).build_algo()) as untrained:
                rlshim.import_weights(algo, untrained)
        seen = [rlshim.metrics(algo.train()) for _ in range(ITERATIONS)]
        return {
            "seed": seed,
            "updates": updates_made(algo, stack, "shared"),
            "steps": [each.env_steps_lifetime for each in seen],
            "returns": [round(each.episode_return_mean, 2) for each in seen],
        }


def record(make_config, stack, starts_as):
    runs = [train(make_config(), stack, seed, starts_as) for seed in SEEDS]
    setup = f"{stack} stack" + f", {starts_as} initial weights" * (starts_as != stack)
    found = {"algorithm": make_config().algorithm, "ray": ray.__version__, "setup": setup}
    print(*found.values(), [round(statistics.mean(run["returns"]), 1) for run in runs], flush=True)
    CURVES.mkdir(exist_ok=True)
    name = re.sub("[ ,]+", "-", " ".join(found.values()))
    (CURVES / f"{name}.json").write_text(json.dumps({**found, "runs": runs}) + "\n")


def ppo(stack):
    record(ppo_config, stack, stack)


def dqn(stack):
    record(dqn_config, stack, stack)


def same_start(stack):
    """The stacks draw their initial weights differently. This takes that difference away."""
    for make_config in (ppo_config, dqn_config) if stack == "new" else ():
        record(make_config, stack, "old")


if __name__ == "__main__":
    run_each(ppo, dqn, same_start)
