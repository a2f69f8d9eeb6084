"""Tells who calls, be it RLlib, gym, the user or rlshim, and under which env runner."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Callable, Iterator

from rlshim._codecs.backports import gym
from rlshim._env.scope import UNDER_CONFIG
from rlshim._releases.rllib_names import RUNNER_MODULES, TRAINABLE_LOCALS
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.state import runner_state

RLLIB, RLSHIM, USER = "rllib", "rlshim", "user"
_HOOKS = "rlshim._hooks"
BETWEEN = "between"  # gym's wrappers and vector envs, which pass a call on
_STACK_OF_MODULE = {module: name for name, modules in RUNNER_MODULES.items() for module in modules}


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


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame, then its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_runner(start: FrameType | None = None) -> RunnerHandle | None:
    """Return the nearest among the callers, if RLlib's own config has built it.

    RLlib tells an env neither its API stack nor, often, the seed.
    """
    if start is None and UNDER_CONFIG.is_open:
        return None
    for frame in frames_from(start or sys._getframe(1)):
        stack_name = _STACK_OF_MODULE.get(frame.f_globals.get("__name__", ""))
        if stack_name and "self" in frame.f_locals:
            runner = frame.f_locals["self"]
            is_served = runner_state(runner).has_configured_envs
            return None if is_served else RunnerHandle(stack_name, runner)
    return None


def is_read_by_plain_rllib(is_plain: Callable[[object], bool]) -> bool:
    """Whether the caller's caller is Tune or an algorithm, about to run a class that `is_plain`."""
    for frame in frames_from(sys._getframe(3)):
        module = frame.f_globals.get("__name__") or ""
        if module.startswith("ray.tune"):
            for trainable in filter(None, map(frame.f_locals.get, TRAINABLE_LOCALS)):
                return is_plain(trainable)
        elif module.startswith("ray.rllib") and frame.f_code.co_name == "__init__":
            return is_plain(type(frame.f_locals.get("self")))
        elif owner_of(frame) == RLSHIM:
            return False
    return False


def is_called_by_user() -> bool:
    """Tell whether the user's code has called the caller, with nothing but hooks in between."""
    outside = (x for x in frames_from(sys._getframe(2)) if x.f_globals.get("__name__") != _HOOKS)
    return owner_of(next(outside)) == USER
