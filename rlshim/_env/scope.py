"""Marks the time in which rlshim's config serves an env, so that nothing looks for a runner by frames."""

from __future__ import annotations

import threading


class _Scope(threading.local):
    """It may be entered again from inside, and is open on one thread alone."""

    _depth = 0

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *error: object) -> None:
        self._depth -= 1

    @property
    def is_open(self) -> bool:
        return self._depth > 0


UNDER_CONFIG = _Scope()
