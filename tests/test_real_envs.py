"""Envs just off the default path: nothing is lost, and both stacks get the same env."""

import gc
import os
import sys
import time
import warnings
import weakref

import numpy as np
import pytest

import rlshim
from rlshim import check_env, metrics, spaces
from rlshim.algo.conformance import audit_training
from rlshim.envs.creation import create
from rlshim.envs.source.pettingzoo import AecDialect
from rlshim.errors import (
    ConfigError,
    ConfigWarning,
    DataLossWarning,
    EnvCheckError,
    EnvError,
    SpaceError,
)
from rlshim.spaces.library import gym
from rlshim.tooling.cli import main
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, TWO, Pair, Walk, point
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
    assert audit_training(Turns, None, stack, config) >= 3
    monkeypatch.setattr(AecDialect, "cut_short", lambda self, step: step)
    with pytest.raises(EnvError, match="batches hold"):
        audit_training(Turns, None, stack, config)


@pytest.mark.filterwarnings("ignore::rlshim.errors.DataLossWarning")
def test_a_zero_sum_game_with_wins_without_a_move(stack):
    returns = first_figures(
        tiny(Fold, stack, policies={"a", "b"}, train_batch_size=40)
    ).policy_return_mean
    assert returns["a"] == -returns["b"]
    assert {finding.kind for finding in check_env(Fold, episodes=10).warnings} == {
        "unclaimed reward"
    }
    assert audit_training(Fold, None, stack) >= 3


@pytest.mark.parametrize("extra", [2.0, 5.0])
def test_a_reward_for_all_is_no_agents_pay(extra, stack, recwarn):
    class Summed(Pair):
        def step(self, actions):
            seen, paid, *rest = super().step(actions)
            return (seen, {**paid, "__all__": extra}, *rest)

    figures = first_figures(tiny(Summed, stack))
    assert (figures.episode_return_mean, figures.policy_return_mean) == (6, {"shared_policy": 3})
    assert any(w.category is DataLossWarning for w in recwarn) == (extra == 5)


class Crashing(Pair):
    """Its episodes last one step. The first instance fails in its step number `at`."""

    steps = 0

    def __init__(self, config):
        self.config = config

    def step(self, actions):
        self.steps += 1
        if self.steps == self.config["at"] and not os.path.exists(self.config["mark"]):
            open(self.config["mark"], "w").close()
            os._exit(1) if self.config.worker_index else 1 / 0
        return dict.fromkeys("ab", point(0)), dict.fromkeys("ab", 1.0), {"__all__": True}, {}, {}


def test_counts_outlast_a_restarted_env(stack, tmp_path):
    if ((2, 40) if stack == "new" else (2, 2)) > native.RAY:
        pytest.skip("not run: this release restarts no env")
    env_config = {"at": 11, "mark": str(tmp_path / "mark")}
    figures = first_figures(
        tiny(Crashing, stack, env_config=env_config, restart_failed_sub_environments=True)
    )
    assert (tmp_path / "mark").exists()
    assert (figures.env_steps_lifetime, figures.episodes_this_iter) == (20, 20)


@pytest.mark.thorough
def test_counts_outlast_a_restarted_runner(stack, tmp_path):
    if native.RAY < (2, 34):
        pytest.skip("not run: this release gives up the batch in which a runner died")
    config = tiny(
        Crashing, stack, env_config={"at": 11, "mark": str(tmp_path / "mark")}, num_env_runners=1
    )
    config.fault_tolerance(restart_failed_env_runners=True, delay_between_env_runner_restarts_s=0)
    if stack == "new" and not rlshim.settings.context.PROFILE.samples_repeatedly:
        config.training(train_batch_size=10, minibatch_size=10)  # its runner returns whole batches
    with built(config) as algo:
        figures = [metrics(algo.train())]
        while (figures[-1].env_steps_lifetime or 0) < 20 and len(figures) < 120:
            time.sleep(0.5)  # RLlib trains on nothing while the new runner starts
            figures.append(metrics(algo.train()))
    assert (tmp_path / "mark").exists()
    assert sum(each.episodes_this_iter for each in figures) == figures[-1].env_steps_lifetime >= 20


class Shard(rlshim.MultiAgentEnv):
    """It exists on remote runners alone, and pays an agent that never acts."""

    possible_agents, observation_space, action_space = ["a"], BOX, TWO

    def __init__(self, config):
        assert config.worker_index
        self.name, self.first_seed = f"{config.worker_index} {config.vector_index}", None

    def reset(self, *, seed=None, options=None):
        self.first_seed = seed or self.first_seed
        return {"a": point(0)}, {}

    def step(self, actions):
        return {"a": point(0)}, {"a": 1.0, "ghost": 5.0}, {"__all__": True}, {}, {}


