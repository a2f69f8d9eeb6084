"""Actions of any structure as the Discrete, MultiDiscrete and Box that RLlib's models emit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rlshim.errors import SpaceError
from rlshim.helpers.misfit import Misfit, as_array
from rlshim.spaces.codecs import Codec, NestedCodec, children_of, plain_codec
from rlshim.spaces.convert import Box, Discrete, MultiDiscrete, Tuple
from rlshim.spaces.flat_observations import assemble, at, leaf_codecs, no_encoding
from rlshim.spaces.library import kind_of

_MOST_CHOICES = 256  # for one entry of an integer Box; a wider range is drawn as a real number
_MOST_COMBINATIONS = 4096
_FLOAT32_INTEGERS = 2**24


class Head(NamedTuple):
    """What an algorithm's default model can emit."""

    name: str
    discrete: bool = True
    multi_discrete: bool = True
    box: bool = True
    nested: bool = True
    scales: bool = False  # its real numbers are meant to run from -1 to 1


class Vector(Codec):
    """A leaf as one vector, less an offset: of choices if `sizes` is given, else of reals."""

    def __init__(self, space: Any, sizes: Any = None, offset: Any = 0) -> None:
        self._plain, self._offset, self._shape = plain_codec(space), offset, tuple(space.shape)
        if sizes is None:
            dtype = space.dtype if np.dtype(space.dtype) == np.float64 else np.float32
            low, high = (np.ravel(bound).astype(dtype) for bound in (space.low, space.high))
            super().__init__(Box(low, high, dtype=dtype))
        else:
            super().__init__(MultiDiscrete(np.ravel(sizes)))

    def encode(self, value: Any) -> Any:
        return (np.ravel(self._plain.encode(value)) - self._offset).astype(self.space.dtype)

    def decode(self, value: Any) -> Any:
        return self._plain.decode((np.asarray(value) + self._offset).reshape(self._shape))


class Shares(Codec):
    """A Simplex as weights from 0 to 1, which are scaled to sum to one."""

    def __init__(self, space: Any) -> None:
        self._shape, self._dtype = tuple(space.shape), space.dtype
        super().__init__(Box(0.0, 1.0, (int(np.prod(self._shape)),), np.float32))

    def encode(self, value: Any) -> Any:
        return as_array(value, self._shape, np.float32).ravel()

    def decode(self, value: Any) -> Any:
        weights = np.clip(np.asarray(value, float).reshape(self._shape), 0, 1)
        if np.isnan(weights).any():
            raise Misfit("numbers", "NaN")
        weights += weights.sum(-1, keepdims=True) == 0
        return (weights / weights.sum(-1, keepdims=True)).astype(self._dtype)


class PartlyBounded(Codec):
    """RLlib scales no entry of a Box that has an infinite bound, so that is done here.

    An entry with one bound is moved to that bound, if it would otherwise start beyond it.
    """

    def __init__(self, inner: Codec) -> None:
        self._inner = inner
        low, high = (np.asarray(bound, float) for bound in (inner.space.low, inner.space.high))
        bounded = (np.abs(low) < np.inf) & (np.abs(high) < np.inf) & (low < high)
        first, last = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._middle = np.where(bounded, (first + last) / 2, np.clip(0, low, high))
        self._reach = (last - first) / 2
        dtype = inner.space.dtype
        super().__init__(Box(*(self._scaled(x).astype(dtype) for x in (low, high)), dtype=dtype))

    def _scaled(self, value: Any) -> Any:
        return (value - self._middle) / self._reach

    def encode(self, value: Any) -> Any:
        return self._scaled(self._inner.encode(value)).astype(self.space.dtype)

    def decode(self, value: Any) -> Any:
        return self._inner.decode(self._middle + np.reshape(value, self.space.shape) * self._reach)


def _with_scaling(codec: Codec) -> Codec:
    if isinstance(codec, NestedCodec):
        parts = {key: _with_scaling(part) for key, part in codec.parts.items()}
        is_by_position = isinstance(codec, ByPosition)
        return ByPosition(parts) if is_by_position else NestedCodec(parts, is_tuple=codec.is_tuple)
    if kind_of(codec.space) != "Box" or codec.space.is_bounded():
        return codec
    scaled = PartlyBounded(codec)
    return codec if scaled.space == codec.space else scaled


class ByPosition(NestedCodec):
    """A Dict as a Tuple, because RLlib sorts the keys of a Dict and stores them as text."""

    def __init__(self, parts: dict[Any, Codec]) -> None:
        self.parts, self.is_tuple = parts, False
        self.space = Tuple([part.space for part in parts.values()])

    def encode(self, value: Any) -> Any:
        return tuple(super().encode(value).values())

    def decode(self, value: Any) -> Any:
        return super().decode(dict(zip(self.parts, value)))


