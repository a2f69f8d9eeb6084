"""Agents that end, and come back under the same id."""

import pytest
from ray.rllib.env.env_context import EnvContext

import rlshim
from rlshim import metrics
from rlshim._check.training import check_training
from tests.integration.test_targets import (
    ALGORITHMS,
    assert_true_targets,
    lookahead,
    with_fixed_critic,
)
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import Pair, point
from tests.support.fixed_critic import CountingCritic
from tests.support.simulators import Returning, assert_whole_life
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
AGENTS = set(Returning.possible_agents)


def own_policy(agent_id):
    assert type(agent_id) is str
    return agent_id


def test_each_life_is_a_trajectory_of_its_own(stack):
    sampled = {}
    with built(tiny(Returning, stack, policies=AGENTS, policy_mapping_fn=own_policy)) as algo:
        while len(sampled) < 4:
            oracle.sample(algo, stack, sampled, steps=5)
    for lives in list(sampled.values())[:3]:
        assert len(lives) == 6
        for rows in lives.values():
            assert_whole_life(rows, tells_endings_apart=native.RAY >= (2, 3))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_targets_follow_the_rule(algorithm, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(Returning, stack, algorithm, **settings)
    assert max(assert_true_targets(config, stack, Oracle(1, **rule), under_way=3)) >= 3


def test_each_life_starts_with_a_fresh_memory(stack):
    config = with_fixed_critic(Returning, stack, "PPO", network=CountingCritic, lambda_=0.6)
    config.rl_module(model_config={"max_seq_len": 4})
    assert_true_targets(config, stack, Oracle(1, memory=True, lambda_=0.6), under_way=3)


@pytest.mark.parametrize("wait", [1, 4, None])
def test_an_episode_outlasts_the_death_of_all_agents_only_if_one_comes_back(wait, stack):
    class Phoenix(Pair):
        possible_agents = ids = ["a"]

        def step(self, actions):
            self.t += 1
            is_seen = self.t == 1 or (wait and self.t >= 1 + wait)
            flags = {"a": self.t in (1, 7)} if is_seen else {}
            seen, rewards = {"a": point(0)} if is_seen else {}, dict.fromkeys(actions, 1.0)
            return seen, rewards, {**flags, "__all__": self.t == 7 and bool(wait)}, {}, {}

    with built(tiny(Phoenix, stack)) as algo:
        found = metrics(algo.train())
    assert (found.episode_len_mean, found.episode_return_mean) == (
        (7, 7 - wait) if wait else (1, 1)
    )


def test_callbacks_and_metrics_see_the_envs_ids(stack):
    ended = []

    def on_episode_end(episode):
        ended.append((episode.agent_returns, episode.policy_of("slow")))

    config = tiny(Returning, stack, policies=AGENTS, policy_mapping_fn=own_policy)
    with built(config.callbacks(on_episode_end=on_episode_end)) as algo:
        found = [metrics(algo.train()) for _ in range(4)][-1]
        assert found.policy_return_mean.keys() == AGENTS
        played = rlshim.evaluate(algo, episodes=1)
    assert all(returns.keys() == AGENTS and policy == "slow" for returns, policy in ended)
    assert played.policy_return_mean == pytest.approx(ended[-1][0])


def test_the_checks_take_such_an_env(stack):
    assert rlshim.check_env(lambda: Returning(EnvContext({}, 0))).errors == []
    assert check_training(Returning, None, stack) >= 3
