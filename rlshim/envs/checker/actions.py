"""The actions that the checker plays. They are the same under every gym and gymnasium."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from rlshim.helpers.signatures import Parameters
from rlshim.spaces.codecs import children_of
from rlshim.spaces.library import kind_of

Chooser = Callable[[Any, Any, Any], Any]  # (agent, observation, info) -> action


def chooser_for(action_fn: Callable[..., Any]) -> Chooser:
    """Accepts `(observation)`, `(agent, observation)` and `(agent, observation, info)`."""
    needed = len(Parameters(action_fn).required)
    if needed == 1:
        return lambda agent, observation, info: action_fn(observation)
    return action_fn if needed == 3 else lambda agent, observation, _: action_fn(agent, observation)


def mask_in(*places: Any) -> Any:
    for place in places:
        if isinstance(place, Mapping) and "action_mask" in place:
            return place["action_mask"]
    return None


def random_action(space: Any, mask: Any, rng: Any) -> Any:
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


def _pick(size: int, mask: Any, rng: Any) -> int:
    if mask is None:
        return int(rng.integers(size))
    if np.size(mask) != size:
        raise LookupError(f"a mask of {np.size(mask)} entries for {size} actions")
    if not np.any(mask):
        raise LookupError("a mask that allows no action")
    return int(rng.choice(np.flatnonzero(mask)))
