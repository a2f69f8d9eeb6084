"""A space as plain data, and where things lie in its flat form.

This codec spec is what training runs, and what weights files hold. It is a dict with a "kind".
Those that nest hold "parts", as pairs of a key and a spec.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Dict, Iterator, NamedTuple, Optional, Tuple

import numpy as np

from rlshim._storing import stored
from rlshim._types import Array, Space

CodecSpec = Dict[str, Any]
KeyPath = Tuple[Any, ...]
# One leaf of an action: its path, its numbers of outputs, its place in a mask that is given end to
# end (None if it is no choice), and its first values.
MaskPart = Tuple[KeyPath, Tuple[int, ...], Optional[int], Tuple[int, ...]]
# A leaf of an action that a model emits: its path, its numbers of choices, its size, and the low and
# high bounds to which RLlib has scaled it, if it has.
ActionPart = Tuple[KeyPath, Tuple[int, ...], int, Tuple[Tuple[float, ...], ...]]
ROLES = ("observation", "action")
OPAQUE = {"kind": "opaque"}  # a space that rlshim knows nothing of, or none
VARYING = ("Graph", "OneOf", "Sequence", "Text")  # in size
_SHORT_VECTOR = 32  # up to this length, Python sums one sooner than NumPy does
_LIBRARIES = ("gym.spaces", "gymnasium.spaces", "ray.rllib.utils.spaces", "rlshim.spaces")
_MOST_BOUNDS = 256  # equal ones beyond that are stored once


def kind_of(space: object) -> str | None:
    """The name of the gym, gymnasium or RLlib class that a space is, or None for a non-space."""
    for base in type(space).__mro__:
        if base.__module__.startswith(_LIBRARIES):
            return base.__name__
    return None


def parts_of(space: Space) -> Mapping[Any, Space] | None:
    """The entries of a Dict space or of a plain dict of spaces; None for anything else."""
    if kind_of(space) == "Dict":
        return space.spaces
    return space if isinstance(space, Mapping) and kind_of(space) is None else None


def children_of(space: Space) -> dict[Any, Space] | None:
    """The parts of a Dict by key, or of a Tuple by position; None for a leaf."""
    kind = kind_of(space)
    if kind == "Tuple":
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if kind == "Dict" else None


def leaf_spaces(space: Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space]]:
    children = children_of(space)
    if children is None:
        yield path, space
    for key, child in (children or {}).items():
        yield from leaf_spaces(child, (*path, key))


def spec_of(
    space: Space, flags_key: str | None = None, *, is_emitted: bool = False, is_flags: bool = False
) -> CodecSpec:
    """The entry under `flags_key` holds 0 and 1 alone. A model emits a Dict in sorted order."""
    kind, children = kind_of(space), children_of(space)
    if children is not None:
        parts = []
        for key in sorted(children) if is_emitted else children:
            holds_flags = is_flags or (flags_key is not None and key == flags_key)
            parts.append([key, spec_of(children[key], is_emitted=is_emitted, is_flags=holds_flags)])
        pads = {"pads": space.pads} if hasattr(space, "pads") else {}
        return {"kind": str(kind).lower(), "parts": parts, **pads}
    if kind == "Repeated":  # its length, and then `max_len` items
        length = {
            "kind": "array",
            "shape": [1],
            "dtype": "float32",
            "low": [0],
            "high": [space.max_len],
        }
        items = [spec_of(space.child_space)] * space.max_len
        return {"kind": "repeated", "parts": list(enumerate([length, *items]))}
    if kind not in ("Box", "Discrete", "MultiBinary", "MultiDiscrete", "Simplex"):
        return OPAQUE
    spec: CodecSpec = {
        "type": kind,
        "shape": list(map(int, space.shape)),
        "dtype": np.dtype(space.dtype).name,
    }
    if kind in ("Discrete", "MultiDiscrete"):
        choices = as_json(space.n if kind == "Discrete" else space.nvec)
        return {
            **spec,
            "kind": "choices",
            "choices": choices,
            "start": as_json(getattr(space, "start", 0)),
        }
    for side, default in (("low", 0), ("high", 1)):
        bound = np.broadcast_to(getattr(space, side, default), space.shape)
        is_long = bound.size > _MOST_BOUNDS and not is_emitted
        spec[side] = as_json(bound.flat[0] if is_long and np.all(bound == bound.flat[0]) else bound)
    return {**spec, "kind": "array", "is_flags": is_flags or kind == "MultiBinary"}


def as_json(numbers: Array) -> list[float | str]:
    """With infinities as text."""
    return [x if math.isfinite(x) else str(x) for x in np.ravel(numbers).tolist()]


def bounds_of(spec: CodecSpec, dtype: Any) -> list[Array]:
    with np.errstate(over="ignore"):
        return [np.resize(np.array(spec[side], dtype), spec["shape"]) for side in ("low", "high")]


def leaf_specs(spec: CodecSpec) -> list[CodecSpec]:
    return [x for _, part in spec["parts"] for x in leaf_specs(part)] if "parts" in spec else [spec]


def with_sorted_keys(spec: CodecSpec) -> CodecSpec:
    """As RLlib orders the parts of a Dict of actions."""
    if "parts" not in spec:
        return spec
    return {**spec, "parts": sorted([key, with_sorted_keys(part)] for key, part in spec["parts"])}


def width_of(spec: CodecSpec) -> int:
    """Of its flat form, in which the leaves lie end to end and choices are one-hot."""
    leaves = leaf_specs(spec)
    return int(sum(sum(x["choices"]) if "choices" in x else np.prod(x["shape"]) for x in leaves))


def leaves_in(spec: CodecSpec, start: int = 0) -> Any:
    """Where each leaf lies in the flat form, nested as the space is."""
    if "parts" not in spec:
        choices, stop = tuple(spec.get("choices", ())), start + width_of(spec)
        return Leaf(start, stop, tuple(spec["shape"]), choices, spec.get("is_flags", False))
    parts = {}
    for key, part in spec["parts"]:
        parts[key], start = leaves_in(part, start), start + width_of(part)
    return parts if spec["kind"] == "dict" else tuple(parts.values())


class SpaceMismatch(Exception):
    """A value that its space cannot hold. `path` grows as the error leaves nested spaces."""

    def __init__(self, expected: str, found: str) -> None:
        super().__init__(expected, found)
        self.expected, self.found, self.path = expected, found, ""


def as_array(value: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """A copy of `value` with this shape and dtype, unless that would change its meaning."""
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biuf":
            raise TypeError
    except (TypeError, ValueError):
        raise SpaceMismatch(f"numbers of shape {shape}", f"{value!r:.80}") from None
    if given.shape != shape:
        if given.size != 1 or np.prod(shape) != 1:
            raise SpaceMismatch(f"shape {shape}", f"shape {given.shape}")
        given = given.reshape(shape)
    array = given.astype(dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise SpaceMismatch(f"values that {array.dtype} can hold", f"{given[array != given][0]}")
    return array


def refuse_nan(values: Array) -> Array:
    """The greatest of such outputs would be the first, in silence."""
    if (values != values).any():
        raise SpaceMismatch("numbers", "NaN")
    return values


@stored
class Layout(NamedTuple):
    """The observation, the critic's state, the previous action and reward, and an appended mask."""

    core: int  # the entries of the observation itself
    state: int = 0
    state_is_envs: bool = False  # and not all agents' observations
    mask_key: str | None = None
    mask_start: int = 0  # inside the observation, or after the state
    mask_is_in_info: bool = False
    choices: tuple[int, ...] = ()  # of each entry of an action, if there is a mask
    enumerates: bool = False  # the model has one output for each combination of them
    parts: tuple[MaskPart, ...] = ()  # in the order of the outputs, unless the action is one leaf
    redraws: bool = False  # the model cannot obey the mask, so a forbidden choice is drawn anew
    previous_action: tuple[ActionPart, ...] = ()
    previous_reward: bool = False

    @property
    def previous(self) -> slice:
        sizes = (sum(choices) or size for _, choices, size, _ in self.previous_action)
        start = self.core + self.state
        return slice(start, start + sum(sizes) + self.previous_reward)

    @property
    def mask(self) -> slice:
        return (
            slice(0, 0)
            if self.redraws
            else slice(self.mask_start, self.mask_start + sum(self.choices))
        )

    @property
    def size(self) -> int:
        return max(self.previous.stop, self.mask.stop)

    @property
    def appended_mask(self) -> int:
        return self.size - self.previous.stop


