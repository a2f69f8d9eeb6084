"""Observations of varying size, as a dict of fixed size with a mask. NumPy alone.

The spec of such a Dict has an entry "pads", which names the space that it stands for.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Sequence

import numpy as np

from rlshim._codecs.specs import CodecSpec, SpaceMismatch
from rlshim._types import Array


def padded(spec: CodecSpec, value: Any) -> Mapping[str, Any]:
    """What is already padded stays as it is."""
    parts, kind = dict(spec["parts"]), spec["pads"]["type"]
    if isinstance(value, Mapping) and value.keys() == parts.keys():
        return value
    try:
        if kind == "Graph":
            return _graph(parts, *value)
        if kind == "OneOf":
            return _one_of(parts, *value)
        if kind == "Text":
            items: Any = [spec["pads"]["characters"].index(character) for character in value]
        else:
            items = _unstacked(value) if spec["pads"]["is_stacked"] else list(value)
        mask = _mask(parts["mask"], len(items), "characters" if kind == "Text" else "items")
        return {"items": _stacked(parts["items"], items), "mask": mask}
    except (TypeError, ValueError, KeyError, IndexError):
        raise SpaceMismatch(f"a value of its {kind} space", f"{value!r:.80}") from None


def _graph(parts: dict[str, CodecSpec], nodes: Array, edges: Array, links: Array) -> dict[str, Any]:
    found = {"node_mask": _mask(parts["node_mask"], len(nodes), "nodes")}
    found["nodes"] = _stacked(parts["nodes"], nodes)
    links = () if links is None else links
    if len(links) or "edge_mask" in parts:
        found["edge_mask"] = _mask(parts["edge_mask"], len(links), "edges")
        found["edge_links"] = _stacked(parts["edge_links"], links)
    if "edges" in parts:
        found["edges"] = _stacked(parts["edges"], () if edges is None else edges)
    return found


def _one_of(parts: dict[str, CodecSpec], index: int, value: object) -> dict[str, Any]:
    items = {position: _blank(part) for position, part in parts["items"]["parts"]}
    mask = np.int8(np.arange(len(items)) == int(index))
    if not mask.any():
        raise IndexError
    return {"items": tuple({**items, int(index): value}.values()), "mask": mask}


def _mask(spec: CodecSpec, count: int, what: str) -> Array:
    (most,) = spec["shape"]
    if count > most:
        raise SpaceMismatch(f"at most {most} {what}, as `max_sizes` or its space says", str(count))
    return np.int8(np.arange(most) < count)


def _blank(spec: CodecSpec) -> Any:
    """Zeros, or the first value of each choice."""
    if "parts" in spec:
        parts = {key: _blank(part) for key, part in spec["parts"]}
        return parts if spec["kind"] == "dict" else tuple(parts.values())
    return np.resize(spec.get("start", 0), spec["shape"]).astype(spec["dtype"])


def _stacked(spec: CodecSpec, items: Sequence[Any]) -> Any:
    """`spec` is that of all places together, and `items` fill the first of them."""
    if "parts" in spec:
        if "pads" in spec:  # the items vary in size themselves
            items = [padded(_of_one(spec), item) for item in items]
        parts = {key: _stacked(part, [item[key] for item in items]) for key, part in spec["parts"]}
        return parts if spec["kind"] == "dict" else tuple(parts.values())
    blank = _blank(spec)
    if not len(items):
        return blank
    given = np.asarray(items)
    if given.shape[1:] != blank.shape[1:]:
        raise SpaceMismatch(f"items of shape {blank.shape[1:]}", f"shape {given.shape[1:]}")
    return np.concatenate([given, blank[len(given) :]])


def _of_one(spec: CodecSpec) -> CodecSpec:
    """Without the first axis, as far as padding reads a spec."""
    if "parts" in spec:
        return {**spec, "parts": [[key, _of_one(part)] for key, part in spec["parts"]]}
    return {**spec, "shape": spec["shape"][1:]}


def _unstacked(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [dict(zip(value, row)) for row in zip(*map(_unstacked, value.values()))]
    return list(zip(*map(_unstacked, value))) if isinstance(value, tuple) else list(value)
