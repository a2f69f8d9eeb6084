"""The call stacks in which an env's caller may be found, those of other threads among them."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from types import FrameType
from typing import ContextManager, Generator, Iterator


class _CollectorPause:
    """Keeps the garbage collector off while any thread is inside.

    Python 3.11 may collect in the middle of reading a frame. The frame's own thread can then run
    on and free it, which ends in a segmentation fault or a deadlock.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._inside = 0
        self._was_on = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._was_on = gc.isenabled()
                gc.disable()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._was_on and not self._inside:
                gc.enable()


_COLLECTOR_PAUSE = _CollectorPause()


def call_stacks(frame: FrameType) -> ContextManager[Iterator[FrameType]]:
    """This thread's; on a helper thread also the others, since one of them waits for it.

    Their frames are safe to read only inside the `with` block.
    """
    return contextlib.closing(_innermost_frames(frame))


def _innermost_frames(frame: FrameType) -> Generator[FrameType, None, None]:
    yield frame
    if threading.current_thread() is not threading.main_thread():
        mine = threading.get_ident()
        with _COLLECTOR_PAUSE:
            yield from (top for thread, top in sys._current_frames().items() if thread != mine)