@stored
class Leaf(NamedTuple):
    """One Box, Discrete, MultiDiscrete or MultiBinary of a flattened observation."""

    start: int
    stop: int
    shape: tuple[int, ...]
    choices: tuple[int, ...] = ()  # each is one-hot
    is_flags: bool = False  # its entries are 0 or 1, whatever a filter makes of them


def map_leaves(function: Any, nested: object) -> Any:
    if isinstance(nested, dict):
        return {key: map_leaves(function, part) for key, part in nested.items()}
    if isinstance(nested, (list, tuple)) and not isinstance(nested, Leaf):
        parts = [map_leaves(function, part) for part in nested]
        return parts if isinstance(nested, list) else tuple(parts)
    return function(nested)


def leaves_of(nested: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, nested)
    return found


def with_value(whole: Any, path: KeyPath, value: object) -> Any:
    """A copy of nested dicts, lists and tuples, with another value at this path."""
    if not path:
        return value
    parts = dict(whole if isinstance(whole, Mapping) else enumerate(whole))
    parts[path[0]] = with_value(parts[path[0]], path[1:], value)
    return parts if isinstance(whole, Mapping) else type(whole)(parts.values())


def flat_state(state: Any) -> Array:
    return np.concatenate([np.ravel(leaf) for leaf in leaves_of(state)]).astype(np.float32)


def refuse_nan_in(observation: Any) -> None:
    """It takes an encoded observation, and runs in each step."""
    if type(observation) is np.ndarray:
        if observation.dtype.kind != "f":
            return
        # These are the quickest passes that NaN shows in. Opposite infinities also sum to it.
        if observation.ndim == 1 and len(observation) <= _SHORT_VECTOR:
            total = sum(observation.tolist())
        else:
            total = np.vdot(observation, observation)
        if total != total and np.isnan(observation).any():
            raise SpaceMismatch("numbers", "NaN")
    elif isinstance(observation, dict):
        for part in observation.values():
            refuse_nan_in(part)
    elif isinstance(observation, (tuple, list)):
        for part in observation:
            refuse_nan_in(part)
