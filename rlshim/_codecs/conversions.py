"""Turns a codec spec into the function that converts values by it, with NumPy alone."""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from rlshim._codecs.padding import padded
from rlshim._codecs.specs import CodecSpec, SpaceMismatch, as_array, bounds_of, leaves_of, width_of
from rlshim._types import Array, Space

Conversion = Callable[[Any], Any]


class Codec:
    """`convert` gives an observation to RLlib, or an action to the env. RLlib sees `space`."""

    def __init__(
        self, space: Space, spec: CodecSpec, make: Callable[[CodecSpec], Conversion]
    ) -> None:
        self.space, self.spec, self._make = space, spec, make
        self.convert, self.is_flat = make(spec), make is flattener

    def __reduce__(self) -> tuple[object, ...]:
        return Codec, (self.space, self.spec, self._make)


def copier(spec: CodecSpec) -> Conversion:
    """A fresh value of the same structure, in the space's dtypes, with choices counted from 0."""
    kind = spec["kind"]
    if kind in ("opaque", "repeated"):
        return copy.deepcopy
    if "parts" in spec:
        each = _for_each_part(spec, copier)
        # Ordered, or the old stack sorts the values and then pairs them with unsorted spaces.
        whole: Conversion = OrderedDict if kind == "dict" else _as_tuple
        return lambda value: whole(each(checked_parts(spec, value)))
    shape, dtype = tuple(spec["shape"]), np.dtype(spec["dtype"])
    if kind == "choices" and not shape:
        return functools.partial(_index_of, spec["start"][0], spec["choices"][0])
    if kind == "choices":
        start, sizes = (np.resize(spec[name], shape).astype(dtype) for name in ("start", "choices"))
        return lambda value: _in_range(as_array(value, shape, dtype) - start, start, sizes)

    def copy_array(value: Array) -> Array:
        if type(value) is np.ndarray and value.dtype == dtype and value.shape == shape:
            return value.copy()  # the usual case, in the hottest path
        return as_array(value, shape, dtype)

    return copy_array


def float_copier(spec: CodecSpec) -> Conversion:
    checked = copier(spec)
    return lambda value: checked(value).astype(np.float32)


def flattener(spec: CodecSpec) -> Conversion:
    """One float32 vector, in which the leaves lie end to end and choices are one-hot."""
    width = width_of(spec)
    if "parts" in spec:
        each = _for_each_part(spec, flattener)

        def join(value: object) -> Array:
            vectors = np.concatenate(list(each(checked_parts(spec, value)).values()))
            return vectors if len(vectors) == width else np.pad(vectors, (0, width - len(vectors)))

        return join
    checked = copier(spec)
    if "choices" not in spec:
        if len(spec["shape"]) == 1 and spec["dtype"] == "float32":
            return checked
        return lambda value: checked(value).astype(np.float32, copy=False).ravel()
    edges = (np.cumsum(spec["choices"]) - spec["choices"]).reshape(spec["shape"])

    def one_hot(value: object) -> Array:
        flat = np.zeros(width, np.float32)
        flat[edges + checked(value)] = 1
        return flat

    return one_hot


def decoder(spec: CodecSpec) -> Conversion:
    """From what a model emits, once unsquashed, to a value inside the env's own space."""
    kind = spec["kind"]
    if kind in ("opaque", "repeated"):
        return lambda value: value
    if "parts" in spec:
        each, keys = _for_each_part(spec, decoder), [key for key, _ in spec["parts"]]
        if kind == "by_position":
            return lambda value: each({key: value[i] for i, key in enumerate(keys)})
        whole: Conversion = dict if kind == "dict" else _as_tuple
        return lambda value: whole(each({key: value[key] for key in keys}))
    if "inner" in spec:
        return _reshaper(spec, decoder(spec["inner"]))
    shape, dtype = tuple(spec["shape"]), np.dtype(spec["dtype"])
    if kind == "choices" and not shape:
        first, count = spec["start"][0], spec["choices"][0]
        # Making a NumPy scalar is slow.
        scalar = functools.lru_cache(None)(lambda i: dtype.type(_index_of(0, count, i) + first))
        return lambda value: scalar(int(value))
    if kind == "choices":
        start, sizes = (np.resize(spec[name], shape) for name in ("start", "choices"))
        return lambda value: (_in_range(np.reshape(value, shape), start, sizes) + start).astype(
            dtype
        )
    low, high = bounds_of(spec, dtype)

    def bounded(value: Array) -> Array:
        array = np.asarray(value).reshape(shape)
        if array.dtype.kind == "f":
            if np.isnan(array).any():
                raise SpaceMismatch("numbers", "NaN")
            array = array if dtype.kind == "f" else np.rint(array)
        array = np.minimum(np.maximum(array, low), high)
        if kind == "shares":
            array = array + (array.sum(-1, keepdims=True) == 0)
            array = array / array.sum(-1, keepdims=True)
        return np.asarray(array, dtype)

    return bounded


