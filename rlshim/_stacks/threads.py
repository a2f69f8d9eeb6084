"""Ends the threads in which APPO and IMPALA learn. Most wait in a loop that looks at no flag."""

from __future__ import annotations

import ctypes
import queue
import sys
import threading
import time

_PATIENCE_S = 5


def end_threads(threads: list[threading.Thread]) -> None:
    for thread in filter(threading.Thread.is_alive, threads):
        vars(thread).update(stopped=True, _invoke_excepthook=lambda thread: None)
        _make_exit(thread)
    queues = [x for thread in threads for x in vars(thread).values() if isinstance(x, queue.Queue)]
    deadline = time.monotonic() + _PATIENCE_S
    for thread in threads:
        while thread.is_alive() and time.monotonic() < deadline:
            for each in queues:  # a thread sees the exception once it wakes
                with each.mutex:
                    each.not_empty.notify_all()
                    each.not_full.notify_all()
            thread.join(0.01)


def _make_exit(thread: threading.Thread) -> None:
    send = ctypes.pythonapi.PyThreadState_SetAsyncExc
    send(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    if sys.version_info[:2] == (3, 11):
        # Under a debugger, profiler or coverage, Python 3.11 enters no function until some thread
        # has taken such an exception. So this thread takes one, with no Python call in between.
        try:
            send(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(InterruptedError))
        except InterruptedError:
            return
