"""What the envs of one sampler have done since the algorithm last asked. It outlives each env."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from rlshim.stacks.interface import Sampler


class Journal:
    def __init__(self) -> None:
        self.steps = self._steps_taken = 0
        self._clock_start, self._samplers = 0, 1
        self.episodes: list[Any] = []  # a summary of each that ended
        self.logged: list[tuple[str, str, float]] = []  # name, reduction and value
        self.warnings: dict[str, str] = {}  # by kind; of a remote sampler, for the main process
        self.channel: str | None = None  # under which it leaves its entries, in case it dies
        self.league: str | None = None  # the version of the league that it has
        self.kept: dict[str, Callable[[Any], object]] = {}  # to be called on each new env

    def set_clock(self, steps: int, samplers: int) -> None:
        self._clock_start, self._samplers, self._steps_taken = steps, samplers, -self.steps

    def clock(self) -> int:
        """The env steps of all samplers, if the others have sampled as much as this one."""
        return self._clock_start + (self._steps_taken + self.steps) * self._samplers

    def take(self) -> tuple[int, list[Any], list[tuple[str, str, float]], dict[str, str]]:
        self._steps_taken += self.steps
        entries = self.steps, self.episodes, self.logged, self.warnings
        self.steps, self.episodes, self.logged, self.warnings = 0, [], [], {}
        return entries


_journals: weakref.WeakKeyDictionary[Sampler, Journal] = weakref.WeakKeyDictionary()


def journal_of(sampler: Sampler) -> Journal:
    """Without a sampler, one that nobody reads."""
    if sampler is None:
        return Journal()
    return _journals.get(sampler) or _journals.setdefault(sampler, Journal())
