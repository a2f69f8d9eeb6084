"""Observations of any structure as one float32 vector."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np

from rlshim.errors import SpaceError
from rlshim.helpers.misfit import Misfit
from rlshim.networks.layout import Leaf
from rlshim.spaces.codecs import Codec, NestedCodec, children_of, plain_codec
from rlshim.spaces.convert import Box
from rlshim.spaces.library import kind_of


def leaf_codecs(
    codec: Codec, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Codec]]:
    if isinstance(codec, NestedCodec):
        for key, part in codec.parts.items():
            yield from leaf_codecs(part, (*path, key))
    else:
        yield path, codec


def at(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        value = None if value is None else value[key]
    return value


def assemble(codec: Codec, leaves: Iterator[Any]) -> Any:
    """The nested value whose leaves, in the order of `leaf_codecs`, are these."""
    if not isinstance(codec, NestedCodec):
        return next(leaves)
    parts = {key: assemble(part, leaves) for key, part in codec.parts.items()}
    return tuple(parts.values()) if codec.is_tuple else parts


def no_encoding(role: str, path: tuple[Any, ...], space: Any, why: str) -> SpaceError:
    where = "".join(f"[{key!r}]" for key in path)
    return SpaceError(
        f"The {role} space{where} is {space!r:.200}, {why}. Describe it with Box, Discrete, "
        "MultiDiscrete, MultiBinary, Dict and Tuple: pad it to a fixed size and add a mask."
        + _how_to_drop(role, path, space)
    )


def _how_to_drop(role: str, path: tuple[Any, ...], space: Any) -> str:
    if role != "observation" or not path or not isinstance(path[0], str):
        return ""
    minigrids = " or minigrid.wrappers.ImgObsWrapper(env)" * (
        type(space).__name__ == "MissionSpace"
    )
    return f" To drop {path[0]!r}, use gymnasium.wrappers.FilterObservation(env, the_other_keys){minigrids}."


class _Padded(NestedCodec):
    """RLlib's Repeated as a Tuple: the length, and then `max_len` items, of which some are None."""

    def __init__(self, space: Any) -> None:
        length, item = Box(0, space.max_len, (1,), np.float32), _padded_codec(space.child_space)
        super().__init__(
            dict(enumerate([plain_codec(length), *[item] * space.max_len])), is_tuple=True
        )

    def encode(self, value: Any) -> Any:
        most = len(self.parts) - 1
        if not hasattr(value, "__len__") or len(value) > most:
            raise Misfit(f"a list of at most {most}", f"{value!r:.80}")
        return ([len(value)], *map(self.parts[1].encode, value), *[None] * (most - len(value)))


def _padded_codec(space: Any) -> Codec:
    children, kind = children_of(space), kind_of(space)
    if children is None:
        return _Padded(space) if kind == "Repeated" else plain_codec(space)
    parts = {key: _padded_codec(child) for key, child in children.items()}
    return NestedCodec(parts, is_tuple=kind == "Tuple")


class FlatCodec(Codec):
    """Leaves lie end to end in the space's own order; choices are one-hot."""

    def __init__(self, space: Any) -> None:
        self.plain = _padded_codec(space)
        self._leaves: list[tuple[tuple[Any, ...], Any, slice, Any]] = []
        lows, highs, end = [], [], 0
        for path, leaf in leaf_codecs(self.plain):
            part, kind = leaf.space, kind_of(leaf.space)
            if kind in ("Discrete", "MultiDiscrete"):
                sizes = np.ravel(part.n if kind == "Discrete" else part.nvec).astype(int)
                size, edges = int(sizes.sum()), end + np.cumsum([0, *sizes])
            elif kind in ("Box", "MultiBinary", "Simplex"):
                size, edges = int(np.prod(part.shape)), None
            else:
                raise no_encoding("observation", path, part, "which has no fixed size")
            self._leaves.append((path, part, slice(end, end + size), edges))
            lows.append(np.broadcast_to(np.ravel(getattr(part, "low", 0)), size))
            highs.append(np.broadcast_to(np.ravel(getattr(part, "high", 1)), size))
            end += size
        if not end:
            raise no_encoding("observation", (), space, "which holds nothing")
        with np.errstate(over="ignore"):
            low, high = (np.concatenate(bound).astype(np.float32) for bound in (lows, highs))
        super().__init__(Box(low, high, dtype=np.float32))
        self.size = end

    def encode(self, value: Any) -> Any:
        value, flat = self.plain.encode(value), np.zeros(self.size, np.float32)
        for path, _, place, edges in self._leaves:
            leaf = at(value, path)
            if leaf is None:  # padding
                continue
            if edges is None:
                flat[place] = np.ravel(leaf)
            else:
                flat[edges[:-1] + np.ravel(leaf)] = 1
        return flat

    def decode(self, value: Any) -> Any:
        return self.plain.decode(self.restructure(np.asarray(value), np.stack))

    def leaves(self, flags_key: Any = None) -> Any:
        """Where each leaf lies, nested as the space is. Those under `flags_key` hold 0 and 1 alone."""
        return assemble(
            self.plain,
            (
                Leaf(
                    place.start,
                    place.stop,
                    tuple(part.shape),
                    () if edges is None else tuple(np.diff(edges).tolist()),
                    kind_of(part) == "MultiBinary"
                    or (flags_key is not None and path[:1] == (flags_key,)),
                )
                for path, part, place, edges in self._leaves
            ),
        )

    def restructure(self, batch: Any, stack: Any) -> Any:
        """The structure back from arrays or tensors with any leading axes. `stack` is theirs."""
        leaves = []
        for _, part, place, edges in self._leaves:
            if edges is None:
                leaf = batch[..., place]
            else:
                leaf = stack([batch[..., a:b].argmax(-1) for a, b in zip(edges, edges[1:])], -1)
            leaves.append(leaf.reshape((*batch.shape[:-1], *part.shape)))
        return assemble(self.plain, iter(leaves))


class FloatCodec(Codec):
    """A Box of another dtype as float32, in the same shape."""

    def __init__(self, space: Any) -> None:
        self.plain = plain_codec(space)
        super().__init__(Box(np.float32(space.low), np.float32(space.high), dtype=np.float32))

    def encode(self, value: Any) -> Any:
        return self.plain.encode(value).astype(np.float32)

    def decode(self, value: Any) -> Any:
        return self.plain.decode(value)
