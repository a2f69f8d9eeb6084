"""APPO and IMPALA learn in a thread, which dies if the modules change in the middle of an update."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from typing import Any, Callable, TypeVar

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


def between_updates(function: Callable[[Any], _Result], learner: Any) -> _Result:
    thread = getattr(learner, "_learner_thread", None)
    if thread is None:
        return function(learner)
    if not isinstance(thread._update_method, _LockedUpdate):
        # Where RLlib has a lock, the thread holds it while it reads the weights.
        lock = getattr(learner, "_model_io_lock", None) or threading.RLock()
        with lock:
            unlocked = thread._update_method
            thread._update_method = _LockedUpdate(unlocked, lock)
            while _is_running(thread, unlocked):
                time.sleep(0.001)
    with thread._update_method.lock:
        return function(learner)


class _LockedUpdate:
    def __init__(self, update: Callable[..., Any], lock: Any) -> None:
        self.update, self.lock = update, lock

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        with self.lock:
            return self.update(*arguments, **named)


def _is_running(thread: Any, function: Callable[..., Any]) -> bool:
    top = sys._current_frames().get(thread.ident)
    if top is None:
        return False
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(top))