class Joined(Codec):
    """Nested leaves of one kind, all choices or all reals, end to end in one vector."""

    def __init__(self, nested: Codec) -> None:
        self._nested, self._leaves = nested, list(leaf_codecs(nested))
        spaces = [leaf.space for _, leaf in self._leaves]
        self._edges = np.cumsum([int(np.prod(space.shape)) for space in spaces])[:-1]
        if kind_of(spaces[0]) == "Box":
            low, high = (np.hstack([getattr(s, side) for s in spaces]) for side in ("low", "high"))
            super().__init__(Box(low, high, dtype=low.dtype))
        else:
            sizes = [s.n if kind_of(s) == "Discrete" else s.nvec for s in spaces]
            super().__init__(MultiDiscrete(np.hstack(sizes)))

    def encode(self, value: Any) -> Any:
        parts = [leaf.encode(at(value, path)) for path, leaf in self._leaves]
        return np.hstack(parts).astype(self.space.dtype)

    def decode(self, value: Any) -> Any:
        pieces = zip(self._leaves, np.split(np.asarray(value), self._edges))
        decoded = (leaf.decode(piece.reshape(leaf.space.shape)) for (_, leaf), piece in pieces)
        return assemble(self._nested, decoded)


class Enumerated(Codec):
    """Each combination of a MultiDiscrete as one choice."""

    def __init__(self, inner: Codec) -> None:
        self._inner, self._sizes = inner, tuple(int(size) for size in inner.space.nvec)
        super().__init__(Discrete(int(np.prod(self._sizes))))

    def encode(self, value: Any) -> Any:
        return int(np.ravel_multi_index(tuple(self._inner.encode(value)), self._sizes))

    def decode(self, value: Any) -> Any:
        return self._inner.decode(np.array(np.unravel_index(int(value), self._sizes)))


def action_codec(space: Any, head: Head) -> Codec:
    """A codec whose space the head can emit, and that changes no more than it must."""
    codec = _rebuild(space, head, ())
    kinds = {kind_of(leaf.space) for _, leaf in leaf_codecs(codec)}
    if isinstance(codec, NestedCodec) and not head.nested:
        if "Box" in kinds and len(kinds) > 1:
            raise _beyond(head, space, "mixes choices with real numbers")
        codec = Joined(codec)
    if kind_of(codec.space) == "MultiDiscrete" and not head.multi_discrete and head.discrete:
        if np.prod(codec.space.nvec, dtype=float) > _MOST_COMBINATIONS:
            raise _beyond(head, space, f"has more than {_MOST_COMBINATIONS} combinations")
        codec = Enumerated(codec)
    if "Box" in kinds and not head.box:
        raise _beyond(head, space, "holds real numbers")
    if kinds - {"Box"} and not head.discrete:
        raise _beyond(head, space, "holds choices")
    return _with_scaling(codec) if head.scales else codec


def _rebuild(space: Any, head: Head, path: tuple[Any, ...]) -> Codec:
    kind, children = kind_of(space), children_of(space)
    if children:
        parts = {key: _rebuild(child, head, (*path, key)) for key, child in children.items()}
        if kind == "Dict" and not all(isinstance(key, str) for key in parts):
            return ByPosition(parts)
        return NestedCodec(parts, is_tuple=kind == "Tuple")
    if kind == "Simplex":
        return Shares(space)
    if kind == "MultiBinary":
        return Vector(space, np.full(space.shape, 2))
    if kind == "MultiDiscrete" and len(space.shape) != 1:
        return Vector(space, space.nvec)
    if kind == "Box" and np.dtype(space.dtype).kind != "f":
        low, high = np.ravel(space.low).astype(float), np.ravel(space.high).astype(float)
        if head.discrete and (high - low < _MOST_CHOICES).all():
            return Vector(space, (high - low + 1).astype(int), np.ravel(space.low).astype(int))
        if max(np.abs(low).max(), np.abs(high).max()) > _FLOAT32_INTEGERS:
            why = f"whose integers past {_FLOAT32_INTEGERS} no model can emit exactly"
            raise no_encoding("action", path, space, why)
        return Vector(space)
    if kind == "Box" and (len(space.shape) > 1 or np.dtype(space.dtype).itemsize < 4):
        return Vector(space)
    if kind in ("Box", "Discrete", "MultiDiscrete"):
        return plain_codec(space, action=True)
    raise no_encoding("action", path, space, "which no model can emit faithfully")


def _beyond(head: Head, space: Any, why: str) -> SpaceError:
    return SpaceError(
        f"The action space {space!r:.200} {why}, which {head.name} cannot emit. "
        "Use PPO on the old API stack or a recent Ray, or simplify the space."
    )
