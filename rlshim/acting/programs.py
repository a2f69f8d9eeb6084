"""Codecs as plain data, run with NumPy alone. `describing` writes them from the real ones.

A program is a dict with a "kind". Those that nest hold "parts", as pairs of a key and a program.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Dict

import numpy as np

from rlshim.helpers.misfit import Misfit, as_array
from rlshim.networks.layout import Leaf

Program = Dict[str, Any]
Step = Callable[[Any], Any]


def width_of(program: Program) -> int:
    if "parts" in program:
        return sum(width_of(part) for _, part in program["parts"])
    return int(np.sum(program["choices"]) if "choices" in program else np.prod(program["shape"]))


def leaves_in(program: Program, start: int = 0) -> Any:
    """Where each leaf lies in the flat observation, nested as the space is."""
    if "parts" not in program:
        choices, stop = tuple(program.get("choices", ())), start + width_of(program)
        return Leaf(start, stop, tuple(program["shape"]), choices, program.get("is_flags", False))
    parts = {}
    for key, part in program["parts"]:
        parts[key], start = leaves_in(part, start), start + width_of(part)
    return parts if program["kind"] == "dict" else tuple(parts.values())


def flattener(program: Program) -> Step:
    """From one of the env's observations to a float32 vector."""
    if "parts" in program:
        return _nested_flattener(program)
    shape, width = tuple(program["shape"]), width_of(program)
    if "choices" not in program:

        def flatten(value: Any) -> Any:
            if type(value) is not np.ndarray or value.shape != shape or value.dtype.char != "f":
                value = as_array(value, shape, np.float32)
            return value if len(shape) == 1 else value.ravel()

        return flatten
    choices, start = np.array(program["choices"]), np.ravel(program["start"])
    edges = np.cumsum(choices) - choices

    def one_hot(value: Any) -> Any:
        picks, flat = as_array(value, shape, np.int64).ravel() - start, np.zeros(width, np.float32)
        if (picks < 0).any() or (picks >= choices).any():
            raise Misfit(f"integers from {start} to {start + choices - 1}", str(picks + start))
        flat[edges + picks] = 1
        return flat

    return one_hot


def _nested_flattener(program: Program) -> Step:
    kind, parts = program["kind"], [(key, flattener(part)) for key, part in program["parts"]]
    widths = [width_of(part) for _, part in program["parts"]]

    def flatten(value: Any) -> Any:
        if kind == "dict" and isinstance(value, Mapping) and program.get("has_text_keys"):
            value = {str(key): part for key, part in value.items()}
        if kind == "repeated" and hasattr(value, "__len__") and len(value) < len(parts):
            value = [[len(value)], *value, *[None] * (len(parts) - len(value) - 1)]
        is_whole = isinstance(value, Mapping) == (kind == "dict") and hasattr(value, "__len__")
        if (
            not is_whole
            or len(value) != len(parts)
            or (kind == "dict" and value.keys() != dict(parts).keys())
        ):
            raise Misfit(f"the entries {[key for key, _ in parts]}", f"{value!r:.80}")
        pieces = []
        for (key, step), width in zip(parts, widths):
            try:
                is_padding = kind == "repeated" and value[key] is None
                pieces.append(np.zeros(width, np.float32) if is_padding else step(value[key]))
            except Misfit as misfit:
                misfit.path = f"[{key!r}]{misfit.path}"
                raise
        return np.concatenate(pieces)

    return flatten


def decoder(program: Program) -> Step:
    """From what the model emits, once unsquashed, to one of the env's actions."""
    kind = program["kind"]
    inner = decoder(program["inner"]) if "inner" in program else np.asarray
    if "parts" in program:
        parts = [(key, decoder(part)) for key, part in program["parts"]]
        if kind == "tuple":
            return lambda value: tuple(step(value[key]) for key, step in parts)
        by_position = kind == "by_position"
        return lambda value: {
            key: step(value[i if by_position else key]) for i, (key, step) in enumerate(parts)
        }
    if kind == "joined":
        return _splitter(program, inner)
    if kind == "enumerated":
        return lambda value: inner(np.array(np.unravel_index(int(value), program["choices"])))
    shape = tuple(program["shape"])
    if kind == "affine":
        offset, scale = np.array(program["offset"]), np.array(program["scale"])
        return lambda value: inner((offset + np.ravel(value) * scale).reshape(shape))
    dtype = np.dtype(program["dtype"])
    if kind == "choices" and not shape:
        return lambda value: dtype.type(value + program["start"][0])
    if kind == "choices":
        return lambda value: (np.ravel(value) + program["start"]).reshape(shape).astype(dtype)
    low, high = (np.array(program[side], float).reshape(shape) for side in ("low", "high"))

    def bounded(value: Any) -> Any:
        array = np.reshape(value, shape)
        if np.isnan(array).any():
            raise Misfit("numbers", "NaN")
        array = np.minimum(np.maximum(array if dtype.kind == "f" else np.rint(array), low), high)
        if kind == "shares":
            array = array + (array.sum(-1, keepdims=True) == 0)
            array = array / array.sum(-1, keepdims=True)
        return np.asarray(array, dtype)

    return bounded


def _splitter(program: Program, inner: Step) -> Step:
    def split(value: Any) -> Any:
        pieces = iter(np.split(np.asarray(value), program["edges"]))

        def fill(part: Program) -> Any:
            if "parts" not in part:
                piece = next(pieces)
                return piece[0] if part["kind"] == "choices" and not part["shape"] else piece
            filled = {key: fill(each) for key, each in part["parts"]}
            return list(filled.values()) if part["kind"] == "by_position" else filled

        return inner(fill(program["inner"]))

    return split
