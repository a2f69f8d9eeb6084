"""Envs in remote, restarted and evaluating runners."""

import os
import sys
import time
import warnings

import numpy as np
import pytest

import rlshim
from rlshim import metrics
from rlshim._codecs.backports import gym
from rlshim._settings.context import PROFILE
from rlshim.errors import (
    DataLossWarning,
)
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, TWO, Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


def first_figures(config):
    with built(config) as algo:
        return metrics(algo.train())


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
    if stack == "new" and not PROFILE.samples_repeatedly:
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


@pytest.mark.thorough
def test_envs_in_processes_of_their_own_are_counted_and_evaluated(stack, tmp_path):
    if stack == "new" and native.RAY < (2, 41):
        pytest.skip("not run: this Ray has no such envs on the new stack")
    endings = tmp_path / "endings"

    class Noting(Walk):
        def step(self, action):
            if self.t == 2:  # evaluation stops before this
                with endings.open("a") as file:
                    file.write(".")
            return super().step(action)

    elsewhere = (
        {"remote_worker_envs": True} if stack == "old" else {"gym_env_vectorize_mode": "async"}
    )
    config = tiny(Noting, stack, num_envs_per_env_runner=2, **elsewhere)
    config.evaluation(
        evaluation_interval=1, evaluation_duration=2, evaluation_config={"horizon": 2}
    )
    with built(config) as algo:
        results = [algo.train() for _ in range(2)]
    first, latest = map(metrics, results)
    assert first.episode_len_mean == latest.episode_len_mean == results[1]["episode_len_mean"] == 3
    assert latest.episode_return_mean == results[1]["episode_reward_mean"] == 6
    assert results[1]["episodes_total"] == first.episodes_this_iter + latest.episodes_this_iter
    ended = len(endings.read_text())
    assert 10 <= results[1]["episodes_total"] <= ended
    assert ended - results[1]["episodes_total"] <= 2  # each env may have one step under way
    assert latest.evaluation.episode_len_mean == 2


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


@pytest.mark.parametrize("mode", ["sync", "SYNC"])
def test_a_vector_mode_in_either_spelling(stack, mode):
    with built(tiny(Walk, stack, num_envs_per_env_runner=2, gym_env_vectorize_mode=mode)) as algo:
        assert metrics(algo.train()).episode_return_mean == 6
