"""APPO and IMPALA learn in a thread, which dies if the modules change in the middle of an update."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, TypeVar

from rlshim._hooks import Order, hook
from rlshim._releases.members import has
from rlshim._types import Learner

_LONGEST_UPDATE_S = 3
_LOCK = "rlshim_update_lock"
_Result = TypeVar("_Result")


def wait_outside_steps(thread: Any) -> None:
    """Inside a step it waits by spinning, which starves the sampling, and never sees `stopped`."""
    hook(thread, "step", _step_if_fed, Order.CORRECTION)


def _step_if_fed(thread: Any, step: Callable[[], None]) -> None:
    queue = thread._in_queue
    entries = list(getattr(queue, "_buffer", queue))  # APPO's is a CircularBuffer
    batches = (entry[0] if isinstance(entry, list) else entry for entry in entries)
    if any(batch is not None for batch in batches):
        step()
    else:
        time.sleep(0.001)


class _UpdateLock:
    def __init__(self, lock: Any) -> None:
        self.lock, self.has_begun = lock, threading.Event()
        self.error: Exception | None = None

    def update(self, thread: Any, update: Any, /, *arguments: object, **named: object) -> object:
        """The thread outlives an error, since RLlib would wait for a dead one for ever."""
        self.has_begun.set()
        try:
            with self.lock:
                return {} if self.error else update(*arguments, **named)
        except Exception as error:
            self.error = error
            return {}


def raise_error_of_thread(learner: Learner) -> None:
    thread = thread_of(learner)
    own = thread and vars(thread).get(_LOCK)
    if own and own.error:
        error, own.error = own.error, None
        raise error


def lock_updates(thread: Any, learner: Learner) -> None:
    # Where RLlib has a lock, the thread holds it while it reads the weights.
    lock = learner._model_io_lock if has("IMPALALearner._model_io_lock") else threading.RLock()
    vars(thread)[_LOCK] = own = _UpdateLock(lock)
    hook(thread, "_update_method", own.update, Order.GUARD)


def thread_of(learner: Learner) -> Any:
    """Return None for an algorithm that learns without one."""
    return vars(learner).get("_learner_thread")


def between_updates(function: Callable[[Learner], _Result], learner: Learner) -> _Result:
    thread = thread_of(learner)
    if thread is None:
        return function(learner)
    if _LOCK not in vars(thread):  # its config has no mixin
        lock_updates(thread, learner)
        vars(thread)[_LOCK].has_begun.wait(_LONGEST_UPDATE_S)  # one without the lock may be running
    with vars(thread)[_LOCK].lock:
        return function(learner)
