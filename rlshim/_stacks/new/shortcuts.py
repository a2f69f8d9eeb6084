"""Leaves out work that RLlib does in each step, and that changes no result."""

from __future__ import annotations

import contextlib
from typing import Any

from rlshim._hooks import Order, hook
from rlshim._releases.members import has
from rlshim._releases.rllib_names import CONNECTOR_TIMERS
from rlshim._stacks.new.runner import modules_in
from rlshim._stacks.runners import local_runner, remote_runner_count, runner_group
from rlshim._types import Algorithm, EnvRunner

_UNTIMED = contextlib.nullcontext()


def leave_connectors_untimed(runner: EnvRunner) -> None:
    """A timer for each connector takes a sixth of the sampling. A user's connectors keep theirs."""
    connectors = [*runner._env_to_module.connectors, *runner._module_to_env.connectors]
    are_stock = all(type(x).__module__.startswith(("ray.", "rlshim.")) for x in connectors)
    if has("MetricsLogger.log_time") and are_stock:
        hook(runner.metrics, "log_time", _timer, Order.CORRECTION)


def _timer(logger: object, log_time: Any, /, key: Any, **options: object) -> object:
    is_for_one_connector = type(key) is tuple and CONNECTOR_TIMERS in key
    return _UNTIMED if is_for_one_connector else log_time(key, **options)


def copy_weights_directly(algo: Algorithm) -> None:
    """After each update, RLlib would turn them into arrays and put those in Ray's object store."""
    if algo.learner_group.is_local and not remote_runner_count(algo.config):
        hook(runner_group(algo), "sync_weights", _Copier(algo).sync, Order.STAND_IN)


class _Copier:
    def __init__(self, algo: Algorithm) -> None:
        self._learners, self._runner = algo.learner_group, local_runner(algo)

    def sync(self, group: object, sync_weights: Any, /, *args: object, **options: Any) -> None:
        is_usual = not args and options.get("from_worker_or_learner_group") is self._learners
        if not (is_usual and options.get("policies") and self._copy(options["policies"])):
            sync_weights(*args, **options)

    def _copy(self, policy_ids: set[str]) -> bool:
        """Return False if a module is the user's, which may have a state besides its weights."""
        sources, targets = (
            modules_in(self._learners._learner.module),
            modules_in(self._runner.module),
        )
        for policy_id in policy_ids:
            if not type(targets.get(policy_id)).__module__.startswith("ray.rllib.algorithms"):
                return False
            source, target = sources[policy_id].state_dict(), targets[policy_id].state_dict()
            if not all(_fits(source.get(name), tensor) for name, tensor in target.items()):
                return False
            for name, tensor in target.items():
                tensor.copy_(source[name])
        return True


def _fits(source: Any, target: Any) -> bool:
    return hasattr(source, "shape") and source.shape == target.shape
