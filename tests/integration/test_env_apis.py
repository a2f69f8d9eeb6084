"""How envs are made and recognised, and what the checker says of the odd ones."""

import gc
import sys
import weakref

import numpy as np
import pytest

import rlshim
from rlshim import check_env, metrics, spaces
from rlshim._check.training import check_training
from rlshim._cli.command import main
from rlshim._codecs.backports import gym
from rlshim._env.creators import create
from rlshim.errors import (
    ConfigError,
    EnvCheckError,
    EnvError,
    SpaceError,
)
from tests.support import configs
from tests.support.configs import built, tiny
from tests.support.envs import BOX, TWO, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


def first_figures(config):
    with built(config) as algo:
        return metrics(algo.train())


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
    ("creator", "expected"),
    [
        (lambda render_mode=None, pay=1: (render_mode, pay), (None, 5)),
        (lambda pay: pay, 5),
        (lambda render_mode=None, **rest: rest, {"pay": 5}),
        (lambda config=None, pay=1: (config, pay), ({"pay": 5}, 1)),
        (lambda env_params=None: env_params, {"pay": 5}),
        (lambda c: c, {"pay": 5}),
        (lambda c, pay=1: (c, pay), ({"pay": 5}, 1)),
        (lambda level=None, pay=1: (level, pay), (None, 5)),
    ],
)
def test_env_config_fills_keywords_or_goes_whole(creator, expected):
    assert create(creator, {"pay": 5}) == expected


@pytest.mark.parametrize("name", ["num_options", "prediction_horizon", "confidence", "n_params"])
@pytest.mark.parametrize("default", ["=4", "=None", ""])
def test_a_parameter_gets_its_own_entry_whatever_it_is_called(name, default):
    creator = eval(f"lambda {name}{default}, size=3: ({name}, size)")
    assert create(creator, {name: 8}) == (8, 3)
    if default:
        assert create(creator, {"size": 5}) == (creator()[0], 5)


def test_an_entry_that_no_parameter_takes_is_refused():
    with pytest.raises(ConfigError, match=r"\['pay'\].*no such parameters"):
        create(lambda render_mode=None, wage=1: wage, {"pay": 5})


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
    assert check_training(env, None, stack) >= 3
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
    assert main(["check", "tests.integration.test_env_apis:Quitting"]) == 1
    assert "SystemExit" in capsys.readouterr().out
    assert (
        main(
            [
                "check",
                "tests.integration.test_env_apis:Quitting",
                "--ignore",
                "crash",
                "--ignore",
                "not reproducible",
            ]
        )
        == 0
    )
