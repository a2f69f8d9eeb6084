"""The profile of the Ray in this process, read once."""

from __future__ import annotations

import functools
import warnings
from importlib.util import find_spec

from rlshim.errors import RayNotFoundError, RlshimWarning
from rlshim.releases.profile import Profile, profile_for
from rlshim.releases.table import NEWEST, OLDEST


@functools.lru_cache(maxsize=None)
def installed_profile() -> Profile:
    spec = find_spec("ray")
    if spec is None or spec.origin is None:  # a bare folder named ray is no installation
        raise RayNotFoundError(
            f"Ray is not installed; rlshim needs Ray {OLDEST.name} or later with RLlib. "
            'Run: pip install "ray[rllib]" torch'
        )
    import ray

    profile = profile_for(ray.__version__)
    if profile.is_newer_than_known:
        warnings.warn(
            f"Ray {profile.version} is newer than any release that rlshim was tested on, so it is "
            f"treated as {NEWEST.name}. Upgrade rlshim, or install ray=={NEWEST.version}.",
            RlshimWarning,
            stacklevel=2,
        )
    return profile
