"""gym or gymnasium, whichever the installed Ray uses, with what it lacks of gymnasium's spelling."""

from __future__ import annotations

import importlib
import inspect
from abc import ABCMeta
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Iterator

import numpy as np

from rlshim._releases.profile import installed_profile
from rlshim._types import Array, Space

gym: Any = importlib.import_module(installed_profile().space_library)


class _StandsForBase(ABCMeta):
    """`isinstance(space, spaces.Discrete)` stays true for the library's own instances."""

    def __instancecheck__(cls, instance: object) -> bool:
        if cls.__module__ == "rlshim.spaces":
            return isinstance(instance, cls.__bases__[0])
        return super().__instancecheck__(instance)


def _seed(space: Space, seed: int | None) -> None:
    if seed is not None:
        space.seed(seed)


class Box(gym.spaces.Box, metaclass=_StandsForBase):
    __module__ = "rlshim.spaces"  # so that pickles hold the public name

    def __init__(
        self,
        low: Array,
        high: Array,
        shape: Any = None,
        dtype: object = np.float32,
        seed: Any = None,
    ) -> None:
        if shape is None:
            shape = np.broadcast(low, high).shape or (1,)
        super().__init__(np.full(shape, low), np.full(shape, high), dtype=dtype)
        _seed(self, seed)


class Discrete(gym.spaces.Discrete, metaclass=_StandsForBase):
    __module__ = "rlshim.spaces"  # so that pickles hold the public name

    def __init__(self, n: int, seed: int | None = None, start: int = 0) -> None:
        super().__init__(int(n))
        self.start = int(start)
        _seed(self, seed)

    def sample(self, mask: Array = None) -> int:
        allowed = np.arange(self.n) if mask is None else np.flatnonzero(mask)
        return self.start + (int(self.np_random.choice(allowed)) if len(allowed) else 0)

    def contains(self, x: Any) -> bool:
        value = np.asarray(x)
        whole = value.shape == () and value.dtype.kind in "iub"
        return whole and self.start <= int(value) < self.start + self.n

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, Discrete):
            return False
        return bool(self.n == other.n and self.start == getattr(other, "start", 0))

    def __repr__(self) -> str:
        return f"Discrete({self.n}, start={self.start})" if self.start else f"Discrete({self.n})"


class MultiDiscrete(gym.spaces.MultiDiscrete, metaclass=_StandsForBase):
    __module__ = "rlshim.spaces"  # so that pickles hold the public name

    def __init__(
        self, nvec: Array, dtype: Any = np.int64, seed: int | None = None, start: object = None
    ) -> None:
        super().__init__(nvec)
        self.dtype = np.dtype(dtype)
        self.start = np.full(self.shape, 0 if start is None else start, dtype)
        _seed(self, seed)

    def sample(self, *mask: Array, **options: Any) -> Any:
        return super().sample(*mask, **options) + self.start

    def contains(self, x: Any) -> bool:
        return np.shape(x) == self.shape and bool(super().contains(np.asarray(x) - self.start))

    def __eq__(self, other: Any) -> bool:
        return (
            isinstance(other, MultiDiscrete)
            and np.array_equal(self.nvec, other.nvec)
            and bool(np.all(self.start == getattr(other, "start", 0)))
        )

    def __repr__(self) -> str:
        start = f", start={self.start}" if self.start.any() else ""
        return f"MultiDiscrete({self.nvec}{start})"


class Dict(gym.spaces.Dict, metaclass=_StandsForBase):
    __module__ = "rlshim.spaces"  # so that pickles hold the public name

    def __init__(self, spaces: Any = None, seed: int | None = None, **named: object) -> None:
        parts = OrderedDict(spaces or (), **named)
        if isinstance(spaces, Mapping) and not isinstance(spaces, OrderedDict):
            try:
                parts = OrderedDict((key, parts[key]) for key in sorted(parts))
            except TypeError:  # like gymnasium, leave unorderable keys as they came
                pass
        super().__init__(parts)
        _seed(self, seed)

    def __len__(self) -> int:
        return len(self.spaces)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.spaces)

    def __setitem__(self, key: Any, space: Space) -> None:
        self.spaces[key] = space

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Dict) and dict(self.spaces) == dict(other.spaces)

    def keys(self) -> Any:
        return self.spaces.keys()

    def values(self) -> Any:
        return self.spaces.values()

    def items(self) -> Any:
        return self.spaces.items()

    def get(self, key: Any, default: object = None) -> Any:
        return self.spaces.get(key, default)


def best_class(name: str) -> Any:
    """The library's own class where it has gymnasium's spelling, else the backport."""
    own = getattr(gym.spaces, name)
    if name == "MultiDiscrete":  # early gymnasium lacks `start` too
        return own if "start" in inspect.signature(own.__init__).parameters else MultiDiscrete
    backports = {"Box": Box, "Dict": Dict, "Discrete": Discrete}
    return backports.get(name, own) if gym.__name__ == "gym" else own
