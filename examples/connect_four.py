"""PettingZoo's connect four, with its masks and a small convolutional network, on any Ray.

It needs `pip install pettingzoo pygame-ce`.
"""

import numpy as np
import torch
from pettingzoo.classic import connect_four_v3

import rlshim


class Board(rlshim.Network):
    def __init__(self, observation_space, num_outputs, channels=32):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Conv2d(2, channels, 4),  # each window holds a possible line of four
            torch.nn.ReLU(),
            torch.nn.Flatten(),
        )
        self.moves, self.value = (torch.nn.Linear(channels * 3 * 4, n) for n in (num_outputs, 1))

    def forward(self, obs):
        features = self.body(obs["observation"].permute(0, 3, 1, 2))
        return self.moves(features), self.value(features)[:, 0]


def random_player(observation):
    return np.random.choice(np.flatnonzero(observation["action_mask"]))


def count_outcome(episode):
    seat = next(agent for agent in episode.agent_returns if episode.policy_of(agent) == "learner")
    episode.log("won", episode.agent_returns[seat] > 0)
    # An illegal move costs its player 1 and gives the other nothing.
    episode.log("illegal", episode.get_return() != 0)


def either_seat(agent_id, episode):
    return "learner" if int(agent_id[-1]) == episode.episode_id % 2 else "random"


def main():
    config = (
        rlshim.PPOConfig()
        .environment(lambda: connect_four_v3.env())
        .env_runners(num_env_runners=0)
        .rl_module(network=Board)
        .multi_agent(
            policies={"learner": None, "random": random_player}, policy_mapping_fn=either_seat
        )
        .training(lr=1e-3, train_batch_size=512, minibatch_size=128, num_epochs=4)
        .callbacks(on_episode_end=count_outcome)
        .debugging(seed=0)
    )
    algo = config.build_algo()
    for _ in range(40):
        reported = rlshim.metrics(algo.train()).custom
        print(f"won {reported['won']:.2f}, illegal {reported['illegal']:.2f}")
        if reported["won"] > 0.88:
            break
    reported = rlshim.evaluate(algo, episodes=200, seed=0).custom
    print(f"evaluated: won {reported['won']:.2f}, illegal {reported['illegal']:.2f}")
    algo.stop()


if __name__ == "__main__":
    main()