@pytest.mark.thorough
def test_remote_envs_have_their_own_indices_and_seeds_and_their_warnings_arrive(stack):
    envs = 2 if rlshim.supports("vector_envs", stack) else 1
    config = tiny(Shard, stack, num_env_runners=2, num_envs_per_env_runner=envs, seed=7)
    config.callbacks(on_episode_end=lambda episode, env: episode.log(env.name, env.first_seed))
    with built(config) as algo, warnings.catch_warnings():
        warnings.simplefilter("error", DataLossWarning)
        with pytest.raises(DataLossWarning, match="ghost"):
            algo.train()
        seeds = metrics(algo.train()).custom  # it was said once
    assert seeds == {f"{w} {i}": 7 + 1000 * w + i for w in (1, 2) for i in range(envs)}


@pytest.mark.thorough
def test_a_gym_id_of_this_process_works_on_a_runner(stack):
    class Plain(Walk):
        def step(self, action):
            seen, *rest = super().step(action)
            return (
                (np.float32(seen), *rest) if native.RAY >= (2, 3) else (seen, rest[0], rest[2], {})
            )

    gym.register(f"Plain-{stack}-v0", entry_point=Plain)
    assert (
        first_figures(tiny(f"Plain-{stack}-v0", stack, num_env_runners=1)).episode_return_mean == 6
    )


def test_with_stated_spaces_the_main_process_makes_no_env(stack):
    never = type("Never", (Walk,), {"__init__": lambda self: sys.exit("it was made")})
    config = tiny(never, stack, num_env_runners=1, observation_space=BOX, action_space=TWO)
    assert config.explain()["codecs"]["default_policy"]["action"]["model"] == "Discrete(2)"


def test_evaluation_has_its_own_seeds_and_each_env_its_index(stack):
    class Levels(Walk):
        def __init__(self, config):
            self.index, self.seeds = config.vector_index, []

        def reset(self, *, seed=None, options=None):
            self.seeds += [seed] * (seed is not None)
            return super().reset()

    def on_end(episode, env):
        episode.log(f"{env.index} {env.seeds}", env.t)  # as the episode left it

    config = tiny(
        Levels,
        stack,
        seed=5,
        num_envs_per_env_runner=2,
        evaluation_interval=1,
        evaluation_duration=2,
    )
    with built(config.callbacks(on_episode_end=on_end)) as algo:
        algo.train()
        figures = metrics(algo.train())
    assert figures.custom == {"0 [5]": 3, "1 [6]": 3}
    assert all(len(name) == len("0 [1000005]") for name in figures.evaluation.custom)


class Order(Walk):
    action_space, played = spaces.Box(np.float32([50, 100]), np.float32([np.inf, 200])), []

    def step(self, action):
        self.played.append(action)
        return super().step(3)


def test_the_bounded_entries_of_a_half_bounded_box_explore(stack):
    played = Order.played
    played.clear()
    with built(tiny(Order, stack, train_batch_size=60)) as algo:
        algo.train()
        assert 120 < rlshim.Actor(algo).act(point(0))[1] < 180
    amounts, prices = np.transpose(played)
    assert (amounts.min(), amounts.max() > 50.5, np.median(prices) > 120, np.ptp(prices) > 50) == (
        50,
        1,
        1,
        1,
    )


@pytest.mark.parametrize(
    ("creator", "expected", "warns"),
    [
        (lambda render_mode=None, pay=1: (render_mode, pay), (None, 5), False),
        (lambda pay: pay, 5, False),
        (lambda render_mode=None, **rest: rest, {"pay": 5}, False),
        (lambda config=None, pay=1: (config, pay), ({"pay": 5}, 1), False),
        (lambda c: c, {"pay": 5}, False),
        (lambda c, pay=1: (c, pay), ({"pay": 5}, 1), True),
        (lambda level=None, pay=1: (level, pay), (None, 5), True),
        (lambda render_mode=None, wage=1: (render_mode, wage), (None, 1), True),
    ],
)
def test_env_config_fills_keywords_or_goes_whole(creator, expected, warns, recwarn):
    assert create(creator, {"pay": 5}) == expected
    assert any(w.category is ConfigWarning for w in recwarn) == warns


