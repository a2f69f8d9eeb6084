"""The env runners of a built algorithm."""

from __future__ import annotations

from typing import Callable, TypeVar

from rlshim._releases.rllib_names import member_name
from rlshim._settings.context import PROFILE
from rlshim._stacks.new.runner import (
    connector_named,
    filter_state,
    modules_in,
    set_filter_state,
    stop_training_mode,
)
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm, EnvRunner

_Result = TypeVar("_Result")


def runner_group(algo: Algorithm, *, evaluation: bool = False) -> EnvRunner:
    """Those of training or of evaluation, or None."""
    role = "evaluation_runner_group" if evaluation else "runner_group"
    return getattr(algo, member_name(PROFILE, role), None)


def on_runners(
    algo: Algorithm, function: Callable[[EnvRunner], _Result], *, evaluation: bool = False
) -> list[_Result]:
    group, own = runner_group(algo, evaluation=evaluation), algorithm_state(algo).own_runner
    first = [] if own is None or evaluation else [function(own)]
    if group is None:
        return first
    return [*first, *getattr(group, member_name(PROFILE, "foreach_runner"))(function)]


def on_all_runners(algo: Algorithm, function: Callable[[EnvRunner], _Result]) -> list[_Result]:
    return on_runners(algo, function) + on_runners(algo, function, evaluation=True)


def local_runner(algo: Algorithm) -> EnvRunner:
    """Where the new stack has none, one without an env that follows the learner."""
    group, state = runner_group(algo), algorithm_state(algo)
    runner = group.local_env_runner if PROFILE.env_runner_groups else group.local_worker()
    if runner is not None:
        return runner
    if state.own_runner is None:
        state.own_runner = group.env_runner_cls(
            config=algo.config, worker_index=0, spaces=algo.spaces
        )
        stop_training_mode(state.own_runner)
    if state.own_runner_iteration != algo.iteration:
        state.own_runner_iteration, weights = algo.iteration, algo.learner_group.get_weights()
        for policy_id, module in modules_in(state.own_runner.module).items():
            module.set_state(weights[policy_id])
        if connector_named(state.own_runner, "MeanStdFilter"):
            set_filter_state(on_runners(algo, filter_state)[-1], True, state.own_runner)
    return state.own_runner
