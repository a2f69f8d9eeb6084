"""The codecs that keep a space's structure, and those that make a vector of an observation."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from rlshim._codecs.conversions import Codec, copier, decoder, flattener, float_copier
from rlshim._codecs.gym_spaces import Box, Discrete, MultiDiscrete, Tuple, dict_of, in_rllibs_order
from rlshim._codecs.masks import flat_mask
from rlshim._codecs.specs import (
    OPAQUE,
    KeyPath,
    Layout,
    bounds_of,
    children_of,
    kind_of,
    leaf_spaces,
    leaf_specs,
    leaves_in,
    leaves_of,
    spec_of,
    width_of,
)
from rlshim._types import Array, Space
from rlshim.errors import SpaceError


def plain_codec(space: Space, *, action: bool = False) -> Codec:
    if action:
        return Codec(in_rllibs_order(zero_based(space, action=True)), spec_of(space), decoder)
    return Codec(zero_based(space), spec_of(space), copier)


def zero_based(space: Space, *, action: bool = False) -> Space:
    """RLlib counts from zero whatever `start` says, and its action distributions need an axis."""
    kind, children = kind_of(space), children_of(space)
    if children is not None:
        return nested_space(kind, {k: zero_based(x, action=action) for k, x in children.items()})
    if kind == "Box" and action and space.shape == ():
        return Box(np.reshape(space.low, 1), np.reshape(space.high, 1), dtype=space.dtype)
    if kind in ("Discrete", "MultiDiscrete") and np.any(getattr(space, "start", 0)):
        return (
            Discrete(int(space.n)) if kind == "Discrete" else MultiDiscrete(space.nvec, space.dtype)
        )
    return space


def nested_space(kind: str | None, parts: Mapping[object, Space]) -> Space:
    return dict_of(parts) if kind == "Dict" else Tuple(list(parts.values()))


def float_codec(box: Space) -> Codec:
    floats = Box(np.float32(box.low), np.float32(box.high), dtype=np.float32)
    return Codec(floats, spec_of(box), float_copier)


def flat_codec(space: Space, flags_key: str | None = None) -> Codec:
    spec = spec_of(space, flags_key)
    for path, leaf in leaf_spaces(space):
        if OPAQUE in leaf_specs(spec_of(leaf)):
            raise no_encoding("observation", path, leaf, "which has no fixed size")
    if not width_of(spec):
        raise no_encoding("observation", (), space, "which holds nothing")
    bounds = (
        bounds_of({"low": 0, "high": 1, **leaf, "shape": width_of(leaf)}, np.float32)
        for leaf in leaf_specs(spec)
    )
    return Codec(Box(*map(np.concatenate, zip(*bounds)), dtype=np.float32), spec, flattener)


class PackedCodec(Codec):
    """An observation with room for all that its `Layout` puts behind it.

    `core` is the codec of the model's own input, and serves as it is if nothing is appended.
    `convert` leaves an appended mask at all that is allowed, and the rest at zero.
    """

    def __init__(self, core: Codec, flat: Codec, layout: Layout) -> None:
        self.core, self.flat, self.layout = core, flat, layout
        self.space = core.space
        self.spec = core.spec
        self.convert = core.convert
        self.is_flat = False
        rest = np.array(
            [0] * (layout.previous.stop - layout.core) + [1] * layout.appended_mask, np.float32
        )
        if rest.size:
            low = np.hstack([flat.space.low, np.where(rest, 0, -np.inf)])
            high = np.hstack([flat.space.high, np.where(rest, 1, np.inf)])
            self.space = Box(np.float32(low), np.float32(high), dtype=np.float32)
            self.convert = lambda value: np.concatenate([flat.convert(value), rest])

    def __reduce__(self) -> tuple[object, ...]:
        return PackedCodec, (self.core, self.flat, self.layout)

    @functools.cached_property
    def flags(self) -> Array:
        """The positions that hold 0 or 1 alone, and that a model may have to tell apart."""
        places = [range(self.layout.mask.start, self.layout.mask.stop)]
        places += [
            range(x.start, x.stop)
            for x in leaves_of(leaves_in(self.spec))
            if x.choices or x.is_flags
        ]
        return np.array([position for place in places for position in place], int)

    def add_mask(self, encoded: Array, observation: object, info: object) -> Array:
        """Returns it, or None if there is none. Then all actions are allowed."""
        layout = self.layout
        holder = info if layout.mask_is_in_info else observation
        given = holder.get(layout.mask_key) if isinstance(holder, Mapping) else None
        mask = None if given is None else flat_mask(given, layout)
        if layout.appended_mask and mask is not None:
            encoded[layout.mask] = mask > 0
        return mask


def no_encoding(role: str, path: KeyPath, space: Space, why: str) -> SpaceError:
    where = "".join(f"[{key!r}]" for key in path)
    return SpaceError(
        f"The {role} space{where} is {space!r:.200}, {why}. Describe it with Box, Discrete, "
        "MultiDiscrete, MultiBinary, Dict and Tuple: pad it to a fixed size and add a mask."
        + _how_to_drop(role, path, space)
    )


def _how_to_drop(role: str, path: KeyPath, space: Space) -> str:
    if role != "observation" or not path or not isinstance(path[0], str):
        return ""
    wrappers = "gymnasium.wrappers.FilterObservation(env, the_other_keys)"
    if type(space).__name__ == "MissionSpace":
        wrappers += " or minigrid.wrappers.ImgObsWrapper(env)"
    return f" To drop {path[0]!r}, use {wrappers}."
