"""Actions of any structure as the Discrete, MultiDiscrete and Box that RLlib's models emit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rlshim._codecs.conversions import Codec, decoder
from rlshim._codecs.gym_spaces import Box, Discrete, MultiDiscrete, in_rllibs_order
from rlshim._codecs.observations import nested_space, no_encoding, zero_based
from rlshim._codecs.specs import (
    CodecSpec,
    KeyPath,
    as_json,
    children_of,
    kind_of,
    leaf_spaces,
    spec_of,
)
from rlshim._storing import stored
from rlshim._types import Array, Space
from rlshim.errors import SpaceError

_MOST_CHOICES = 256  # for one entry of an integer Box; a wider range is drawn as a real number
_MOST_COMBINATIONS = 4096
_FLOAT32_INTEGERS = 2**24


@stored
class ActionLimits(NamedTuple):
    """What an algorithm's default model can emit."""

    name: str
    discrete: bool = True
    multi_discrete: bool = True
    box: bool = True
    nested: bool = True
    scales: bool = False  # its real numbers are meant to run from -1 to 1
    rescales: bool = False  # it draws them inside the space's bounds, and RLlib scales that again


def action_codec(space: Space, limits: ActionLimits) -> Codec:
    """A codec whose space the model can emit, and that changes no more than it must."""
    emitted, spec = _leaf_by_leaf(space, limits, ())
    leaves = [leaf for _, leaf in leaf_spaces(emitted)]
    kinds = set(map(kind_of, leaves))
    if "parts" in spec and not limits.nested:
        if "Box" in kinds and len(kinds) > 1:
            raise _beyond(limits, space, "mixes choices with real numbers")
        emitted, spec = _joined(leaves, spec)
    if kind_of(emitted) == "MultiDiscrete" and not limits.multi_discrete and limits.discrete:
        if np.prod(emitted.nvec, dtype=float) > _MOST_COMBINATIONS:
            raise _beyond(limits, space, f"has more than {_MOST_COMBINATIONS} combinations")
        spec = {"kind": "enumerated", "choices": as_json(emitted.nvec), "inner": spec}
        emitted = Discrete(int(np.prod(emitted.nvec)))
    if "Box" in kinds and not limits.box:
        raise _beyond(limits, space, "holds real numbers")
    if kinds - {"Box"} and not limits.discrete:
        raise _beyond(limits, space, "holds choices")
    if limits.scales:
        emitted, spec = _scaled(emitted, spec, limits)
    return Codec(in_rllibs_order(emitted), spec, decoder)


def _leaf_by_leaf(space: Space, limits: ActionLimits, path: KeyPath) -> tuple[Space, CodecSpec]:
    kind, children = kind_of(space), children_of(space)
    if children:
        parts = {key: _leaf_by_leaf(child, limits, (*path, key)) for key, child in children.items()}
        # RLlib sorts the keys of a Dict, and stores them as text.
        has_other_keys = kind == "Dict" and not all(isinstance(key, str) for key in parts)
        return _nested("by_position" if has_other_keys else str(kind).lower(), parts)
    if kind == "Simplex":  # as weights from 0 to 1, which are scaled to sum to one
        weights = Box(0.0, 1.0, (int(np.prod(space.shape)),), np.float32)
        return weights, {**spec_of(space), "kind": "shares"}
    if kind == "MultiBinary":
        return _vector(space, np.full(space.shape, 2))
    if kind == "MultiDiscrete" and len(space.shape) != 1:
        return _vector(space, space.nvec)
    if kind == "Box" and np.dtype(space.dtype).kind != "f":
        low, high = np.ravel(space.low).astype(float), np.ravel(space.high).astype(float)
        if limits.discrete and (high - low < _MOST_CHOICES).all():
            return _vector(space, (high - low + 1).astype(int), np.ravel(space.low).astype(int))
        if max(np.abs(low).max(), np.abs(high).max()) > _FLOAT32_INTEGERS:
            why = f"whose integers past {_FLOAT32_INTEGERS} no model can emit exactly"
            raise no_encoding("action", path, space, why)
        return _vector(space)
    if kind == "Box" and (len(space.shape) > 1 or np.dtype(space.dtype).itemsize < 4):
        return _vector(space)
    if kind in ("Box", "Discrete", "MultiDiscrete"):
        return zero_based(space, action=True), spec_of(space)
    raise no_encoding("action", path, space, "which no model can emit faithfully")


