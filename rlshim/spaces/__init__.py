"""gymnasium's spaces, spelt as gymnasium spells them, on every Ray."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rlshim.errors import UnsupportedError
from rlshim.spaces.convert import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from rlshim.spaces.flattening import flatdim, flatten, flatten_space, unflatten
from rlshim.spaces.library import gym as _gym

__all__ = [
    "Box",
    "Dict",
    "Discrete",
    "MultiBinary",
    "MultiDiscrete",
    "Space",
    "Tuple",
    "flatdim",
    "flatten",
    "flatten_space",
    "unflatten",
]

Space: Any = _gym.Space

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in ("Graph", "GraphInstance", "OneOf", "Sequence", "Text"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not hasattr(_gym.spaces, name):
            raise UnsupportedError(
                f"This Ray uses {_gym.__name__} {_gym.__version__}, which has no {name} space. "
                "Describe the value with Box, Discrete, Dict or Tuple, or upgrade Ray."
            )
        return getattr(_gym.spaces, name)
