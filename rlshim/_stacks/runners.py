"""Reaches the env runners of a built algorithm."""

from __future__ import annotations

from typing import Callable, TypeVar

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
    return [*first, *getattr(group, name_of("EnvRunnerGroup.foreach_env_runner"))(function)]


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
