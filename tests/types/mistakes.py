"""Each line with the mark is an error, for mypy and for pyright alike."""

import rlshim
from rlshim import spaces

config = rlshim.PPOConfig().environment("CartPole-v1")
config.trainig(lr=0.1)  # mistake
config.training(train_batch_size=[4])  # mistake
config.env_runners(num_env_runners="two")  # mistake
config.api_stack("newest")  # mistake
config.learning_rate = 0.1  # mistake
print(config.gama)  # mistake
algo = config.build_algo()
algo.trian()  # mistake
print(algo.train().episode_return_mean)  # mistake
print(rlshim.metrics(algo.train()).episode_reward_mean)  # mistake
rlshim.evaluate(algo, episodes="ten")  # mistake
rlshim.add_policy(algo, "past")  # mistake
rlshim.Actor(algo).compute_action(0)  # mistake
spaces.Box(0, 1, size=(3,))  # mistake
print(spaces.Discrete(3).low)  # mistake


def on_episode_end(episode: rlshim.Episode) -> None:
    episode.log("seconds")  # mistake


def on_trajectory(trajectory: rlshim.Trajectory) -> None:
    print(trajectory.observations)  # mistake
