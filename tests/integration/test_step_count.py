"""Under rlshim's configs one adapter is bound to a runner, by no call frame, and steps count once."""

import contextlib
import os
import signal
import sys

import pytest

import rlshim
from rlshim import metrics
from rlshim._codecs.backports import gym
from rlshim._env.autowrap.callers import frames_from
from rlshim._metrics.metrics import lifetime_steps
from rlshim._old_api import worker_set
from rlshim._releases.profile import installed_profile
from tests.support import native
from tests.support.configs import built, learning_rates, tiny
from tests.support.envs import Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
STEPS = []


class Counted(Walk):
    def step(self, action):
        STEPS.append(self)
        return super().step(action)


def wrapped(env_config):
    return gym.wrappers.TimeLimit(rlshim.adapt(Counted()), 50)


class WithRehearsal(Counted):
    """It plays another adapted env inside each of its steps."""

    def __init__(self, config=None):
        self.inner = rlshim.adapt(Walk())

    def step(self, action):
        self.inner.reset()
        self.inner.step(0)
        return super().step(action)


@pytest.mark.parametrize("envs", [1, 2])
@pytest.mark.parametrize("env", [wrapped, WithRehearsal])
def test_each_step_counts_once(env, envs, stack):
    config = tiny(env, stack, batch_mode="complete_episodes", num_envs_per_env_runner=envs)
    with built(config) as algo:
        STEPS.clear()
        results = [algo.train() for _ in range(2)]
    counted = metrics(results[-1]).env_steps_lifetime
    assert counted == lifetime_steps(results[-1]) == results[-1]["timesteps_total"]
    # On the old stack, RLlib's checker plays a step, and a second env plays ahead of the samples.
    assert 0 <= len(STEPS) - counted <= (1 + 3 * (envs - 1) if stack == "old" else 0)
    assert metrics(results[-1]).episode_return_mean == 6


def test_a_schedule_follows_env_steps_and_not_agent_steps(stack):
    config = tiny(Pair, stack, lr=[[0, 0.01], [240, 0.0]], train_batch_size=24)
    with built(config.env_runners(rollout_fragment_length=24)) as algo:
        algo.train()
        assert learning_rates(algo, stack, "shared_policy") == [0.009]


@pytest.mark.parametrize("env", [Pair, Walk, wrapped])
def test_no_call_frame_decides_what_is_sampled(env, stack, monkeypatch):
    """Where a script and RLlib share `algo.workers`, one frame tells which of them has called."""
    readers, own = set(), sys._getframe

    def watched(depth=0):
        caller = own(1)
        is_of_workers = caller.f_back.f_globals.get("__name__") == worker_set.__name__
        is_expected = is_of_workers and not installed_profile().env_runner_groups
        if caller.f_globals.get("__name__", "").startswith("rlshim") and not is_expected:
            readers.add(" < ".join(x.f_code.co_name for x in frames_from(caller))[:300])
        return own(depth + 1)

    config = tiny(env, stack, evaluation_interval=1, evaluation_duration=1)
    monkeypatch.setattr(sys, "_getframe", watched)
    with built(config) as algo:
        assert metrics(algo.train()).evaluation.episode_return_mean == 6
    assert not readers, readers


class Mortal(Walk):
    def __init__(self, config):
        self.flag = config["flag"]

    def step(self, action):
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.flag)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


@pytest.mark.boundary
def test_the_count_never_falls_when_a_runner_is_restarted(tmp_path):
    flag = tmp_path / "die"
    config = tiny(Mortal, "old", "APPO", num_env_runners=2)
    config.environment(env_config={"flag": str(flag)})
    config.reporting(min_sample_timesteps_per_iteration=40)
    config.fault_tolerance(restart_failed_env_runners=True)
    if native.RAY < (1, 13):
        with pytest.warns(UserWarning, match="ignores restart_failed_env_runners=True"):
            config.to_native()
        config.fault_tolerance(restart_failed_env_runners=False, ignore_env_runner_failures=True)
    with built(config) as algo:
        results = [algo.train() for _ in range(4)]
        flag.touch()
        results += [algo.train() for _ in range(4)]
    steps = [metrics(result).env_steps_lifetime for result in results]
    assert not flag.exists() and steps == sorted(steps)
    assert steps == [result["timesteps_total"] for result in results]
