"""A curiosity bonus, from an extra loss and rewritten rewards, on any Ray and both API stacks.

The task is a lock. Only the whole code pays, and a wrong digit leads back to the start, so chance
finds it about once in a million steps. The network also learns how often each observation comes,
and the agent is paid for the rare ones.
"""

import torch

import rlshim
import rlshim.nn
from rlshim import spaces

CODE = [2, 0, 3, 1, 1, 3, 0, 2, 3, 1]
TIME_LIMIT, PRIZE = 30, 10.0


class Lock(rlshim.Env):
    observation_space, action_space = spaces.Discrete(len(CODE) + 1), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.right, self.steps = 0, 0
        return self.right, {}

    def step(self, action):
        self.right = self.right + 1 if action == CODE[self.right] else 0
        self.steps += 1
        is_open = self.right == len(CODE)
        return self.right, PRIZE * is_open, is_open, self.steps == TIME_LIMIT, {}


class Curious(rlshim.nn.DefaultNetwork):
    def __init__(self, observation_space, num_outputs, **options):
        super().__init__(observation_space, num_outputs, **options)
        self.familiarity = torch.nn.Parameter(torch.zeros(observation_space.n))

    def surprise(self, obs):
        return -torch.log_softmax(10 * self.familiarity, dim=0)[obs]

    def extra_loss(self, batch):
        surprise = self.surprise(batch.next_obs).mean()
        return surprise, {"surprise": surprise}


def add_bonus(trajectory, network):
    trajectory.rewards += 0.1 * network.surprise(trajectory.next_obs).numpy()


def main(stack=None, *, is_curious=True, seed=0, iterations=50):
    config = rlshim.PPOConfig().environment(Lock).env_runners(num_env_runners=0)
    config.training(train_batch_size=600, minibatch_size=200, num_epochs=4, lr=0.003, gamma=0.9)
    config.training(entropy_coeff=0.02).rl_module(model_config={"fcnet_hiddens": [64]})
    if stack:
        config.api_stack(stack)
    if is_curious:
        config.rl_module(network=Curious).callbacks(on_trajectory=add_bonus)
    algo, opened = config.debugging(seed=seed).build_algo(), 0.0
    for _ in range(iterations):
        reported = rlshim.metrics(algo.train())
        opened = (reported.episode_return_mean or 0) / PRIZE  # returns leave the bonus out
        print(f"step {reported.env_steps_lifetime}: opens the lock in {opened:.0%} of episodes")
        if opened > 0.9:
            break
    algo.stop()
    return opened


if __name__ == "__main__":
    main()
