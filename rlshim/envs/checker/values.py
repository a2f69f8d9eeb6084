"""Compares an observation with its space, leaf by leaf."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np

from rlshim.spaces.codecs import Codec, Misfit, NestedCodec
from rlshim.spaces.library import kind_of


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
