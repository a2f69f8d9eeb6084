"""Running means and deviations that several runners can share without counting anything twice."""

from __future__ import annotations

import uuid
from typing import Any, Iterable

import numpy as np

_SMALL = 1e-6  # RLlib's guard against a deviation of zero


class Moments:
    """The fields have RLlib's names, by which checkpoints are read."""

    def __init__(self, count: int, mean: Any, squares: Any) -> None:
        self.num_pushes = count
        self.mean_array, self.sum_sq_diff_array = np.array(mean, float), np.array(squares, float)

    def add(self, value: Any) -> None:
        self.num_pushes += 1
        gap = value - self.mean_array
        self.mean_array += gap / self.num_pushes
        self.sum_sq_diff_array += gap * (value - self.mean_array)

    def as_tuple(self) -> tuple[int, Any, Any]:
        return self.num_pushes, self.mean_array.copy(), self.sum_sq_diff_array.copy()


def combined(parts: Iterable[tuple[int, Any, Any]], shape: tuple[int, ...]) -> Moments:
    total = Moments(0, np.zeros(shape), np.zeros(shape))
    for count, mean, squares in parts:
        if count:
            gap, before = mean - total.mean_array, total.num_pushes
            total.num_pushes += count
            total.mean_array += gap * (count / total.num_pushes)
            total.sum_sq_diff_array += squares + gap**2 * (before * count / total.num_pushes)
    return total


class SharedFilter:
    """Each runner adds to a part of its own. Of two copies of a part, the longer is the later.

    So states can be merged in any order and any number of times. `origin` tells the statistics
    that were last loaded, since parts from before that must not come back.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.demean, self.destd, self.clip = shape, True, True, None
        self._start(None, {})

    def _start(self, origin: str | None, parts: dict[str, Any]) -> None:
        self._origin, self._name, self._own = origin, uuid.uuid4().hex, combined((), self.shape)
        self._others = {name: self._fitted(part) for name, part in parts.items()}
        self.running_stats = combined(self._others.values(), self.shape)

    def _fitted(self, part: tuple[int, Any, Any]) -> tuple[int, Any, Any]:
        """It may have been saved before a mask was appended to the observations."""
        missing = int(np.prod(self.shape)) - np.size(part[1])
        mean, squares = (np.pad(np.ravel(x), (0, missing)).reshape(self.shape) for x in part[1:])
        return part[0], mean, squares

    def __call__(self, value: Any, update: bool = True) -> Any:
        total = self.running_stats
        if update:
            self._own.add(value)
            total.add(value)
        deviation = np.sqrt(np.maximum(total.sum_sq_diff_array, 0) / max(total.num_pushes - 1, 1))
        return (value - total.mean_array) / (deviation + _SMALL)

    def load(self, count: int, mean: Any, squares: Any) -> None:
        part = Moments(*self._fitted((count, mean, squares)))
        origin = f"{count} {part.mean_array.sum()!r}"
        self._start(origin, {origin: part.as_tuple()})

    def state(self) -> dict[str, Any]:
        own = {self._name: self._own.as_tuple()} if self._own.num_pushes else {}
        return {
            **{"de_mean_to_zero": True, "de_std_to_one": True, "clip_by_value": None},
            "running_stats": [vars(Moments(*self.running_stats.as_tuple()))],
            **{"origin": self._origin, "parts": {**self._others, **own}},
        }

    def take(self, state: dict[str, Any], *, overrules: bool) -> None:
        """A state of another origin replaces this one if it overrules, and is dropped if not."""
        if state["origin"] == self._origin:
            for name, part in state["parts"].items():
                if name != self._name and part[0] > self._others.get(name, (0,))[0]:
                    self._others[name] = self._fitted(part)
            self.running_stats = combined(
                [*self._others.values(), self._own.as_tuple()], self.shape
            )
        elif overrules:
            self._start(state["origin"], state["parts"])
