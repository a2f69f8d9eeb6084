"""Reads and writes the running statistics of a filter, whether it is RLlib's or rlshim's."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from rlshim._releases.checkpoints import FILTER_FIELDS, FILTER_HOLDERS
from rlshim._types import AgentID, Array, Filter, Json


def agent_key(agent: AgentID) -> str | None:
    """Return the name under which an agent's own filter is stored. A lone agent has none."""
    return agent if agent is None else str(agent)


def _attributes(value: object) -> Json:
    return getattr(value, "__dict__", {})


def running_stat(
    holder: Filter, attributes: Callable[[Any], Json] = _attributes
) -> tuple[Any, tuple[str, str, str]]:
    """Return a filter's one running statistic, and the names that its fields have."""
    held = attributes(holder)
    stat = next((held[name] for name in FILTER_HOLDERS if name in held), None)
    if isinstance(stat, (list, tuple)) and len(stat) == 1:
        (stat,) = stat
    for names in FILTER_FIELDS:
        if all(name in attributes(stat) for name in names):
            return stat, names
    raise ValueError("the observation filter is nested, or of an unknown kind")


def load_rllib_filter(holder: Filter, statistics: Json, shape: tuple[int, ...] | None) -> None:
    """Entries that it has no statistics for are a mask's, whose sign a mean of zero keeps."""
    stat, names = running_stat(holder)
    shape = shape or np.shape(getattr(stat, names[1]))
    options = {name: getattr(holder, name) for name in ("demean", "destd", "clip")}
    type(holder).__init__(holder, shape, **options)  # so that nothing is pending
    stat = running_stat(holder)[0]
    setattr(stat, names[0], statistics["count"])
    for name, saved in zip(names[1:], (statistics["mean"], statistics["squares"])):
        missing = int(np.prod(shape)) - np.size(saved)
        setattr(stat, name, np.pad(np.ravel(saved).astype(float), (0, missing)).reshape(shape))


def keep_signs(
    observation_filter: Filter, vector: Array, flags: Any, *, updates: bool = True
) -> None:
    """A filter subtracts the mean, so a 1 stays positive once the filter has seen a 0 there."""
    stat, (count, mean, _) = running_stat(observation_filter)
    means = np.ravel(getattr(stat, mean))
    is_new = updates and not getattr(stat, count)
    if flags.size and (is_new or (means[flags[flags < len(means)]] >= 1).any()):
        zeroed = vector.copy()
        zeroed[flags] = 0
        observation_filter(zeroed)
