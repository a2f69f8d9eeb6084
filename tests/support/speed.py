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

    def for_connectors(context=1):
        is_connector = sys._getframe(1).f_globals["__name__"].startswith("ray.rllib.connectors")
        return (stack if is_connector else real)(context)[1:]

    real = inspect.stack
    with mock.patch.object(inspect, "stack", for_connectors):
        yield
