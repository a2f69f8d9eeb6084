"""The Dict of fixed size that stands for a Sequence, Graph, Text or OneOf space."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim._codecs.gym_spaces import Box, MultiBinary, MultiDiscrete, Tuple, dict_of, with_pads_of
from rlshim._codecs.observations import nested_space, no_encoding
from rlshim._codecs.specs import VARYING, KeyPath, children_of, kind_of, leaf_spaces
from rlshim._types import Json, Space
from rlshim.errors import SpaceError


def padded_space(space: Space, max_sizes: Any, path: KeyPath = ()) -> Space:
    """`max_sizes` is one size for all, or sizes by the name of an entry."""
    if not any(kind_of(leaf) in VARYING for _, leaf in leaf_spaces(space)):
        return space
    kind, children = kind_of(space), children_of(space)
    if children is not None:
        parts = {key: padded_space(x, max_sizes, (*path, key)) for key, x in children.items()}
        return nested_space(kind, parts)
    pads: Json = {"type": kind}
    if kind == "Graph":
        parts = _graph_parts(space, _size_for(space, max_sizes, path), path)
    elif kind == "OneOf":
        options = [padded_space(option, max_sizes, path) for option in space.spaces]
        parts = {"items": Tuple(list(map(_with_zero, options))), "mask": MultiBinary(len(options))}
    elif kind == "Text":
        pads["characters"] = "".join(sorted(space.character_set))  # a set has no fixed order
        items = MultiDiscrete([len(pads["characters"])] * space.max_length)
        parts = {"items": items, "mask": MultiBinary(space.max_length)}
    else:
        pads["is_stacked"] = bool(getattr(space, "stack", False))
        size = int(np.ravel(_size_for(space, max_sizes, path))[0])
        item = padded_space(space.feature_space, max_sizes, path)
        parts = {"items": _stacked(item, size, path), "mask": MultiBinary(size)}
    whole = dict_of(dict(sorted(parts.items())))
    whole.pads = pads
    return whole


def _size_for(space: Space, max_sizes: Any, path: KeyPath) -> Any:
    """The entry of its own key, or else of the nearest key above it."""
    by_key = max_sizes if isinstance(max_sizes, Mapping) else {None: max_sizes}
    size: Any = next((by_key[key] for key in (*reversed(path), None) if key in by_key), None)
    sizes = np.ravel(size)
    if sizes.dtype.kind not in "iu" or sizes.size not in (1, 2) or sizes.min() < 1:
        where = "".join(f"[{key!r}]" for key in path)
        wanted = "(nodes, edges)" if kind_of(space) == "Graph" else "N"
        example = f"{{{path[-1]!r}: {wanted}}}" if path else wanted
        raise SpaceError(
            f"The observation space{where} is {space!r:.200}, whose size varies, and its maximum "
            f"is {size!r}. State one with environment(max_sizes={example})."
        )
    return size


def _graph_parts(space: Space, size: Any, path: KeyPath) -> dict[str, Space]:
    """With one number, each node may have an edge to each."""
    nodes, edges = map(int, size) if np.size(size) == 2 else (int(size), int(size) ** 2)
    parts = {"nodes": _stacked(space.node_space, nodes, path), "node_mask": MultiBinary(nodes)}
    if space.edge_space is not None:
        parts["edges"] = _stacked(space.edge_space, edges, path)
    if space.edge_space is not None or np.size(size) == 2:
        parts.update(edge_links=MultiDiscrete([[nodes] * 2] * edges), edge_mask=MultiBinary(edges))
    return parts


def _stacked(space: Space, size: int, path: KeyPath) -> Space:
    """With a first axis of this size on each leaf."""
    kind, children = kind_of(space), children_of(space)
    if children is not None:
        parts = {key: _stacked(child, size, path) for key, child in children.items()}
        return with_pads_of(space, nested_space(kind, parts))

    def tiled(values: Any) -> Any:
        return np.broadcast_to(values, (size, *space.shape)).copy()

    if kind == "Box":
        return _with_zero(Box(tiled(space.low), tiled(space.high), dtype=space.dtype))
    if kind == "MultiBinary":
        return MultiBinary([size, *space.shape])
    if kind not in ("Discrete", "MultiDiscrete"):
        raise no_encoding("observation", path, space, "which has no fixed size")
    choices = tiled(space.n if kind == "Discrete" else space.nvec)
    return MultiDiscrete(choices, start=tiled(getattr(space, "start", 0)))


def _with_zero(space: Space) -> Space:
    """Zeros fill the places that are not used, so its bounds must hold them."""
    children = children_of(space)
    if children is not None:
        parts = {key: _with_zero(child) for key, child in children.items()}
        return with_pads_of(space, nested_space(kind_of(space), parts))
    if kind_of(space) != "Box":
        return space
    return Box(np.minimum(space.low, 0), np.maximum(space.high, 0), dtype=space.dtype)
