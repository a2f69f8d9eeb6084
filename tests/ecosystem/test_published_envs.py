"""Published envs, as their packages give them. `tox run -m ecosystem` installs those."""

import importlib
import pkgutil
import warnings

import numpy as np
import pytest

import rlshim
from rlshim._check.training import check_training
from rlshim.errors import DataLossWarning
from tests.support.configs import built, tiny

pytestmark = pytest.mark.usefixtures("local_ray")


def newest(package, game):
    """Each release of a package has one version of a game, and refuses the others."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    name = max(module.name for module in modules if module.name.startswith(f"{game}_v"))
    return importlib.import_module(f"{package}.{name}")


def leduc():
    from pettingzoo.classic import leduc_holdem_v4

    return leduc_holdem_v4.env()


def connect_four():
    from pettingzoo.classic import connect_four_v3

    return connect_four_v3.env()


def spread(parallel=True):
    game = newest("mpe2", "simple_spread")
    return (game.parallel_env if parallel else game.env)(max_cycles=6)


def pursuit():
    import supersuit

    game = newest("pettingzoo.sisl", "pursuit")
    return supersuit.flatten_v0(game.parallel_env(max_cycles=8, n_pursuers=3, n_evaders=4))


def mobile():
    import gymnasium
    import mobile_env  # noqa: F401

    return gymnasium.make("mobile-small-ma-v0", config={"EP_MAX_TIME": 6})


def foraging():
    import gymnasium
    import lbforaging  # noqa: F401

    return gymnasium.make("Foraging-5x5-2p-1f-v3", max_episode_steps=20)


def warehouse():
    import gymnasium
    import rware  # noqa: F401

    return gymnasium.make("rware-tiny-2ag-v2", max_steps=10)


@pytest.mark.parametrize("env", [leduc, connect_four, spread, pursuit, mobile, foraging, warehouse])
def test_it_passes_the_checker_and_nothing_is_lost(env, stack):
    assert not rlshim.check_env(env, episodes=5).errors
    assert check_training(env, None, stack) >= 3


def test_a_horizon_keeps_the_pay_of_all_agents_of_an_aec_env(stack):
    config = tiny(None, stack, horizon=7)
    assert check_training(lambda: spread(parallel=False), None, stack, config) >= 3


def test_the_returns_of_leducs_players_sum_to_zero(stack):
    config = tiny(leduc, stack, policies={"player_0", "player_1"}, train_batch_size=200)
    with warnings.catch_warnings(), built(config) as algo:
        warnings.simplefilter("ignore", DataLossWarning)  # a player may win without a move
        returns = rlshim.metrics(algo.train()).policy_return_mean
    assert len(returns) == 2
    assert np.isclose(sum(returns.values()), 0)


def test_a_shared_policy_with_a_central_critic_beats_a_random_one_at_simple_spread():
    def make():
        return newest("mpe2", "simple_spread").parallel_env(max_cycles=25)

    env, chance, totals = make(), np.random.default_rng(0), []
    for episode in range(200):
        env.reset(seed=episode)
        steps = [env.step({agent: chance.integers(5) for agent in env.agents}) for _ in range(25)]
        totals.append(sum(sum(rewards.values()) for _, rewards, *_ in steps))
    model = {"fcnet_hiddens": [64, 64], "fcnet_use_layernorm": True}
    config = rlshim.PPOConfig().environment(make).env_runners(num_env_runners=0).debugging(seed=0)
    config.rl_module(model_config={**model, "fcnet_kernel_initializer": "orthogonal_"})
    config.training(centralized_critic=True, gamma=0.9, lambda_=0.9, lr=0.001, entropy_coeff=0.01)
    with built(config.training(train_batch_size=1000, minibatch_size=500, num_epochs=8)) as algo:
        for _ in range(40):
            algo.train()
        learnt = rlshim.evaluate(algo, 200, seed=0).episode_return_mean
    print(f"random {np.mean(totals):.1f}, learnt {learnt:.1f}")
    assert learnt > np.mean(totals) + 8 * np.std(totals) / np.sqrt(len(totals))