@pytest.mark.parametrize("alike", [True, False])
def test_ever_new_agents_leave_no_spaces_behind(alike):
    made = []

    class Traffic(rlshim.MultiAgentEnv):
        action_space, count = TWO, 0

        def get_observation_space(self, agent):
            space = spaces.Box(0, 1 if alike else 1 + agent, (2,), np.float32)
            made.append(weakref.ref(space))
            return space

        def reset(self, *, seed=None, options=None):
            self.count += 1
            return {self.count: point(0)}, {}

        def step(self, actions):
            return {}, {}, {"__all__": True}, {}, {}

    view = rlshim.adapt(Traffic())
    for _ in range(300):
        view.reset()
    gc.collect()
    assert sum(space() is not None for space in made) < 80
    assert len(view._codecs["action"]) <= 2


class Listed(gym.Env):
    """As lbforaging is written, with flags for each agent as in ma-gym."""

    observation_space, action_space = spaces.Tuple([BOX, BOX]), spaces.Tuple([TWO, TWO])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return (point(0), point(0)), {}

    def step(self, actions):
        self.t += 1
        assert len(actions) == 2
        return (point(1), point(1)), [1.0, 2.0 * (self.t == 1)], [self.t == 3, True], False, {}


class Keyed(gym.Env):
    observation_space, action_space = spaces.Dict({0: BOX, 1: BOX}), spaces.Dict({0: TWO, 1: TWO})

    def reset(self, *, seed=None, options=None):
        return {0: point(0), 1: point(0)}, {}

    def step(self, actions):
        return {0: point(1), 1: point(1)}, {0: 3.0, 1: 2.0}, False, True, {"load": 1}


class Leaky(Listed):
    """As in lbforaging, where the agents stood in one episode bears on the next."""

    place = 0.0

    def reset(self, *, seed=None, options=None):
        self.t, self.place = 0, (self.place + np.random.default_rng(seed).random()) / 2
        return (point(self.place), point(0)), {}


def test_the_step_that_tells_the_agents_does_not_make_two_fresh_envs_differ():
    assert not check_env(Leaky).errors


class Unannounced(Listed):
    observation_space, action_space = BOX, TWO


@pytest.mark.parametrize(
    "env", [Listed, Keyed, lambda: rlshim.adapt(Unannounced(), multi_agent=True)]
)
def test_gym_envs_with_several_agents(env, stack):
    assert not check_env(env).errors
    assert audit_training(env, None, stack) >= 3
    figures = first_figures(tiny(env, stack))
    assert (figures.episode_return_mean, figures.policy_return_mean) == (5, {"shared_policy": 2.5})


def test_an_env_with_one_reward_stays_single_and_a_surprise_gives_the_way():
    class Single(Listed):
        def step(self, actions):
            return (point(1), point(1)), 1.0, True, False, {}

    assert rlshim.adapt(Single()).action_space == Single.action_space
    odd = type("Odd", (Walk,), {"step": lambda self, action: (point(0), [1, 2], True, False, {})})
    with pytest.raises(EnvCheckError, match="multi_agent=True"):
        check_env(odd)
    view = rlshim.adapt(gym.Wrapper(odd()))
    with pytest.raises(EnvError, match="of Odd: .*multi_agent=True"):
        view.step(0)


def test_a_refused_space_names_the_wrapper_that_drops_it(stack):
    mission = type("MissionSpace", (gym.Space,), {"__eq__": lambda a, b: a is b})()
    env = type(
        "Grid", (Walk,), {"observation_space": spaces.Dict({"image": BOX, "mission": mission})}
    )
    with pytest.raises(
        SpaceError, match="To drop 'mission', use .*FilterObservation.*ImgObsWrapper"
    ):
        configs.tiny(env, stack).to_native()


def test_the_checker_forgives_last_bits_shows_real_differences_and_waives():
    def drifting(*rewards):
        remaining = list(rewards)

        class Drifting(Walk):
            def __init__(self):
                self.pay = remaining.pop()

            def step(self, action):
                return point(0), self.pay, True, False, {}

        return Drifting

    assert not check_env(drifting(0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1)).errors
    with pytest.raises(EnvCheckError, match="2.0 and then 1.0"):
        check_env(drifting(1.0, 2.0))
    assert len(check_env(drifting(1.0, 2.0), ignore=["Not_reproducible"]).ignored) == 1
    with pytest.raises(ConfigError, match="Did you mean 'out of range'"):
        check_env(Walk, ignore=["out of rang"])


class Quitting(Walk):
    def step(self, action):
        sys.exit()


def test_the_command_fails_if_the_env_exits_unless_that_is_waived(capsys):
    assert main(["check", "tests.test_real_envs:Quitting"]) == 1
    assert "SystemExit" in capsys.readouterr().out
    assert (
        main(
            [
                "check",
                "tests.test_real_envs:Quitting",
                "--ignore",
                "crash",
                "--ignore",
                "not reproducible",
            ]
        )
        == 0
    )
