"""Brings errors to the script that RLlib would only log: those of remote runners and of threads."""

from __future__ import annotations

import contextlib
import functools
import queue
import sys
import threading
from typing import Any

from ray.exceptions import RayError, RayTaskError

from rlshim._hooks import Order, hook
from rlshim._releases.members import has, name_of
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import on_all_runners, runner_group
from rlshim._types import Algorithm, EnvRunner

_POLL_S = 0.1


def watch_runners(algo: Algorithm) -> None:
    """RLlib would restart a runner whose code has raised, as if its process had died.

    Call it again after a restart.
    """
    if not has("ActorManager._fetch_result"):  # such a release raises the error itself
        return
    on_all_runners(algo, _survive_errors)
    for group in filter(None, (runner_group(algo), runner_group(algo, evaluation=True))):
        manager = getattr(group, name_of("EnvRunnerGroup._worker_manager"))
        hook(manager, name_of("ActorManager._fetch_result"), _fetch, Order.GUARD)


def _survive_errors(runner: EnvRunner) -> None:
    """Under this setting, a runner answers an error by waiting for a minute, and then exits."""
    if getattr(runner, "worker_index", None):
        vars(runner.config)[native_key(PROFILE, "restart_failed_env_runners")] = False


def _fetch(manager: Any, fetch: Any, /, **options: object) -> object:
    ready, answers = fetch(**options)
    raised = []
    for answer in answers:
        error = None if answer.ok else answer.get()
        if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
            manager.set_actor_state(answer.actor_id, healthy=True)
            raised.append(error)
    if raised:
        raise raised[0].cause from raised[0]  # which has the runner's traceback
    return ready, answers


def watch_threads(algo: Algorithm, threads: list[threading.Thread]) -> None:
    """For threads that are fed through an `inqueue`. RLlib would wait for a dead one for ever."""
    errors: list[BaseException] = []
    for thread in threads:
        vars(thread)["_invoke_excepthook"] = lambda _: errors.append(sys.exc_info()[1])  # type: ignore[arg-type]
        if hasattr(thread, "inqueue"):
            hook(thread.inqueue, "put", functools.partial(_feed, errors), Order.GUARD)
    if threads:
        hook(algo, "step", functools.partial(_step, errors), Order.GUARD)


def _feed(
    errors: list[BaseException],
    inqueue: object,
    put: Any,
    /,
    item: object,
    block: bool = True,
    timeout: float | None = None,
) -> None:
    while not errors:
        if not block or timeout is not None:
            return put(item, block, timeout)
        with contextlib.suppress(queue.Full):
            return put(item, True, _POLL_S)
    raise errors[0]


def _step(errors: list[BaseException], algo: Algorithm, step: Any) -> object:
    try:
        return step()
    finally:
        if errors:  # in place of RLlib's word that the thread has died
            raise errors[0]
