"""Brings errors to the script that RLlib would only log: those of remote runners and of threads."""

from __future__ import annotations

import contextlib
import functools
import queue
import sys
import threading
import traceback
from typing import Any, Callable

from ray.exceptions import RayError, RayTaskError

from rlshim._hooks import Order, hook
from rlshim._releases.members import has, name_of
from rlshim._stacks.runners import portable, runner_group
from rlshim._types import Algorithm

_POLL_S = 0.1


def watch_runners(algo: Algorithm) -> None:
    """RLlib would restart a runner whose code has raised, as if its process had died."""
    if not has("ActorManager._fetch_result"):  # such a release raises the error itself
        return
    for group in filter(None, (runner_group(algo), runner_group(algo, evaluation=True))):
        manager = getattr(group, name_of("EnvRunnerGroup._worker_manager"))
        hook(manager, name_of("ActorManager._call_actors"), _call, Order.GUARD)
        hook(manager, name_of("ActorManager._fetch_result"), _fetch, Order.GUARD)


def _call(manager: Any, call: Any, /, func: Any, **options: object) -> object:
    def guarded(function: Any) -> Any:
        return functools.partial(_answer, function) if callable(function) else function

    return call(list(map(guarded, func)) if isinstance(func, list) else guarded(func), **options)


def _answer(function: Any, /, *args: object, **kwargs: object) -> object:
    """A runner exits on an error. If that is returned in this form, Ray raises it for the caller."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return RayTaskError("apply", traceback.format_exc(), portable(error))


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


def watch_threads(algo: Algorithm, find: Callable[[Algorithm], list[threading.Thread]]) -> None:
    """For threads that are fed through an `inqueue`. RLlib would wait for a dead one for ever."""
    hook(algo, "step", functools.partial(_step, [], find), Order.GUARD)


def _watch(thread: Any, errors: list[BaseException]) -> None:
    vars(thread)["_invoke_excepthook"] = lambda _: errors.append(sys.exc_info()[1])  # type: ignore[arg-type]
    if hasattr(thread, "inqueue"):
        hook(thread.inqueue, "put", functools.partial(_feed, errors), Order.GUARD)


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


def _step(errors: list[BaseException], find: Any, algo: Algorithm, step: Any) -> object:
    for thread in find(algo):  # some releases start them after the callbacks for a build
        _watch(thread, errors)
    try:
        return step()
    finally:
        if errors:  # in place of RLlib's word that the thread has died
            raise errors[0]
