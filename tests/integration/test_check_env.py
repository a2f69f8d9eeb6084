import pkgutil

import numpy as np
import pytest

from rlshim import check_env, spaces
from rlshim.errors import EnvCheckError, EnvError
from tests import cases
from tests.support.envs import BOX, TWO, Pair, Walk, case, point


def errors_of(env, **options):
    with pytest.raises(EnvCheckError) as caught:
        check_env(env, **options)
    return [(e.kind, e.agent, e.step, e.path) for e in caught.value.report.errors]


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(cases.__path__)])
def test_no_valid_env_is_rejected(name):
    report = check_env(case(name)[1])
    assert (report.errors, report.warnings, report.episodes) == ([], [], 3)


@pytest.mark.parametrize(
    ("name", "repairs"),
    [
        ("control", set()),
        ("float64_obs", {"dtype", "old protocol"}),
        ("reused_obs_buffer", {"reused array"}),
        ("paid_on_joining", {"early reward"}),
        ("undeclared_agent_ids", {"undeclared agents", "old protocol"}),
        ("dead_agent_keeps_reporting", {"listed after ending", "old protocol"}),
    ],
)
def test_repairs_are_listed_apart(name, repairs):
    assert {finding.kind for finding in check_env(case(name)[1]()).repairs} == repairs


class Faulty(Pair):
    observation_space = spaces.Dict({"me": spaces.Tuple([BOX, BOX]), "turn": TWO})

    def observe(self, agent):
        first = {("a", 1): point(np.nan), ("a", 2): point(10), ("b", 3): np.zeros(5)}
        return {"me": (first.get((agent, self.t), point(0)), point(0)), "turn": self.t // 3 * 2}

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        rewards.update({2: {"b": np.inf}, 3: {"typo": 0}}.get(self.t, {}))
        return observations, rewards, *rest


def test_all_faults_are_reported_at_once_with_their_place():
    assert set(errors_of(Faulty)) == {
        ("not finite", "a", 1, "observation['me'][0]"),
        ("out of range", "a", 2, "observation['me'][0]"),
        ("bad reward", "b", 2, "reward"),
        ("unknown agent", "typo", 3, "rewards"),
        ("wrong observation", "b", 3, "observation['me'][0]"),
        ("wrong observation", "a", 3, "observation['turn']"),
        ("wrong observation", "b", 3, "observation['turn']"),
    }
    with pytest.raises(
        EnvCheckError, match=r"expected a value from 0.0 to 9.0; found 10.0 at \[0\]"
    ):
        check_env(Faulty)


def test_an_episode_that_never_ends():
    class Endless(Pair):
        def step(self, actions):
            return self.reset()[0], {}, {"__all__": False}, {"__all__": False}, {}

    assert errors_of(Endless, max_steps=50) == [("endless episode", None, 50, "")]


def test_a_seed_that_does_not_reproduce():
    class Seeded(Pair):
        def observe(self, agent):
            return point(self.np_random.random())

    class Unseeded(Pair):
        def observe(self, agent):
            return point(np.random.random() if self.t == 2 else 0)

    class TakesNoSeed(Unseeded):
        def reset(self):
            return super().reset()

    assert check_env(Seeded).errors == []
    assert errors_of(Unseeded) == [("not reproducible", "a", 2, "observation")]
    assert [finding.kind for finding in check_env(TakesNoSeed).warnings] == ["not reproducible"]


def test_custom_actions_serve_an_env_that_refuses_moves():
    class Strict(Pair):
        action_space = spaces.Discrete(50)

        def step(self, actions):
            assert set(actions.values()) == {self.t}
            return super().step(actions)

    assert errors_of(Strict) == [("crash", None, 1, "")]
    assert check_env(Strict, action_fn=lambda agent, observation: int(observation[0])).steps == 9


def test_a_single_agent_env():
    class Leaves(Walk):
        observation_space = spaces.Box(0.0, 2.0, (2,), np.float32)

    assert {finding.kind for finding in check_env(Walk).repairs} == {
        "dtype",
        "reused array",
        "reward type",
    }
    assert errors_of(lambda config: Leaves()) == [("out of range", None, 3, "observation")]


def test_a_constructor_without_a_config_and_one_that_fails():
    class Bare(Pair):
        def __init__(self):
            super().__init__()

    assert check_env(Bare).steps == 9
    with pytest.raises(EnvError, match="raised KeyError"):
        check_env(lambda config: config["size"])
