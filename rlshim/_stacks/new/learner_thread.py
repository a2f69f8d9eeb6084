"""APPO and IMPALA learn in a thread, which dies if the modules change in the middle of an update."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, TypeVar

from rlshim._types import Learner

_LONGEST_UPDATE_S = 3
_Result = TypeVar("_Result")


def wait_outside_steps(thread: Any) -> None:
    """Inside a step it waits by spinning, which starves the sampling, and never sees `stopped`."""
    step, queue = thread.step, thread._in_queue

    def step_if_fed() -> None:
        entries = list(getattr(queue, "_buffer", queue))
        if any((each[0] if isinstance(each, list) else each) is not None for each in entries):
            step()
        else:
            time.sleep(0.001)

    thread.step = step_if_fed


def lock_updates(thread: Any, learner: Learner) -> None:
    # Where RLlib has a lock, the thread holds it while it reads the weights.
    lock = getattr(learner, "_model_io_lock", None) or threading.RLock()
    thread._update_method = _LockedUpdate(thread._update_method, lock)


def between_updates(function: Callable[[Learner], _Result], learner: Learner) -> _Result:
    thread = getattr(learner, "_learner_thread", None)
    if thread is None:
        return function(learner)
    if not isinstance(thread._update_method, _LockedUpdate):  # its config has no mixin
        lock_updates(thread, learner)
        # One without the lock may be running.
        thread._update_method.has_begun.wait(_LONGEST_UPDATE_S)
    with thread._update_method.lock:
        return function(learner)


class _LockedUpdate:
    def __init__(self, update: Callable[..., object], lock: threading.RLock) -> None:
        self.update, self.lock, self.has_begun = update, lock, threading.Event()

    def __call__(self, /, *arguments: object, **named: object) -> object:
        self.has_begun.set()
        with self.lock:
            return self.update(*arguments, **named)
