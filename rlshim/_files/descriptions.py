"""Spaces, filters and activations as JSON data, from live objects and from inert records alike."""

from __future__ import annotations

import base64
import io
import math
import zlib
from typing import Any

import numpy as np

from rlshim._codecs.specs import kind_of
from rlshim._files import unpickling
from rlshim._filters.statistics import running_stat
from rlshim._types import Array, Filter, Json, Space

_SERIALIZED_KINDS = {
    **{name.lower(): name for name in ("Box", "Discrete", "Dict", "Tuple", "Simplex")},
    **{"multi-discrete": "MultiDiscrete", "multi-binary": "MultiBinary"},
}


def attributes(value: Any) -> dict[Any, Any]:
    return unpickling.fields(value) or getattr(value, "__dict__", {})


def numbers(value: Any) -> Array:
    """An array from itself, from a record, or from the text that RLlib serializes it as."""
    if isinstance(value, str):
        raw = zlib.decompressobj().decompress(base64.b64decode(value), unpickling.MAX_BYTES)
        return np.load(io.BytesIO(raw), allow_pickle=False)
    if isinstance(value, (list, tuple)):
        return np.array([numbers(part) for part in value])
    return (
        unpickling.array_of(value)
        if isinstance(value, unpickling.PickleRecord)
        else np.asarray(value)
    )


def describe_space(space: Space, *, sort_keys: bool = False) -> Space:
    parts = attributes(space)
    if parts.get("original_space") is not None:  # the old stack's flat Box keeps what it stands for
        return describe_space(parts["original_space"])
    if isinstance(parts.get("space"), dict):
        return describe_space(parts["space"])
    kind = unpickling.kind(space) or kind_of(space) or _SERIALIZED_KINDS.get(parts.get("space"))  # type: ignore[arg-type]
    if kind == "Box":
        bounds = {side: _compact(numbers(parts[side])) for side in ("low", "high")}
        return {"type": kind, "shape": list(np.shape(numbers(parts["low"]))), **bounds}
    if kind in ("Discrete", "MultiDiscrete"):
        sizes = numbers(parts["n" if kind == "Discrete" else "nvec"])
        return {
            "type": kind,
            "n": sizes.tolist(),
            "start": _compact(numbers(parts.get("start", 0))),
        }
    if kind == "MultiBinary":
        return {"type": kind, "n": np.ravel(numbers(parts["n"])).tolist()}
    if kind == "Tuple":
        return {
            "type": kind,
            "parts": [describe_space(p, sort_keys=sort_keys) for p in parts["spaces"]],
        }
    if kind == "Dict":
        spaces = unpickling.fields(parts["spaces"])
        keys = sorted(spaces) if sort_keys else spaces
        named = [[_key_name(key), describe_space(spaces[key], sort_keys=sort_keys)] for key in keys]
        return {"type": kind, "parts": named}
    return {"type": kind}


def _key_name(key: Any) -> str:
    return unpickling.kind(key) or getattr(key, "__name__", None) or str(key)


def _compact(bound: Array) -> object:
    """One number if all are equal. At float32's precision, with infinities as text for JSON."""
    with np.errstate(over="ignore"):
        values = [
            x if math.isfinite(x) else str(x) for x in np.ravel(bound).astype(np.float32).tolist()
        ]
    return values[0] if len(set(values)) == 1 else values


def describe_filter(holder: Filter) -> Json:
    """Return nothing for one that is nested, or the user's own. Only RLlib can restore those."""
    try:
        options, (stat, names) = attributes(holder), running_stat(holder, attributes)
    except ValueError:
        return {}
    count, mean, squares = (numbers(attributes(stat)[name]) for name in names)
    clip = options.get("clip", options.get("clip_by_value"))
    return {
        **{"count": int(count), "mean": mean.tolist(), "squares": squares.tolist()},
        "clip": float(clip) if clip and math.isfinite(clip) else None,
        "demean": bool(options.get("demean", options.get("de_mean_to_zero"))),
        "destd": bool(options.get("destd", options.get("de_std_to_one"))),
    }