def _nested(kind: str, parts: dict[object, tuple[Space, CodecSpec]]) -> tuple[Space, CodecSpec]:
    emitted = nested_space(kind.title(), {key: part[0] for key, part in parts.items()})
    return emitted, {"kind": kind, "parts": [[key, part[1]] for key, part in parts.items()]}


def _vector(space: Space, sizes: Array = None, offset: Array = 0) -> tuple[Space, CodecSpec]:
    """A leaf as one vector, less an offset: of choices if `sizes` is given, else of reals."""
    spec = _affine(space.shape, offset, 1, spec_of(space))
    if sizes is not None:
        return MultiDiscrete(np.ravel(sizes)), spec
    dtype = space.dtype if np.dtype(space.dtype) == np.float64 else np.float32
    return Box(*(np.ravel(x).astype(dtype) for x in (space.low, space.high)), dtype=dtype), spec


def _affine(shape: tuple[int, ...], offset: Array, scale: Array, inner: CodecSpec) -> CodecSpec:
    change = {"shape": list(map(int, shape)), "offset": as_json(offset), "scale": as_json(scale)}
    return {"kind": "affine", **change, "inner": inner}


def _joined(leaves: list[Space], nested: CodecSpec) -> tuple[Space, CodecSpec]:
    """Leaves of one kind, all choices or all reals, end to end in one vector."""
    edges = np.cumsum([int(np.prod(leaf.shape)) for leaf in leaves])[:-1]
    spec = {"kind": "joined", "edges": edges.tolist(), "inner": nested}
    if kind_of(leaves[0]) == "Box":
        low, high = (np.hstack([getattr(x, side) for x in leaves]) for side in ("low", "high"))
        return Box(low, high, dtype=low.dtype), spec
    sizes = [leaf.n if kind_of(leaf) == "Discrete" else leaf.nvec for leaf in leaves]
    return MultiDiscrete(np.hstack(sizes)), spec


def _scaled(emitted: Space, spec: CodecSpec, limits: ActionLimits) -> tuple[Space, CodecSpec]:
    """RLlib scales no entry of a Box that has an infinite bound, so that is done here.

    An entry with one bound is moved to that bound, if it would otherwise start beyond it.
    """
    children = children_of(emitted)
    if children is not None:
        pairs = zip(children.values(), spec["parts"])
        return _nested(
            spec["kind"], {key: _scaled(child, part, limits) for child, (key, part) in pairs}
        )
    if kind_of(emitted) != "Box" or (emitted.is_bounded() and not limits.rescales):
        return emitted, spec
    low, high = (np.asarray(bound, float) for bound in (emitted.low, emitted.high))
    bounded = (np.abs(low) < np.inf) & (np.abs(high) < np.inf) & (low < high)
    first, last = np.where(bounded, low, -1), np.where(bounded, high, 1)
    middle, reach = np.where(bounded, (first + last) / 2, np.clip(0, low, high)), (last - first) / 2
    scaled = Box(
        *(((x - middle) / reach).astype(emitted.dtype) for x in (low, high)), dtype=emitted.dtype
    )
    return (
        (emitted, spec)
        if scaled == emitted
        else (scaled, _affine(emitted.shape, middle, reach, spec))
    )


def unsquashed(action: Any, spaces: Any, *, inverse: bool = False) -> Any:
    """What `normalize_actions` does, to one action or a batch. `spaces` are nested like it."""
    if isinstance(spaces, dict):
        return {key: unsquashed(action[key], x, inverse=inverse) for key, x in spaces.items()}
    if isinstance(spaces, tuple):
        return tuple(unsquashed(*pair, inverse=inverse) for pair in zip(action, spaces))
    if kind_of(spaces) != "Box" or spaces.dtype.kind != "f" or not spaces.is_bounded():
        return action
    span = spaces.high - spaces.low
    if inverse:
        return (action - spaces.low) * 2.0 / np.where(span > 0, span, 1) - 1.0
    return spaces.low + (action + 1.0) * span / 2.0  # the codec clips


def _beyond(limits: ActionLimits, space: Space, why: str) -> SpaceError:
    return SpaceError(
        f"The action space {space!r:.200} {why}, which {limits.name} cannot emit. "
        "Use PPO on the old API stack or a recent Ray, or simplify the space."
    )
