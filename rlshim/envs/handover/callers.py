"""Whose code a frame or a class belongs to."""

from __future__ import annotations

import functools
from types import FrameType

from rlshim.spaces.library import gym
from rlshim.stacks.sampler_handle import frames_from

RLLIB, RLSHIM, USER = "rllib", "rlshim", "user"
BETWEEN = "between"  # gym's wrappers and vector envs, which pass a call on


@functools.lru_cache(maxsize=None)
def owner_of_module(module: str) -> str:
    if module.startswith("ray.rllib.examples"):  # those are envs, like the user's
        return USER
    owners = {"ray": RLLIB, "rlshim": RLSHIM, gym.__name__: BETWEEN, "multiprocessing": BETWEEN}
    return owners.get(module.partition(".")[0], USER)


def owner_of(frame: FrameType) -> str:
    return owner_of_module(frame.f_globals.get("__name__") or "")


def rllib_reads(caller: FrameType) -> bool:
    """Whether it is RLlib that reads an attribute, itself or through gym's forwarding."""
    return next((x for x in map(owner_of, frames_from(caller)) if x != BETWEEN), RLLIB) == RLLIB
