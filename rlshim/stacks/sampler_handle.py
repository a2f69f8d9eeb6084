"""The RLlib sampler that holds an env.

RLlib tells an env neither which API stack samples it nor, on many releases, the seed. Both can be
read from the sampler, which is on the call stack whenever it builds or resets the env.
"""

from __future__ import annotations

import functools
import sys
import weakref
from types import FrameType
from typing import Any, Iterator

from rlshim.releases.classes import SAMPLER_MODULES
from rlshim.stacks import STACKS
from rlshim.stacks.interface import Sampler
from rlshim.stacks.records import ViewRules

_STACK_OF_MODULE = {module: name for name, modules in SAMPLER_MODULES.items() for module in modules}
_SEEDS_PER_WORKER, _SEEDS_OF_TRAINING = 1000, 10**6  # RLlib's own spacing, where it has one
_seeds_given: weakref.WeakKeyDictionary[Sampler, int] = weakref.WeakKeyDictionary()


class SamplerHandle:
    """It does not keep the sampler alive, and its copies know the stack alone."""

    def __init__(self, stack_name: str, sampler: Sampler = None) -> None:
        self.stack = STACKS[stack_name]
        self._sampler = None if sampler is None else weakref.ref(sampler)

    def __reduce__(self) -> tuple[Any, ...]:
        return SamplerHandle, (self.stack.name,)

    @property
    def sampler(self) -> Sampler:
        return self._sampler and self._sampler()

    @functools.cached_property
    def rules(self) -> ViewRules:
        return self.stack.view_rules(self.sampler)

    @property
    def worker_index(self) -> int:
        return getattr(self.sampler, "worker_index", None) or 0

    @property
    def evaluates(self) -> bool:
        return bool(self.stack.setting(self.sampler, "in_evaluation"))

    def next_seed(self) -> int | None:
        """The config's seed, made distinct for evaluation, for each worker and for each of its envs."""
        sampler = self.sampler
        seed = self.stack.setting(sampler, "seed")
        if seed is None:
            return None
        position = _seeds_given[sampler] = _seeds_given.get(sampler, -1) + 1
        offset = self.worker_index * _SEEDS_PER_WORKER + self.evaluates * _SEEDS_OF_TRAINING
        return int(seed + offset + position)


def caller_of_to_base_env() -> SamplerHandle:
    return SamplerHandle("old")


def caller_of_gym_make() -> SamplerHandle:
    return SamplerHandle("new")


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame, then its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def find_sampler(start: FrameType | None = None) -> SamplerHandle | None:
    """The nearest sampler among the callers."""
    for frame in frames_from(start or sys._getframe(1)):
        stack_name = _STACK_OF_MODULE.get(frame.f_globals.get("__name__", ""))
        if stack_name and "self" in frame.f_locals:
            return SamplerHandle(stack_name, frame.f_locals["self"])
    return None
