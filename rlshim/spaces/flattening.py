"""gymnasium's flattening functions, for libraries whose own ignore `start`."""

from __future__ import annotations

from typing import Any

from rlshim.spaces.codecs import plain_codec
from rlshim.spaces.convert import convert
from rlshim.spaces.library import gym


def flatdim(space: Any) -> int:
    return int(gym.spaces.flatdim(convert(space)))


def flatten_space(space: Any) -> Any:
    return gym.spaces.flatten_space(convert(space))


def flatten(space: Any, x: Any) -> Any:
    codec = plain_codec(convert(space))
    return gym.spaces.flatten(codec.space, codec.encode(x))


def unflatten(space: Any, x: Any) -> Any:
    codec = plain_codec(convert(space))
    return codec.decode(gym.spaces.unflatten(codec.space, x))
