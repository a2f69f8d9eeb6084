"""`metrics` and `Callbacks`."""

import numpy as np
import pytest

from rlshim import Callbacks, metrics
from rlshim._releases.rllib_names import default_callbacks
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, case, point

pytestmark = pytest.mark.usefixtures("local_ray")


class Long(Walk):
    """Episodes of 30 steps, so batches of 20 cut them. The nth episode pays n a step."""

    episodes = 0

    def step(self, action):
        self.t += 1
        self.episodes += self.t == 1
        return point(0), self.episodes, self.t == 30, False, {"t": self.t}


class Watcher(Callbacks):
    def on_episode_start(self, *, episode, **kwargs):
        assert len(episode) == 0
        episode.custom_data["steps"] = 0

    def on_episode_step(self, episode):
        episode.custom_data["steps"] += 1

    def on_episode_end(self, *, episode, env):
        assert isinstance(env, (Long, Pair))
        episode.log("length", len(episode))
        episode.log("steps", episode.custom_data["steps"])
        episode.log("return", episode.get_return())
        episode.log("last t", episode.last_infos.get("t", 0))
        for hit in (0, 1, 1, 1):
            episode.log("hit", np.float32(hit))

    def on_train_result(self, *, result, **kwargs):
        result["seen"] = metrics(result).env_steps_lifetime


def test_figures_cover_whole_episodes_of_this_iteration_alone(stack):
    with built(tiny(Long, stack).callbacks(Watcher)) as algo:
        results = [algo.train() for _ in range(4)]
    figures = [metrics(result) for result in results]
    assert [f.episode_return_mean for f in figures] == [None, 30, 60, None]
    assert (
        [f.env_steps_lifetime for f in figures] == [r["seen"] for r in results] == [20, 40, 60, 80]
    )
    assert {f.env_steps_this_iter for f in figures} == {20}
    assert figures[2].custom == {"length": 30, "steps": 30, "return": 60, "last t": 30, "hit": 0.75}
    assert (figures[2].episode_len_mean, figures[3].custom["hit"]) == (30, None)
    assert type(figures[0].losses["default_policy"]) is float


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.boundary)])
def test_evaluation_is_fresh_or_absent_and_all_samplers_are_counted(stack, workers):
    config = tiny(
        Pair, stack, num_env_runners=workers, train_batch_size=24, rollout_fragment_length=24
    )
    config.evaluation(
        evaluation_interval=2, evaluation_duration=2, evaluation_config={"explore": False}
    )
    with built(config.callbacks(Watcher)) as algo:
        figures = [metrics(algo.train()) for _ in range(3)]
    assert [f.evaluation is None for f in figures] == [True, False, True]
    for part in (*figures, figures[1].evaluation):
        assert (part.episode_return_mean, part.episode_return_min, part.episode_len_mean) == (
            6,
            6,
            3,
        )
        assert part.policy_return_mean == {"shared_policy": 3}
        assert (part.custom["steps"], part.custom["hit"]) == (3, 0.75)
    assert [f.episodes_this_iter for f in figures] == [8, 8, 8]
    assert figures[1].evaluation.episodes_this_iter >= 2


def test_native_callbacks_fire(stack):
    class Native(default_callbacks()):
        fired = set()

        def on_episode_end(self, **kwargs):
            self.fired.add("on_episode_end")

        def on_postprocess_trajectory(self, **kwargs):
            self.fired.add("on_postprocess_trajectory")

    config = tiny(Long, stack, metrics_num_episodes_for_smoothing=2).callbacks([Native, Watcher])
    with built(config) as algo:
        assert [metrics(algo.train()).episode_return_mean for _ in range(5)] == [
            None,
            30,
            45,
            45,
            75,
        ]
    assert "on_episode_end" in Native.fired
    assert "on_postprocess_trajectory" in Native.fired


def test_results_of_rllibs_own_config_are_read_too(stack):
    with native.ppo(case("control")[1], stack, fragment=20) as algo:
        figures = [metrics(algo.train()) for _ in range(2)][-1]
    assert (figures.episode_return_mean, figures.episode_return_max, figures.episode_len_mean) == (
        8,
        8,
        4,
    )
    assert (figures.env_steps_lifetime, figures.training_iteration, figures.evaluation) == (
        40,
        2,
        None,
    )
    assert figures.policy_return_mean["p"] in (4, None)  # 2.10-2.12 report none on the new stack
    assert type(figures.losses["p"]) is float


@pytest.mark.parametrize("env", [Walk, Pair])
def test_the_length_of_an_episode_that_two_batches_share(stack, env):
    with built(tiny(env, stack)) as algo:
        lengths = [algo.train()["env_runners"]["episode_len_mean"] for _ in range(3)]
    assert lengths == [3, 3, 3]
