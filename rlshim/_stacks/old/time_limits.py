"""Before gymnasium, a batch has one flag for both endings, and an info that tells them apart."""

from __future__ import annotations

import numpy as np

from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._settings.context import PROFILE
from rlshim._types import Array, Batch

TERMINATEDS = "terminateds" if PROFILE.five_value_step else "dones"


def unflag_time_limit(rows: Batch) -> Array:
    """For one agent's rows, so that their targets bootstrap. Returns the flags as they were."""
    flags = rows[TERMINATEDS]
    is_told = not PROFILE.five_value_step and flags[-1] and "infos" in rows
    if is_told and rows["infos"][-1].get(TIME_LIMIT):
        rows[TERMINATEDS] = np.zeros_like(flags)
    return flags
