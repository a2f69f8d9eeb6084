"""gymnasium's spaces, spelt as gymnasium spells them, on every Ray."""

from __future__ import annotations

from typing import Any

from rlshim._codecs.backports import gym
from rlshim._codecs.conversions import decoder
from rlshim._codecs.gym_spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Tuple,
    convert,
)
from rlshim._codecs.observations import plain_codec
from rlshim._codecs.varying_spaces import best_class
from rlshim._types import Array

__all__ = [
    "Box",
    "Dict",
    "Discrete",
    "Graph",
    "GraphInstance",
    "MultiBinary",
    "MultiDiscrete",
    "OneOf",
    "Sequence",
    "Space",
    "Text",
    "Tuple",
    "flatdim",
    "flatten",
    "flatten_space",
    "unflatten",
]

__path__: list[str] = []  # checkpoints of formats 1 and 2 name modules below this one
Space: Any = gym.Space
Graph, GraphInstance, OneOf, Sequence, Text = map(
    best_class, ("Graph", "GraphInstance", "OneOf", "Sequence", "Text")
)


# gymnasium's flattening functions, for libraries whose own ignore `start`.


def flatdim(space: Space) -> int:
    return int(gym.spaces.flatdim(convert(space)))


def flatten_space(space: Space) -> Space:
    return gym.spaces.flatten_space(convert(space))


def flatten(space: Space, x: object) -> Array:
    codec = plain_codec(convert(space))
    return gym.spaces.flatten(codec.space, codec.convert(x))


def unflatten(space: Space, x: object) -> Any:
    codec = plain_codec(convert(space))
    return decoder(codec.spec)(gym.spaces.unflatten(codec.space, x))
