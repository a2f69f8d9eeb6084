"""gym or gymnasium, whichever the installed Ray uses."""

from __future__ import annotations

import importlib
from typing import Any

from rlshim.releases.installed import installed_profile

gym: Any = importlib.import_module(installed_profile().space_library)


def kind_of(space: object) -> str | None:
    """The name of the gym, gymnasium or RLlib class that a space is, or None for a non-space."""
    for base in type(space).__mro__:
        if base.__module__.startswith(("gym.spaces", "gymnasium.spaces", "ray.rllib.utils.spaces")):
            return base.__name__
    return None
