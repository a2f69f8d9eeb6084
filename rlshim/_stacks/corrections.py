"""Stops a run in which one of rlshim's corrections was needed and has not run.

The table of members shows that a method of RLlib's exists. This shows that RLlib still calls it.
"""

from __future__ import annotations

import enum
from typing import Iterable

from rlshim._releases.members import way_back
from rlshim._settings.context import PROFILE
from rlshim.errors import UnsupportedError

_RAN = "rlshim_corrections"


class Correction(enum.Enum):
    """Each value says what would be wrong without it."""

    TARGETS = "value targets would be wrong"
    DIVERGENCE = "PPO's KL coefficient would follow the last minibatch alone"
    CUTS = "a batch could cut an episode where that loses rewards"
    PACE = "the ratio of updates to env steps would be wrong"
    MASKS = "a policy would choose actions that its mask forbids"
    BINDING = "an env runner's envs would miss their settings, seeds and step counts"
    RESULTS = "no metric would be counted, and no other correction checked"


def note_run(holder: object, correction: Correction) -> None:
    """Note on a policy, learner, module or runner that the correction has run there."""
    vars(holder).setdefault(_RAN, set()).add(correction)


def has_run(holder: object, correction: Correction) -> bool:
    return correction in getattr(holder, "__dict__", {}).get(_RAN, ())


def require_run(holders: Iterable[object], correction: Correction) -> None:
    """Raise unless the correction has run on one of these."""
    if not any(has_run(holder, correction) for holder in holders):
        raise missed(correction)


def missed(correction: Correction) -> UnsupportedError:
    return UnsupportedError(
        f"rlshim's correction of the {correction.name.lower()} was needed, and Ray "
        f"{PROFILE.version} has not run it, so {correction.value}. If a class of yours overrides a "
        "method of RLlib's Algorithm, EnvRunner, Learner or Policy, let it call super(). Otherwise "
        f"this Ray has changed. {way_back()}"
    )
