"""Draws slots in proportion to their priorities, a whole batch at a time."""

from __future__ import annotations

import numpy as np

from rlshim._types import Array


class Priorities:
    """It is a binary tree of sums and one of minima. Node n has the children 2n and 2n + 1."""

    def __init__(self, capacity: int) -> None:
        self._depth = (capacity - 1).bit_length()
        self._first_leaf = 1 << self._depth
        self._sums = np.zeros(2 * self._first_leaf)
        self._minima = np.full(2 * self._first_leaf, np.inf)
        self._changed: list[Array] = []  # leaves whose ancestors are out of date

    def __getitem__(self, slots: Array) -> Array:
        return self._sums[self._first_leaf + slots]

    def __setitem__(self, slots: Array, priorities: Array) -> None:
        leaves = self._first_leaf + np.atleast_1d(slots)
        self._sums[leaves] = self._minima[leaves] = priorities
        self._changed.append(leaves)

    def least(self) -> float:
        self._settle()
        return float(self._minima[1])

    def slots_at(self, shares: Array) -> Array:
        """Lay the priorities end to end, and return the slot at each share of the whole length."""
        self._settle()
        left, nodes = shares * self._sums[1], np.ones(len(shares), np.intp)
        for _ in range(self._depth):
            nodes *= 2
            first = self._sums[nodes]
            goes_right = left >= first
            left -= first * goes_right
            nodes += goes_right
        return nodes - self._first_leaf

    def _settle(self) -> None:
        if not self._changed:
            return
        nodes, self._changed = np.concatenate(self._changed), []
        sums, minima = self._sums.reshape(-1, 2), self._minima.reshape(-1, 2)  # children by node
        for _ in range(self._depth):
            nodes >>= 1
            pairs, least = sums[nodes], minima[nodes]
            self._sums[nodes] = pairs[:, 0] + pairs[:, 1]
            self._minima[nodes] = np.minimum(least[:, 0], least[:, 1])
