"""Where things lie in the vector that stands for one observation. It is plain data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rlshim.helpers.misfit import Misfit


class Layout(NamedTuple):
    """The observation comes first, then the critic's state, then a mask that came with the info."""

    core: int  # the entries of the observation itself
    state: int = 0
    state_is_envs: bool = False  # and not all agents' observations
    mask_key: str | None = None
    mask_start: int = 0  # inside the observation, or after the state
    mask_is_in_info: bool = False
    choices: tuple[int, ...] = ()  # of each entry of an action, if there is a mask
    enumerates: bool = False  # the model has one output for each combination of them

    @property
    def mask(self) -> slice:
        return slice(self.mask_start, self.mask_start + sum(self.choices))

    @property
    def size(self) -> int:
        return max(self.core + self.state, self.mask.stop)

    @property
    def appended_mask(self) -> int:
        return self.size - self.core - self.state


class Leaf(NamedTuple):
    """One Box, Discrete, MultiDiscrete or MultiBinary of a flattened observation."""

    start: int
    stop: int
    shape: tuple[int, ...]
    choices: tuple[int, ...] = ()  # each is one-hot
    is_flags: bool = False  # its entries are 0 or 1, whatever a filter makes of them


def map_leaves(function: Any, nested: Any) -> Any:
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


def flat_mask(given: Any, choices: tuple[int, ...]) -> Any:
    """Those of a MultiDiscrete's entries may come one by one, or end to end."""
    is_split = isinstance(given, (tuple, list)) and len(given) and np.ndim(given[0])
    mask = np.concatenate([np.ravel(part) for part in given]) if is_split else np.ravel(given)
    if mask.size != sum(choices):
        raise Misfit(f"{sum(choices)} entries, one for each action", str(mask.size))
    if mask.dtype.kind not in "biuf" or not mask.min() >= 0:
        raise Misfit("1 for each allowed action and 0 for the others", f"{given!r:.80}")
    return mask


def allows_an_action(mask: Any, choices: tuple[int, ...]) -> bool:
    if len(choices) == 1:
        return bool(mask.any())
    return all(part.any() for part in np.split(mask, np.cumsum(choices)[:-1]))
