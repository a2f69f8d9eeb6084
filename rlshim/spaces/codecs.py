"""Reversible translations between the values of an env and those that RLlib sees.

The codecs here keep a space's structure. They copy, cast, and count from zero.
"""

from __future__ import annotations

import copy
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim.helpers.misfit import Misfit, as_array
from rlshim.spaces.convert import Box, Discrete, MultiDiscrete, Tuple, dict_of
from rlshim.spaces.library import kind_of


class Codec:
    """`encode` gives a fresh value of `space`; `decode` gives one of the env's own space.

    This base serves spaces that rlshim knows nothing of, and envs that declare none.
    """

    def __init__(self, space: Any) -> None:
        self.space = space

    def encode(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def decode(self, value: Any) -> Any:
        return value


class ArrayCodec(Codec):
    """Box and MultiBinary. Decoding brings whatever a model emits inside the bounds."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self._shape, self._dtype = tuple(space.shape), np.dtype(space.dtype)
        self._low, self._high = getattr(space, "low", 0), getattr(space, "high", 1)

    def encode(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype == self._dtype and value.shape == self._shape:
            return value.copy()  # the usual case, in the hottest path
        return as_array(value, self._shape, self._dtype)

    def decode(self, value: Any) -> Any:
        array = np.asarray(value).reshape(self._shape)
        if array.dtype.kind == "f":
            if np.isnan(array).any():
                raise Misfit("numbers", "NaN")
            if self._dtype.kind != "f":
                array = np.rint(array)
        return np.asarray(np.minimum(np.maximum(array, self._low), self._high), self._dtype)


class ScalarActionCodec(ArrayCodec):
    """RLlib's action distributions need an axis."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.space = Box(np.reshape(space.low, 1), np.reshape(space.high, 1), dtype=space.dtype)

    def encode(self, value: Any) -> Any:
        return super().encode(value).reshape(1)


class DiscreteCodec(Codec):
    """RLlib counts from zero whatever `start` says."""

    def __init__(self, space: Any) -> None:
        self._start, self._n = int(getattr(space, "start", 0)), int(space.n)
        self._type = np.dtype(space.dtype).type
        self._decoded: dict[int, Any] = {}  # making a NumPy scalar is slow
        super().__init__(Discrete(self._n) if self._start else space)

    def encode(self, value: Any) -> Any:
        if not isinstance(value, (int, np.integer)):
            value = as_array(value, (), np.int64)
        return self._checked(int(value) - self._start)

    def decode(self, value: Any) -> Any:
        index = int(value)
        if index not in self._decoded:
            self._decoded[index] = self._type(self._checked(index) + self._start)
        return self._decoded[index]

    def _checked(self, index: int) -> int:
        if not 0 <= index < self._n:  # a negative index would pick another class unnoticed
            last = self._start + self._n - 1
            raise Misfit(f"an integer from {self._start} to {last}", str(index + self._start))
        return index


class MultiDiscreteCodec(Codec):
    def __init__(self, space: Any) -> None:
        self._start = getattr(space, "start", 0)
        self._nvec, self._dtype = np.asarray(space.nvec), space.dtype
        super().__init__(MultiDiscrete(self._nvec, self._dtype) if np.any(self._start) else space)

    def encode(self, value: Any) -> Any:
        return self._checked(as_array(value, self._nvec.shape, self._dtype) - self._start)

    def decode(self, value: Any) -> Any:
        indices = self._checked(np.asarray(value).reshape(self._nvec.shape))
        return (indices + self._start).astype(self._dtype)

    def _checked(self, indices: Any) -> Any:
        if (indices < 0).any() or (indices >= self._nvec).any():
            expected = f"integers from {self._start} to {self._start + self._nvec - 1}"
            raise Misfit(expected, str(indices + self._start))
        return indices


class NestedCodec(Codec):
    """A Dict, whose `parts` are keyed as it is, or a Tuple, whose parts are keyed by position."""

    def __init__(self, parts: dict[Any, Codec], *, is_tuple: bool) -> None:
        self.parts, self.is_tuple = parts, is_tuple
        spaces = {key: part.space for key, part in parts.items()}
        super().__init__(Tuple(list(spaces.values())) if is_tuple else dict_of(spaces))

    def encode(self, value: Any) -> Any:
        self.check_layout(value)
        encoded = self._each("encode", value)
        # Ordered, or the old stack sorts the values and then pairs them with unsorted spaces.
        return tuple(encoded.values()) if self.is_tuple else OrderedDict(encoded)

    def decode(self, value: Any) -> Any:
        decoded = self._each("decode", value)
        return tuple(decoded.values()) if self.is_tuple else decoded

    def check_layout(self, value: Any) -> None:
        if self.is_tuple:
            sized = isinstance(value, (tuple, list)) or np.ndim(value) > 0
            if not sized or len(value) != len(self.parts):
                raise Misfit(f"a tuple of {len(self.parts)}", f"{value!r:.80}")
        elif not isinstance(value, Mapping):
            raise Misfit(f"a dict with the keys {list(self.parts)}", f"{value!r:.80}")
        elif value.keys() != self.parts.keys():
            raise Misfit(f"the keys {list(self.parts)}", f"the keys {list(value)}")

    def _each(self, method: str, value: Any) -> dict[Any, Any]:
        results = {}
        for key, part in self.parts.items():
            try:
                results[key] = getattr(part, method)(value[key])
            except Misfit as misfit:
                misfit.path = f"[{key!r}]{misfit.path}"
                raise
        return results


_LEAVES: dict[str | None, type[Codec]] = {
    "Box": ArrayCodec,
    "MultiBinary": ArrayCodec,
    "Discrete": DiscreteCodec,
    "MultiDiscrete": MultiDiscreteCodec,
}


def children_of(space: Any) -> dict[Any, Any] | None:
    """The parts of a Dict by key, or of a Tuple by position; None for a leaf."""
    kind = kind_of(space)
    if kind == "Tuple":
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if kind == "Dict" else None


def plain_codec(space: Any, *, action: bool = False) -> Codec:
    children, kind = children_of(space), kind_of(space)
    if children is not None:
        parts = {key: plain_codec(child, action=action) for key, child in children.items()}
        return NestedCodec(parts, is_tuple=kind == "Tuple")
    if action and kind == "Box" and space.shape == ():
        return ScalarActionCodec(space)
    return _LEAVES.get(kind, Codec)(space)
