"""Reaches the env runners of a built algorithm."""

from __future__ import annotations

import functools
import traceback
from typing import Callable, NamedTuple, TypeVar

from ray import cloudpickle

from rlshim._releases.members import has, name_of
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm, EnvRunner, RLlibConfig

_Result = TypeVar("_Result")


def runner_group(algo: Algorithm, *, evaluation: bool = False) -> EnvRunner:
    """Return the group of training or of evaluation, or None if there is none."""
    member = "Algorithm.eval_env_runner_group" if evaluation else "Algorithm.env_runner_group"
    return getattr(algo, name_of(member), None)


def remote_runner_count(config: RLlibConfig) -> int:
    return config[native_key(PROFILE, "num_env_runners")]


def on_runners(
    algo: Algorithm, function: Callable[[EnvRunner], _Result], *, evaluation: bool = False
) -> list[_Result]:
    group, own = runner_group(algo, evaluation=evaluation), algorithm_state(algo).own_runner
    first = [] if own is None or evaluation else [function(own)]
    if group is None:
        return first
    on_each = getattr(group, name_of("EnvRunnerGroup.foreach_env_runner"))
    results = on_each(functools.partial(_returning_errors, function))
    for result in results:
        if isinstance(result, _Raised):
            raise result.error from RuntimeError(f"In an env runner:\n{result.traceback}")
    return [*first, *results]


class _Raised(NamedTuple):
    error: Exception
    traceback: str


def _returning_errors(function: Callable[[EnvRunner], object], runner: EnvRunner) -> object:
    """RLlib may take a remote runner's error for its death, and go on without its answer."""
    try:
        return function(runner)
    except Exception as error:
        if not getattr(runner, "worker_index", None):
            raise
        return _Raised(portable(error), traceback.format_exc())


def portable(error: Exception) -> Exception:
    """An error whose constructor wants other arguments than it keeps does not survive a pickle."""
    try:
        return cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))


def on_all_runners(algo: Algorithm, function: Callable[[EnvRunner], _Result]) -> list[_Result]:
    return on_runners(algo, function) + on_runners(algo, function, evaluation=True)


def local_runner(algo: Algorithm) -> EnvRunner:
    """Return the runner in this process. Where there is none, one without an env is made."""
    group = runner_group(algo)
    is_attribute = has("EnvRunnerGroup.local_env_runner")
    runner = group.local_env_runner if is_attribute else group.local_worker()
    if runner is not None:
        return runner
    return stack_of(algo).learner.runner_without_env(algo)
