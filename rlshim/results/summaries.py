"""The section that rlshim adds to each result, counted from the envs' own tallies."""

from __future__ import annotations

import math
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple, Sequence

SECTION = "rlshim"


class Summary(NamedTuple):
    """One finished episode."""

    length: int
    total: float
    policy_returns: dict[str, tuple[float, int]]  # the sum over its agents, and their count
    logged: dict[str, tuple[float, int]]


def summarise(episodes: Sequence[Summary], fresh: int, logged: dict[str, float]) -> dict[str, Any]:
    """`fresh` of the episodes ended in this iteration. Absent numbers are NaN here, for Tune."""
    returns = [episode.total for episode in episodes] or [math.nan]
    return {
        "episodes_this_iter": fresh,
        "episode_return_mean": fmean(returns),
        "episode_return_min": min(returns),
        "episode_return_max": max(returns),
        "episode_len_mean": fmean([episode.length for episode in episodes] or [math.nan]),
        "policy_return_mean": _means([episode.policy_returns for episode in episodes]),
        "custom": {**_means([episode.logged for episode in episodes]), **logged},
    }


def _means(parts: list[dict[str, tuple[float, int]]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for part in parts:
        for name, (total, count) in part.items():
            totals[name] += total
            counts[name] += count
    return {name: total / counts[name] for name, total in totals.items()}
