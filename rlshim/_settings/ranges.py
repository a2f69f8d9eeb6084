"""Finds the numbers that a setting cannot mean."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, Iterator

from rlshim._releases.settings import RANGES


def complaint_about(path: str, value: Any) -> str | None:
    if isinstance(value, float) and math.isnan(value):
        return f"{path} is NaN. Give a number."
    if path not in RANGES:
        return None
    least, most = RANGES[path]
    for number in _numbers_in(value):
        is_count = least == 1
        is_odd = isinstance(number, bool) or (is_count and number != math.inf and number % 1)
        if is_odd or not least <= number <= most:
            kind = "a whole number" if is_count else "a number"
            span = f"from {least} on" if most == math.inf else f"from {least} to {most}"
            hint = f" Did you mean {number / 100:g}?" if most == 1 < number <= 100 else ""
            return f"{path} has the value {number!r}, and needs {kind} {span}.{hint}"
    return None


def _numbers_in(value: Any) -> Iterator[float]:
    """Of a schedule, only the values count. A search space is checked as each trial is built."""
    if isinstance(value, Real):
        yield value  # type: ignore[misc]
    elif isinstance(value, (list, tuple)):
        for part in value:
            yield from _numbers_in(part[1:] if isinstance(part, (list, tuple)) else part)
