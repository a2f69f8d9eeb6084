"""How many updates DQN and SAC are to make, so that their ratio to env steps is the configured one."""

from __future__ import annotations

import math

_ROUNDING = 1e-9


class Pace:
    """It plans each round from the size of the last samples, and makes up for the difference."""

    def __init__(self, updates_per_step: float, steps_per_sample: int) -> None:
        self._rate, self._steps_per_sample = updates_per_step, float(steps_per_sample)
        self._owed, self._samples = 0.0, 1

    def plan(self, *, must_update: bool) -> tuple[int, int]:
        """How often to sample in the next round, and how often to update then."""
        per_sample = self._rate * self._steps_per_sample
        updates = max(math.floor(self._owed + per_sample + _ROUNDING), 0)
        self._samples = 1
        if must_update and not updates:
            self._samples, updates = math.ceil((1 - self._owed) / per_sample - _ROUNDING), 1
        self._owed -= updates
        return self._samples, updates

    def note(self, steps: int) -> None:
        """The env steps that the round has brought."""
        self._owed += self._rate * steps
        if steps:
            self._steps_per_sample = steps / self._samples
