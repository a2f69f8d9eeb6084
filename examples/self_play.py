"""Self-play with a pool of snapshots, a curriculum, a win rate and a video, on any Ray.

The game is Nim: take one to three stones, and win by taking the last. The video needs
`pip install "rlshim[video]"`.
"""

import random

import numpy as np

import rlshim
from rlshim import spaces

MOST_STONES, POOL_SIZE = 11, 3


class Nim(rlshim.MultiAgentEnv):
    possible_agents, action_space = ["first", "second"], spaces.Discrete(3)
    observation_space = spaces.Dict(
        {"stones": spaces.Discrete(MOST_STONES + 1), "action_mask": spaces.MultiBinary(3)}
    )

    def __init__(self, config):
        self.most = config.get("most", 5)

    def shown_to(self, agent):
        return {agent: {"stones": self.stones, "action_mask": np.arange(3) < self.stones}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stones = self.np_random.choice([n for n in range(5, self.most + 1) if n % 4])
        return self.shown_to("first"), {}

    def step(self, actions):
        ((mover, action),) = actions.items()
        other = "second" if mover == "first" else "first"
        self.stones -= action + 1
        rewards = {} if self.stones else {mover: 1.0, other: -1.0}
        return self.shown_to(other), rewards, {"__all__": not self.stones}, {}, {}

    def render(self):
        lit = np.repeat(np.arange(MOST_STONES) < self.stones, 16) & (
            np.arange(16 * MOST_STONES) % 16 < 12
        )
        return np.tile((255 * lit).astype(np.uint8)[None, :, None], (16, 1, 3))


def expert(observation):
    return max(observation["stones"] % 4, 1) - 1


def main_against(opponents):
    """`main` takes either seat, and its opponent is drawn for each episode."""

    def mapping(agent_id, episode):
        is_mains = (agent_id == "first") == bool(episode.episode_id % 2)
        return "main" if is_mains else random.choice(opponents)

    return mapping


def against_the_expert(agent_id):
    return "main" if agent_id == "first" else "expert"


def main(rounds=8, video="nim.gif"):
    config = (
        rlshim.PPOConfig()
        .environment(Nim)
        .env_runners(num_env_runners=1)
        .multi_agent(policies={"main": None, "expert": expert}, policy_mapping_fn=lambda _: "main")
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .training(
            lr=0.01, train_batch_size=256, minibatch_size=64, num_epochs=4, entropy_coeff=0.02
        )
        .debugging(seed=0)
    )
    algo, pool = config.build_algo(), []
    test = {"env_config": {"most": MOST_STONES}, "policy_mapping_fn": against_the_expert, "seed": 0}
    for number in range(rounds):
        returns = rlshim.evaluate(algo, episodes=30, **test).policy_return_mean
        print(f"round {number}: wins {(returns['main'] + 1) / 2:.2f} against the expert")
        pool.append(f"snapshot_{number}")
        rlshim.add_policy(algo, pool[-1], copy_of="main")
        rlshim.set_mapping(algo, main_against([*pool[-POOL_SIZE:], "expert"]))
        if len(pool) > POOL_SIZE:
            rlshim.remove_policy(algo, pool.pop(0))
        most = min(5 + 2 * number, MOST_STONES)
        rlshim.for_each_env(algo, lambda env, most=most: setattr(env, "most", most), keep=True)
        for _ in range(2):
            algo.train()
    rlshim.evaluate(algo, episodes=2, video=video, **test)
    algo.stop()


if __name__ == "__main__":
    main()
