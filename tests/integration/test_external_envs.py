"""Simulators that run their own loop."""

import threading

import numpy as np
import pyarrow.parquet
import pytest
from ray.rllib.env.external_env import ExternalEnv
from ray.rllib.env.external_multi_agent_env import ExternalMultiAgentEnv

import rlshim
from rlshim import metrics, spaces
from rlshim.errors import EnvError
from tests.integration.test_targets import assert_true_targets, lookahead, with_fixed_critic
from tests.support import fixed_critic
from tests.support.configs import built, tiny
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
MASKED = spaces.Dict(
    {"t": spaces.Box(0, 9, (1,), np.float32), "action_mask": spaces.MultiBinary(3)}
)


class Masked(ExternalEnv):
    def __init__(self, config):
        super().__init__(spaces.Discrete(3), MASKED)
        self.habit = config.get("habit")

    def run(self):
        seen = {"t": np.zeros(1, np.float32), "action_mask": np.int8([1, 0, 1])}  # it is reused
        while True:
            episode = self.start_episode()
            for seen["t"][0] in range(4):
                assert self.get_action(episode, seen) != 1
                self.log_returns(episode, 1.0)
                self.log_returns(episode, float(seen["t"][0]))
            if self.habit:
                self.habit(self, episode)
            self.end_episode(episode, seen)


class Relay(ExternalMultiAgentEnv):
    """It plays the oracle's episodes."""

    possible_agents = fixed_critic.Crowd.possible_agents

    def __init__(self, config):
        self.crowd = fixed_critic.Crowd(config)
        super().__init__(self.crowd.action_space, self.crowd.observation_space)

    def run(self):
        while True:
            episode, seen, is_over = self.start_episode(), self.crowd.reset()[0], False
            while not is_over:
                seen, rewards, ended, cut, _ = self.crowd.step(self.get_action(episode, seen))
                dones = {a: ended.get(a) or cut.get(a) or False for a in {*ended, *cut}}
                is_over = dones.pop("__all__")
                self.log_returns(episode, rewards, {}, dones)
            self.end_episode(episode, seen)


class WithoutTruncations(Oracle):
    def lives(self, episode):
        return [life._replace(terminates=True) for life in super().lives(episode)]


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN"])
def test_agents_that_join_skip_and_end_have_true_targets(algorithm, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(Relay, stack, algorithm, **settings)
    assert_true_targets(config, stack, WithoutTruncations(3, **rule))


def test_masks_recording_and_evaluation_work_and_stop_ends_the_threads(stack, tmp_path):
    config = tiny(Masked, stack, output=str(tmp_path), evaluation_interval=1, evaluation_duration=2)
    with built(config.env_runners(num_envs_per_env_runner=2)) as algo:
        reported = metrics(algo.train())
        assert rlshim.evaluate(algo, 2).episode_returns == (10, 10)
    assert reported.episode_return_mean == reported.evaluation.episode_return_mean == 10
    assert "Masked" not in [thread.name for thread in threading.enumerate()]
    tables = map(pyarrow.parquet.read_table, tmp_path.glob("*/*.parquet"))
    rewards = [x for table in tables for x in table["rewards"].to_pylist()]
    assert rewards.count(4.0) >= 4 and set(rewards) == {1.0, 2.0, 3.0, 4.0}


def test_the_checker_takes_one():
    assert not rlshim.check_env(Masked, episodes=3).errors


HABITS = {
    "division by zero": lambda env, episode: 1 / 0,
    "another is open": lambda env, episode: env.start_episode(),
    "log_action": lambda env, episode: env.log_action(episode, None, 0),
}


@pytest.mark.parametrize("words", HABITS)
def test_an_error_in_its_thread_reaches_the_script(words, stack):
    config = tiny(Masked, stack, env_config={"habit": HABITS[words]})
    with pytest.raises((ZeroDivisionError, EnvError), match=words), built(config) as algo:
        algo.train()
