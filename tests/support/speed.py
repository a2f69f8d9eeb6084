"""What makes many tiny builds quick."""

import contextlib
import inspect
import sys
from unittest import mock


@contextlib.contextmanager
def quick_stack_inspection():
    """Each RLlib connector calls inspect.stack(), which reads the source of all calling frames."""

    def stack(context=1):
        frame, frames = sys._getframe(1), []
        while frame:
            code = frame.f_code
            frames.append(
                inspect.FrameInfo(frame, code.co_filename, frame.f_lineno, code.co_name, None, None)
            )
            frame = frame.f_back
        return frames

    with mock.patch.object(inspect, "stack", stack):
        yield
