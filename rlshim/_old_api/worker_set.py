"""Groups of env runners, with the methods that a worker set had."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim._env.autowrap.callers import is_called_by_user
from rlshim._helpers import Forwarding
from rlshim._hooks import Order, hook
from rlshim._old_api.refusals import refuse_dropped
from rlshim._old_api.workers import Worker, worker_of
from rlshim._releases.old_members import is_served, member_of, members
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import STACKS, Stack, stack_of
from rlshim._stacks.runners import local_runner, on_runners, runner_group
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._types import Algorithm, AnyEnv, EnvRunner


def _on_worker(
    stack: str, function: Callable[[Any], object], with_local: bool, runner: EnvRunner
) -> list[object]:
    worker = worker_of(STACKS[stack], runner)
    return [function(worker)] if with_local or worker.worker_index else []


class WorkerSet(Forwarding):
    """All else is the group's own."""

    def __init__(self, algo: Algorithm, *, evaluation: bool = False) -> None:
        self._algo, self._evaluation = algo, evaluation

    def _forwards(self, name: str) -> bool:
        return name not in ("_algo", "_evaluation") and not name.startswith("__")

    def _forwarded(self, name: str) -> Any:
        return member_of(runner_group(self._algo, evaluation=self._evaluation), "workers", name)

    def local_worker(self) -> Worker:
        if self._evaluation:
            return worker_of(stack_of(self._algo), self._forwarded("local_env_runner"))
        runner_state(local_runner(self._algo)).get_policy = self._algo.get_policy
        return worker_of(stack_of(self._algo), local_runner(self._algo))

    def num_remote_workers(self) -> int:
        return len(self.foreach_worker(bool, local_worker=False))

    def foreach_worker(
        self,
        func: Callable[[Any], object],
        *,
        local_worker: bool = True,
        local_env_runner: bool = True,  # as RLlib's own helpers spell it
        remote_worker_ids: list[int] | None = None,
        healthy_only: bool = True,
        timeout_seconds: float | None = None,
    ) -> list[object]:
        if not self._evaluation:
            self.local_worker()  # which is made now, if the algorithm has none

        def if_wanted(worker: Worker) -> list[object]:
            is_wanted = remote_worker_ids is None or worker.worker_index in (0, *remote_worker_ids)
            return [func(worker)] if is_wanted else []

        with_local = local_worker and local_env_runner
        call = functools.partial(_on_worker, stack_of(self._algo).name, if_wanted, with_local)
        answers: Any = on_runners(self._algo, call, evaluation=self._evaluation)
        return [x for each in answers for wanted in each for x in wanted]

    def foreach_worker_with_id(self, func: Callable[..., object], **options: Any) -> list[object]:
        return self.foreach_worker(lambda worker: func(worker.worker_index, worker), **options)

    def foreach_worker_with_index(self, func: Callable[..., object]) -> list[object]:
        return self.foreach_worker(lambda worker: func(worker, worker.worker_index))

    def foreach_env(self, func: Callable[[AnyEnv], object]) -> list[object]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))

    def foreach_env_with_context(self, func: Callable[..., object]) -> list[object]:
        return self.foreach_worker(lambda worker: worker.foreach_env_with_context(func))

    def foreach_policy(self, func: Callable[..., object]) -> list[object]:
        answers: Any = self.foreach_worker(lambda worker: worker.foreach_policy(func))
        return [x for each in answers for x in each]

    def foreach_trainable_policy(self, func: Callable[..., object]) -> list[object]:
        answers: Any = self.foreach_worker(lambda worker: worker.foreach_trainable_policy(func))
        return [x for each in answers for x in each]

    foreach_policy_to_train = foreach_trainable_policy

    def sync_weights(self, *args: Any, **kwargs: object) -> None:
        """Without a Policy, setting weights has already reached every runner."""
        lent = algorithm_state(self._algo).lent_models
        if stack_of(self._algo).traits.runners_are_workers:
            self._forwarded("sync_weights")(*args, **kwargs)
        elif lent:
            lent.pass_on_writes()


def add_workers(algo: Algorithm) -> None:
    stack, native = stack_of(algo), runner_group(algo)
    groups = {x: runner_group(algo, evaluation=x) for x in (False, True)}
    ours = {x: WorkerSet(algo, evaluation=x) for x, group in groups.items() if group is not None}
    if algo.config.get("create_local_env_runner", True) and native is not None:
        runner_state(local_runner(algo)).get_policy = algo.get_policy
    if PROFILE.env_runner_groups:
        algo.__dict__.update(workers=ours.get(False), evaluation_workers=ours.get(True))
        return
    for evaluation, own in ours.items():
        _serve_scripts(groups[evaluation], own, stack)


def _serve_scripts(group: Any, own: WorkerSet, stack: Stack) -> None:
    """Where `algo.workers` is still RLlib's own group, which RLlib calls too."""
    for name in filter(functools.partial(is_served, "workers"), members("workers")):
        if not hasattr(group, name):
            group.__dict__[name] = getattr(own, name)
        elif name.startswith("foreach_"):
            hook(group, name, functools.partial(_for_scripts, getattr(own, name)), Order.OLD_API)
    hook(group, "local_worker", functools.partial(_local_worker, stack), Order.OLD_API)
    refuse_dropped(group, "workers")


def _for_scripts(own: Any, group: object, proceed: Any, /, *args: Any, **options: Any) -> Any:
    return (own if is_called_by_user() else proceed)(*args, **options)


def _local_worker(stack: Stack, group: object, proceed: Any, /) -> Any:
    runner = proceed()
    return worker_of(stack, runner) if runner is not None and is_called_by_user() else runner
