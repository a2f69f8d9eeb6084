"""Rewards that come at odd moments, or for nobody."""

import pytest

from rlshim import check_env, metrics
from rlshim._env.check.training import check_training
from rlshim._env.env_apis import AecApi
from rlshim.errors import (
    DataLossWarning,
    EnvError,
)
from tests.support.configs import built, tiny
from tests.support.envs import Pair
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


@pytest.mark.parametrize("extra", [2.0, 5.0])
def test_a_reward_for_all_is_no_agents_pay(extra, stack, recwarn):
    class Summed(Pair):
        def step(self, actions):
            seen, paid, *rest = super().step(actions)
            return (seen, {**paid, "__all__": extra}, *rest)

    figures = first_figures(tiny(Summed, stack))
    assert (figures.episode_return_mean, figures.policy_return_mean) == (6, {"shared_policy": 3})
    assert any(w.category is DataLossWarning for w in recwarn) == (extra == 5)