def _reshaper(spec: CodecSpec, inner: Conversion) -> Conversion:
    if spec["kind"] == "enumerated":
        return lambda value: inner(np.array(np.unravel_index(int(value), spec["choices"])))
    if spec["kind"] == "joined":
        return lambda value: inner(
            _nested(spec["inner"], iter(np.split(np.asarray(value), spec["edges"])))
        )
    offset, scale = np.array(spec["offset"]), np.array(spec["scale"])
    return lambda value: inner((offset + np.ravel(value) * scale).reshape(spec["shape"]))


def _nested(spec: CodecSpec, pieces: Any) -> object:
    if "parts" not in spec:
        piece = next(pieces)
        return piece[0] if spec["kind"] == "choices" and not spec["shape"] else piece
    filled = {key: _nested(part, pieces) for key, part in spec["parts"]}
    return list(filled.values()) if spec["kind"] == "by_position" else filled


def checked_parts(spec: CodecSpec, value: Any) -> Mapping[Any, object]:
    """The parts of a nested value, by key or position and in the spec's order."""
    keys = [key for key, _ in spec["parts"]]
    if spec["kind"] == "repeated":
        if not hasattr(value, "__len__") or len(value) >= len(keys):
            raise SpaceMismatch(f"a list of at most {len(keys) - 1}", f"{value!r:.80}")
        return dict(enumerate([[len(value)], *value]))
    if spec["kind"] == "tuple":
        if not (isinstance(value, (tuple, list)) or np.ndim(value)) or len(value) != len(keys):
            raise SpaceMismatch(f"a tuple of {len(keys)}", f"{value!r:.80}")
        return dict(enumerate(value))
    if "pads" in spec:
        value = padded(spec, value)
    if not isinstance(value, Mapping):
        raise SpaceMismatch(f"a dict with the keys {keys}", f"{value!r:.80}")
    if spec.get("has_text_keys"):
        value = {str(key): part for key, part in value.items()}
    if value.keys() != set(keys):
        raise SpaceMismatch(f"the keys {keys}", f"the keys {list(value)}")
    return {key: value[key] for key in keys}


def _for_each_part(spec: CodecSpec, make: Callable[[CodecSpec], Conversion]) -> Conversion:
    conversions = {key: make(part) for key, part in spec["parts"]}

    def convert(parts: Mapping[object, object]) -> dict[object, object]:
        converted = {}
        for key, part in parts.items():
            try:
                converted[key] = conversions[key](part)
            except SpaceMismatch as mismatch:
                mismatch.path = f"[{key!r}]{mismatch.path}"
                raise
        return converted

    return convert


def _as_tuple(parts: dict[int, object]) -> tuple[object, ...]:
    return tuple(parts.values())


def _index_of(start: int, count: int, value: Any) -> int:
    number = int(value if isinstance(value, (int, np.integer)) else as_array(value, (), np.int64))
    if not start <= number < start + count:  # a negative index would pick another class unnoticed
        raise SpaceMismatch(f"an integer from {start} to {start + count - 1}", str(number))
    return number - start


def _in_range(indices: Array, start: Array, sizes: Array) -> Array:
    if (indices < 0).any() or (indices >= sizes).any():
        raise SpaceMismatch(f"integers from {start} to {start + sizes - 1}", str(indices + start))
    return indices


def as_emitted(spec: CodecSpec, action: Any) -> Any:
    """The other way than `decoder`: from the env's action to what a model would have emitted."""
    kind = spec["kind"]
    if kind in ("opaque", "repeated"):
        return action
    if "parts" in spec:
        parts = {key: as_emitted(part, action[key]) for key, part in spec["parts"]}
        return parts if kind == "dict" else _as_tuple(parts)
    if "inner" not in spec:
        value = np.reshape(action, spec["shape"])
        if kind == "choices":
            return (value - np.resize(spec["start"], spec["shape"]))[()]
        return np.ravel(value) if kind == "shares" else np.atleast_1d(value)
    inner = as_emitted(spec["inner"], action)
    if kind == "enumerated":
        return np.ravel_multi_index(tuple(np.int64(inner)), spec["choices"])  # type: ignore[arg-type]
    if kind == "joined":
        return np.concatenate([np.ravel(leaf) for leaf in leaves_of(inner)])
    return (np.ravel(inner) - np.array(spec["offset"])) / np.array(spec["scale"])
