"""`normalize_values`: a critic learns as if its targets were of size 1, and stays in the env's units.

A critic that outputs `scale * v` learns `v` by the error over `scale`. It comes to the same to divide
the value loss by the scale, and to multiply each step of the critic's last layer by it. So no stored
weight and no output is ever normalised, and a change of the scale moves no value.
"""

from __future__ import annotations

import math
from typing import MutableMapping

_LEAST = 0.1  # or the noise of a critic that has seen no reward would be blown up
_MEMORY = 2000  # in rows


class ValueScale:
    """It keeps its two numbers in a mapping that checkpoints store."""

    def __init__(self, numbers: MutableMapping[str, float], policy_id: str) -> None:
        self._numbers = numbers
        self._square, self._weight = f"{policy_id}/square", f"{policy_id}/weight"

    def observe(self, spread: float, gap: float, rows: int) -> None:
        """Note the variance of some targets, and how far their mean is from the critic's."""
        square, share = spread + gap * gap, min(rows / _MEMORY, 1.0)
        if math.isfinite(square):
            numbers = self._numbers
            numbers[self._square] += share * (square - numbers[self._square])
            numbers[self._weight] += share * (1.0 - numbers[self._weight])

    @property
    def size(self) -> float:
        weight = self._numbers.get(self._weight)
        return max(math.sqrt(self._numbers[self._square] / weight), _LEAST) if weight else 1.0
