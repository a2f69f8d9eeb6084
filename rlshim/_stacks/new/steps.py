"""Reads RLlib's own count of env steps, and gives the learners' schedules rlshim's in its place."""

from __future__ import annotations

import functools
from collections import deque
from typing import Any

from rlshim._hooks import Order, hook
from rlshim._releases.members import has, name_of, names_of
from rlshim._releases.rllib_names import LIFETIME_STEPS, SAMPLING, STEPS, spelling_of
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import on_all_runners, on_runners, runner_group
from rlshim._stacks.steps import current_steps
from rlshim._types import Algorithm, EnvRunner

_STEPS_KEY = SAMPLING[0], LIFETIME_STEPS
_UPDATES = (
    "LearnerGroup.update",
    "LearnerGroup.update_from_batch",
    "LearnerGroup.update_from_episodes",
    "LearnerGroup.additional_update",
)


def rllibs_steps(algo: Algorithm) -> int:
    """Releases keep it in a counter, at the top of the metrics, or among those of the env runners."""
    if not has("Algorithm.metrics"):
        return algo._counters.get(STEPS, 0)
    key = tuple(spelling_of(PROFILE, "lifetime_steps").split("/"))
    return int(algo.metrics.peek(key, default=0) or 0)


def give_schedules_the_count(algo: Algorithm) -> None:
    for name in names_of(*_UPDATES):
        hook(algo.learner_group, name, functools.partial(_with_count, algo), Order.CORRECTION)


def _with_count(algo: Algorithm, group: Any, update: Any, /, *args: object, **options: Any) -> Any:
    if "timestep" in options:
        options["timestep"] = current_steps(algo)
    if LIFETIME_STEPS in (options.get("timesteps") or ()):
        options["timesteps"] = {**options["timesteps"], LIFETIME_STEPS: current_steps(algo)}
    return update(*args, **options)


def mend_rllibs_steps(algo: Algorithm) -> None:
    """After a restore, let the env runners report their counts now, and then undo the sum."""
    log, key = algo.metrics, _STEPS_KEY
    saved = log.peek(key, default=0)
    if has("Stats._hist"):
        on_all_runners(algo, _forget_reported_counts)
    if saved:
        runner_group(algo).sync_env_runner_states(
            config=algo.config, env_steps_sampled=saved, **_connectors_without_a_runner(algo)
        )
        reports = on_runners(algo, lambda runner: runner.get_metrics())
        counts = [{LIFETIME_STEPS: r[LIFETIME_STEPS]} for r in reports if LIFETIME_STEPS in r]
        getattr(log, name_of("MetricsLogger.aggregate"))(counts, key=key[0])
        log.log_value(key, saved - log.peek(key), reduce="sum")


def _connectors_without_a_runner(algo: Algorithm) -> dict[str, Any]:
    """Under `create_local_env_runner=False` the algorithm itself holds them."""
    if algo.config.get("create_local_env_runner", True) or algo.env_runner is not None:
        return {}
    return {
        "env_to_module": algo.env_to_module_connector,
        "module_to_env": algo.module_to_env_connector,
    }


def _forget_reported_counts(runner: EnvRunner) -> None:
    """One release asserts that the count never falls below those that were reported."""
    stats = runner.metrics.stats.get(LIFETIME_STEPS)
    if stats is not None and isinstance(stats._hist, deque):
        stats._hist.extend([0] * len(stats._hist))
