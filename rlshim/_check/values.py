"""The actions that the checker plays, and how it compares observations with their space."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from rlshim._codecs.conversions import checked_parts, copier
from rlshim._codecs.specs import CodecSpec, SpaceMismatch, bounds_of, children_of, kind_of
from rlshim._helpers import Parameters
from rlshim._types import Array, Space

_MOST_KEPT = 1024
Chooser = Callable[[Any, Any, Any], Any]  # (agent, observation, info) -> action


class CheckedLeaf(NamedTuple):
    path: str
    given: Any
    value: Any  # as RLlib would get it
    fault: tuple[str, str, str] | None  # kind, expected, found


def checked_leaves(
    space: Space, spec: CodecSpec, value: object, path: str = "observation"
) -> Iterator[CheckedLeaf]:
    children = children_of(space)
    try:
        if children is None:
            encoded = copier(spec)(value)
            yield CheckedLeaf(path, value, encoded, _fault(space, spec, encoded))
            return
        parts = checked_parts(spec, value)
        for key, part in spec["parts"]:
            yield from checked_leaves(children[key], part, parts[key], f"{path}[{key!r}]")
    except SpaceMismatch as mismatch:
        yield CheckedLeaf(
            path, value, None, ("wrong observation", mismatch.expected, mismatch.found)
        )


def _fault(space: Space, spec: CodecSpec, value: Array) -> tuple[str, str, str] | None:
    if kind_of(space) in ("Box", "MultiBinary"):
        low, high = bounds_of(spec, value.dtype)
        if not np.isfinite(value).all():
            index = _first(~np.isfinite(value))
            return "not finite", "finite numbers", f"{value[index]} at {list(index)}"
        if (value < low).any() or (value > high).any():
            index = _first((value < low) | (value > high))
            found = f"{value[index]} at {list(index)}"
            return "out of range", f"a value from {low[index]} to {high[index]}", found
    elif spec["kind"] != "choices" and space is not None and not space.contains(value):
        return "wrong observation", f"a value of {space}", f"{value!r:.80}"
    return None


def _first(where: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))


def digest_of(value: Any) -> object:
    """What is kept of a value to compare it with a replay. A large array is summed in stretches."""
    if not isinstance(value, np.ndarray) or value.size <= _MOST_KEPT:
        return value
    flat = value.ravel()
    return np.add.reduceat(flat.astype(float), np.arange(0, flat.size, -(-flat.size // _MOST_KEPT)))


def difference(first: Any, second: object) -> str | None:
    """Both values, in words, unless they differ in their last bits at most."""
    arrays = [np.asarray(value if _is_numeric(value) else repr(value)) for value in (first, second)]
    if arrays[0].shape == arrays[1].shape and all(array.dtype.kind in "biuf" for array in arrays):
        near = np.isclose(arrays[0] * 1.0, arrays[1] * 1.0, rtol=1e-6, atol=1e-9, equal_nan=True)
        near = near if "f" in (array.dtype.kind for array in arrays) else arrays[0] == arrays[1]
        if near.all():
            return None
        index = _first(~near)
        where = f" at {list(index)}" if index else ""
        return f"{arrays[0][index]} and then {arrays[1][index]}{where}"
    return None if repr(first) == repr(second) else f"{first!r:.80} and then {second!r:.80}"


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (int, float, np.ndarray, np.generic))


def chooser_for(action_fn: Callable[..., Any]) -> Chooser:
    """Accepts `(observation)`, `(agent, observation)` and `(agent, observation, info)`."""
    needed = len(Parameters(action_fn).required)
    if needed == 1:
        return lambda agent, observation, info: action_fn(observation)
    return action_fn if needed == 3 else lambda agent, observation, _: action_fn(agent, observation)


def mask_in(*places: Any) -> Array:
    for place in places:
        if isinstance(place, Mapping) and "action_mask" in place:
            return place["action_mask"]
    return None


def random_action(space: Space, mask: Array, rng: Any) -> object:
    """Raises LookupError if the mask does not fit the space or allows nothing."""
    kind, children = kind_of(space), children_of(space)
    start = getattr(space, "start", 0)
    if children is not None:
        nested = isinstance(mask, Mapping if kind == "Dict" else (tuple, list))
        masks = (mask if kind == "Dict" else dict(enumerate(mask))) if nested else {}
        parts = {key: random_action(child, masks.get(key), rng) for key, child in children.items()}
        return tuple(parts.values()) if kind == "Tuple" else parts
    if kind == "Discrete":
        return np.int64(start + _pick(int(space.n), mask, rng))
    if kind == "MultiDiscrete":
        sizes = np.ravel(space.nvec)
        if mask is None:
            mask = [None] * len(sizes)
        elif np.ndim(mask[0]) == 0:  # all entries' masks laid end to end
            mask = np.split(np.asarray(mask), np.cumsum(sizes)[:-1])
        picks = [_pick(int(size), mask[i], rng) for i, size in enumerate(sizes)]
        return (np.reshape(picks, space.shape) + start).astype(space.dtype)
    if kind == "MultiBinary":
        switches = rng.integers(2, size=space.shape)
        return (switches if mask is None else switches * (np.asarray(mask) > 0)).astype(space.dtype)
    if kind == "Simplex":
        return rng.dirichlet(np.ones(space.shape[-1]), space.shape[:-1]).astype(space.dtype)
    if kind == "Box":
        low, high = np.asarray(space.low, float), np.asarray(space.high, float)
        if np.dtype(space.dtype).kind != "f":
            value = np.rint(rng.uniform(low - 0.5, high + 0.5))
        else:
            bounded = np.isfinite(low) & np.isfinite(high)
            inside = rng.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0))
            value = np.where(bounded, inside, rng.normal(size=space.shape))
        return np.asarray(np.clip(value, low, high), space.dtype)
    return space.sample()


def _pick(size: int, mask: Array, rng: Any) -> int:
    if mask is None:
        return int(rng.integers(size))
    if np.size(mask) != size:
        raise LookupError(f"a mask of {np.size(mask)} entries for {size} actions")
    if not np.any(mask):
        raise LookupError("a mask that allows no action")
    return int(rng.choice(np.flatnonzero(mask)))
