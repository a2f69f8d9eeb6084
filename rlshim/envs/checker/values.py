"""Compares an observation with its space, leaf by leaf."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from rlshim.helpers.misfit import Misfit
from rlshim.spaces.codecs import Codec, NestedCodec
from rlshim.spaces.library import kind_of

_MOST_KEPT = 1024


class Leaf(NamedTuple):
    path: str
    given: Any
    value: Any  # as RLlib would get it
    fault: tuple[str, str, str] | None  # kind, expected, found


def leaves(codec: Codec, value: Any, path: str = "observation") -> Iterator[Leaf]:
    try:
        if isinstance(codec, NestedCodec):
            codec.check_layout(value)
            for key, part in codec.parts.items():
                yield from leaves(part, value[key], f"{path}[{key!r}]")
        else:
            encoded = codec.encode(value)
            yield Leaf(path, value, encoded, _fault(codec, encoded))
    except Misfit as misfit:
        yield Leaf(path, value, None, ("wrong observation", misfit.expected, misfit.found))


def _fault(codec: Codec, value: Any) -> tuple[str, str, str] | None:
    space, kind = codec.space, kind_of(codec.space)
    if kind in ("Box", "MultiBinary"):
        low = np.broadcast_to(getattr(space, "low", 0), value.shape)
        high = np.broadcast_to(getattr(space, "high", 1), value.shape)
        if not np.isfinite(value).all():
            index = _first(~np.isfinite(value))
            return "not finite", "finite numbers", f"{value[index]} at {list(index)}"
        if (value < low).any() or (value > high).any():
            index = _first((value < low) | (value > high))
            found = f"{value[index]} at {list(index)}"
            return "out of range", f"a value from {low[index]} to {high[index]}", found
    elif type(codec) is Codec and space is not None and not space.contains(value):
        return "wrong observation", f"a value of {space}", f"{value!r:.80}"
    return None


def _first(where: Any) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))


def digest_of(value: Any) -> Any:
    """What is kept of a value to compare it with a replay. A large array is summed in stretches."""
    if not isinstance(value, np.ndarray) or value.size <= _MOST_KEPT:
        return value
    flat = value.ravel()
    return np.add.reduceat(flat.astype(float), np.arange(0, flat.size, -(-flat.size // _MOST_KEPT)))


def difference(first: Any, second: Any) -> str | None:
    """Both values, in words, unless they differ in their last bits at most."""
    arrays = [np.asarray(value if _is_numeric(value) else repr(value)) for value in (first, second)]
    if arrays[0].shape == arrays[1].shape and all(array.dtype.kind in "biuf" for array in arrays):
        near = np.isclose(arrays[0] * 1.0, arrays[1] * 1.0, rtol=1e-6, atol=1e-9, equal_nan=True)
        near = near if "f" in (array.dtype.kind for array in arrays) else arrays[0] == arrays[1]
        if near.all():
            return None
        index = _first(~near)
        return f"{arrays[0][index]} and then {arrays[1][index]}" + f" at {list(index)}" * bool(
            index
        )
    return None if repr(first) == repr(second) else f"{first!r:.80} and then {second!r:.80}"


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (int, float, np.ndarray, np.generic))
