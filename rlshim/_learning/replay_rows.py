"""The rows that a replay buffer holds of one policy, and the sums over several steps. No Ray."""

from __future__ import annotations

import dataclasses
from typing import Any, Hashable, NamedTuple

import numpy as np

from rlshim._learning.priorities import Priorities
from rlshim._types import Array

_LEAST_PRIORITY = 1e-6


class Transition(NamedTuple):
    agent: Hashable
    obs: Any
    action: Any
    reward: float  # the discounted sum over its steps
    next_obs: Any
    terminated: bool
    weight: float
    steps: int


@dataclasses.dataclass(eq=False, repr=False)
class Row:
    agent: Hashable
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    state: Array = None  # of a recurrent network, after this row's observation
    following: Row | None = None  # the same agent's next transition, once it has come
    # For a recurrent network: the latest observations up to `next_obs`, each with the state before it.
    steps: tuple[tuple[Any, Array], ...] = ()

    def follow(self, previous: Row | None, window: int) -> None:
        if previous:
            previous.following = self
        if self.state is not None:
            earlier = previous.steps if previous else ((self.obs, None),)
            self.steps = (*earlier[-window:], (self.next_obs, self.state))

    def transition(self, weight: float, most: int, gamma: float, window: int) -> Transition:
        """Return it over `most` steps, or over all that follow it."""
        last, reward, steps = self, self.reward, 1
        while last.following and steps < most:
            last = last.following
            reward, steps = reward + last.reward * gamma**steps, steps + 1
        obs, next_obs = self.obs, last.next_obs
        if self.steps:
            obs = _window(self.steps[:-1], window, self.state.size)
            next_obs = _window(last.steps, window, self.state.size)
        return Transition(
            self.agent, obs, self.action, reward, next_obs, last.terminated, weight, steps
        )


def _window(steps: tuple[tuple[Any, Array], ...], window: int, state_size: int) -> Array:
    """One vector: its number of steps, whether it starts from a stored state, that, and the steps."""
    steps = steps[-window:]
    state, padding = steps[0][1], np.zeros((window - len(steps)) * np.size(steps[0][0]))
    start = np.zeros(state_size) if state is None else state
    parts = [len(steps), state is not None], start, *(np.ravel(obs) for obs, _ in steps), padding
    return np.concatenate(parts).astype(np.float32)


class PolicyRows:
    """The latest rows of one policy, with their priorities unless `alpha` is 0."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.rows: list[Row] = []
        self.drawn: list[int] = []
        self._capacity, self._alpha, self._added, self._highest = capacity, alpha, 0, 1.0
        self._sums = Priorities(capacity if alpha else 1)

    def add(self, row: Row) -> None:
        slot, self._added = self._added % self._capacity, self._added + 1
        self.rows[slot : slot + 1] = [row]
        self.prioritize(slot, self._highest)

    def prioritize(self, slots: Array, priorities: Array) -> None:
        """It takes one slot, or an array of them."""
        if self._alpha and np.size(slots):
            self._highest = max(self._highest, float(np.max(priorities)))
            self._sums[slots] = np.maximum(priorities, _LEAST_PRIORITY, dtype=float) ** self._alpha

    def draw(self, count: int, beta: float, rng: np.random.Generator) -> list[tuple[Row, float]]:
        """Return rows with their importance weights."""
        if not self._alpha:
            return [(self.rows[slot], 1.0) for slot in rng.integers(len(self.rows), size=count)]
        slots = np.minimum(self._sums.slots_at(rng.random(count)), len(self.rows) - 1)
        weights = (self._sums.least() / self._sums[slots]) ** beta
        self.drawn = slots.tolist()
        return [(self.rows[slot], weight) for slot, weight in zip(self.drawn, weights.tolist())]

    def get_state(self) -> list[tuple[Any, ...]]:
        """Oldest first: a row's values, the place of the one that follows it, and its priority."""
        slots = np.roll(np.arange(len(self.rows)), -self._added).tolist()
        places = {id(self.rows[slot]): place for place, slot in enumerate(slots)}
        return [
            (
                (
                    row.agent,
                    row.obs,
                    row.action,
                    row.reward,
                    row.next_obs,
                    row.terminated,
                    row.state,
                ),
                places.get(id(row.following)),
                float(self._sums[slot]) ** (1 / self._alpha) if self._alpha else 1.0,
            )
            for slot, row in ((slot, self.rows[slot]) for slot in slots)
        ]

    def set_state(self, state: list[tuple[Any, ...]], window: int) -> None:
        rows = [Row(*values) for values, _, _ in state]
        before = {following: row for row, (_, following, _) in zip(rows, state)}
        for place, (row, (_, _, priority)) in enumerate(zip(rows, state)):
            row.follow(before.get(place), window)
            self.add(row)
            self.prioritize((self._added - 1) % self._capacity, priority)
