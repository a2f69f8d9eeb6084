"""Values that do not fit their space."""

from __future__ import annotations

from typing import Any

import numpy as np


class Misfit(Exception):
    """A value that its space cannot hold. `path` grows as the error leaves nested spaces."""

    def __init__(self, expected: str, found: str) -> None:
        super().__init__(expected, found)
        self.expected, self.found, self.path = expected, found, ""


def as_array(value: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """A copy of `value` with this shape and dtype, unless that would change its meaning."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise Misfit(f"numbers of shape {shape}", f"{value!r:.80}") from None
    if given.shape != shape:
        if given.size != 1 or np.prod(shape) != 1:
            raise Misfit(f"shape {shape}", f"shape {given.shape}")
        given = given.reshape(shape)
    array = given.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise Misfit(f"values that {array.dtype} can hold", f"{given[array != given][0]}")
    return array
