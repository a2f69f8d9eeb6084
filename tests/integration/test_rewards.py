"""Rewards that come at odd moments, or for nobody."""

import pytest

from rlshim import check_env, metrics
from rlshim._check.training import check_training
from rlshim._env.env_apis import AecApi
from rlshim.errors import (
    EnvError,
)
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, point
from tests.support.games import Fold, Turns

pytestmark = pytest.mark.usefixtures("local_ray")


def first_figures(config):
    with built(config) as algo:
        return metrics(algo.train())


def test_a_horizon_keeps_the_pay_of_waiting_agents_and_the_audit_would_see_its_loss(
    stack, monkeypatch
):
    config = tiny(Turns, stack, horizon=4)
    assert first_figures(config).episode_return_mean == 8
    assert check_training(Turns, None, stack, config) >= 3
    monkeypatch.setattr(AecApi, "cut_short", lambda self, step: step)
    with pytest.raises(EnvError, match="batches hold"):
        check_training(Turns, None, stack, config)


@pytest.mark.filterwarnings("ignore::rlshim.errors.DataLossWarning")
def test_a_zero_sum_game_with_wins_without_a_move(stack):
    returns = first_figures(
        tiny(Fold, stack, policies={"a", "b"}, train_batch_size=40)
    ).policy_return_mean
    assert returns["a"] == -returns["b"]
    assert {finding.kind for finding in check_env(Fold, episodes=10).warnings} == {
        "unclaimed reward"
    }
    assert check_training(Fold, None, stack) >= 3


def with_team_reward(of_step):
    class Summed(Pair):
        def step(self, actions):
            seen, paid, *rest = super().step(actions)
            return (seen, {**paid, "__all__": of_step(self.t)}, *rest)

    return Summed


@pytest.mark.parametrize(("extra", "each"), [(2.0, 3), (5.0, 18)])
def test_a_reward_for_all_is_every_agents_unless_it_sums_up_theirs(extra, each, stack):
    env = with_team_reward(lambda t: extra)
    figures = first_figures(tiny(env, stack))
    assert (figures.episode_return_mean, figures.policy_return_mean) == (
        2 * each,
        {"shared_policy": each},
    )
    assert check_training(env, None, stack) >= 3
    assert [x.kind for x in check_env(env).repairs] == ["team reward"] * (extra == 5)


def test_a_reward_for_all_that_changes_its_meaning_raises(stack):
    with pytest.raises(EnvError, match="so far it only summed up"):
        first_figures(tiny(with_team_reward(lambda t: 1.0 + t), stack))


class Posthumous(Pair):
    """b ends in the first step, and is paid 10 in the last."""

    def step(self, actions):
        self.t += 1
        rewards = {**dict.fromkeys(actions, 1.0), **({"b": 10.0} if self.t == 7 else {})}
        ended = (
            {"b": self.t == 1, "__all__": self.t == 7}
            if "b" in actions
            else {"__all__": self.t == 7}
        )
        return dict.fromkeys(actions, point(self.t)), rewards, ended, {}, {}


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "APPO"])
def test_a_reward_after_an_ending_is_delivered(algorithm, stack):
    sampled = {}
    with built(tiny(Posthumous, stack, algorithm)) as algo:
        for _ in range(6):
            oracle.sample(algo, stack, sampled)
    _, second = next(iter(sampled.values())).values()
    assert [row[1:] for row in second] == [(11, "terminated")]


@pytest.mark.parametrize(("limit", "clipped"), [(True, [1, 1, 1]), (2.5, [1, 2, 2.5])])
def test_clipped_rewards_are_learnt_from_and_whole_ones_reported(limit, clipped, stack):
    sampled = {}
    with built(tiny(Walk, stack, clip_rewards=limit)) as algo:
        oracle.sample(algo, stack, sampled)
        result = algo.train()
    assert [row.reward for row in next(iter(sampled.values()))[0]] == clipped
    assert metrics(result).episode_return_mean == native.mean_return(result) == 6


class Broken(Pair):
    def step(self, actions):
        seen, paid, *rest = super().step(actions)
        return seen, {**paid, "b": float("nan")}, *rest


@pytest.mark.parametrize("runners", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_an_error_inside_step_reaches_the_user_as_itself(runners, stack):
    refusal = pytest.raises(EnvError, match="Agent 'b', step 1: the reward is nan")
    config = tiny(Broken, stack, num_env_runners=runners)
    if runners and native.RAY >= (2, 39):  # from here on a failed runner is restarted
        config.fault_tolerance(delay_between_env_runner_restarts_s=0)
    with built(config) as algo, refusal:
        algo.train()
