"""Subclasses of RLlib's policies, learners and modules that have one of rlshim's mixins in front."""

from __future__ import annotations

import functools
import re

from rlshim.releases.classes import ALGORITHM_OF_CLASS


def algorithm_of(cls: type) -> str | None:
    """The algorithm whose torch loss this class has, or inherits."""
    names = (base.__name__ for base in cls.__mro__ if base.__module__.startswith("ray.rllib"))
    prefixes = (re.split("Torch", name)[0] for name in names if "Torch" in name)
    return next(filter(None, map(ALGORITHM_OF_CLASS.get, prefixes)), None)


@functools.lru_cache(maxsize=None)
def with_mixin(mixin: type, cls: type) -> type:
    """It keeps the name, under which the old stack stores a policy's class."""
    if issubclass(cls, mixin):
        return cls
    return type(cls)(cls.__name__, (mixin, cls), {"rlshim_algorithm": algorithm_of(cls)})


def add_mixin(mixin: type, instance: object) -> None:
    """For what RLlib has built from a config of checkpoint format 1 or 2, which names no mixin."""
    instance.__class__ = with_mixin(mixin, type(instance))
