"""Ends the threads in which APPO and IMPALA learn. Most wait in a loop that looks at no flag."""

from __future__ import annotations

import ctypes
import queue
import threading
import time

_PATIENCE_S = 5


def end_threads(threads: list[threading.Thread]) -> None:
    for thread in filter(threading.Thread.is_alive, threads):
        vars(thread).update(stopped=True, _invoke_excepthook=lambda thread: None)
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
    queues = [x for thread in threads for x in vars(thread).values() if isinstance(x, queue.Queue)]
    deadline = time.monotonic() + _PATIENCE_S
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            for each in queues:  # a thread sees the exception once it wakes
                with each.mutex:
                    each.not_empty.notify_all()
                    each.not_full.notify_all()
            thread.join(0.01)
