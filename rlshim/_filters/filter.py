"""The observation filter: a running mean and deviation that several runners can share."""

from __future__ import annotations

import uuid
from typing import Callable, Mapping, Tuple, TypeVar

import numpy as np

from rlshim._types import AgentID, Array, Json
from rlshim.errors import CheckpointError, ConfigError

_SMALL = 1e-6  # RLlib's guard against a deviation of zero
Part = Tuple[int, Array, Array]  # a count, the means, and the sums of squared deviations
_Filter = TypeVar("_Filter")


class _Moments:
    """Of vectors. The fields have RLlib's names, by which any filter is read."""

    def __init__(
        self, num_pushes: int = 0, mean_array: Array = (), sum_sq_diff_array: Array = ()
    ) -> None:
        self.num_pushes = num_pushes
        self.mean_array = np.array(mean_array, float).ravel()
        self.sum_sq_diff_array = np.array(sum_sq_diff_array, float).ravel()

    def add(self, count: int, mean: Array, squares: Array = 0.0) -> None:
        """It widens as needed, since it may have been saved before a mask was appended."""
        missing = len(mean) - len(self.mean_array)
        if missing > 0:
            self.mean_array = np.pad(self.mean_array, (0, missing))
            self.sum_sq_diff_array = np.pad(self.sum_sq_diff_array, (0, missing))
        gap, before = mean - self.mean_array[: len(mean)], self.num_pushes
        self.num_pushes += count
        share = count / max(self.num_pushes, 1)
        self.mean_array[: len(mean)] += gap * share
        self.sum_sq_diff_array[: len(mean)] += squares + gap**2 * (before * share)

    def as_part(self) -> Part:
        return self.num_pushes, self.mean_array.copy(), self.sum_sq_diff_array.copy()


class ObservationFilter:
    """Each runner adds to a part of its own. Of two copies of a part, the longer is the later.

    So states can be merged in any order and any number of times. `origin` tells the statistics
    that were last loaded, since parts from before that must not come back.
    """

    def __init__(self, statistics: Json | None = None) -> None:
        """`statistics` are those of a weights file."""
        if statistics == {}:
            raise CheckpointError(
                "The saved observation filter is nested, or of an unknown kind. Restore the "
                "algorithm, and act with Actor(algo)."
            )
        given = statistics or {"count": 0, "mean": (), "squares": ()}
        self.demean, self.destd = given.get("demean", True), given.get("destd", True)
        self.clip = given.get("clip")
        loaded = _Moments(given["count"], given["mean"], given["squares"])
        origin = f"{loaded.num_pushes} {loaded.mean_array.sum()!r}" if statistics else None
        self._start(origin, {str(origin): loaded.as_part()})

    def _start(self, origin: str | None, parts: Mapping[str, Part]) -> None:
        self._origin, self._name, self._own = origin, uuid.uuid4().hex, _Moments()
        self._others = dict(parts)
        self._add_up()

    def _add_up(self) -> None:
        self.running_stats = _Moments()
        for part in (*self._others.values(), self._own.as_part()):
            self.running_stats.add(*part)

    def __call__(self, value: Array, update: bool = True) -> Array:
        """Entries that it has no statistics for, such as those of a mask, stay as they are."""
        flat, total = np.array(value, float).ravel(), self.running_stats
        if update:
            self._own.add(1, flat)
            total.add(1, flat)
        known = flat[: len(total.mean_array)]
        if self.demean:
            known -= total.mean_array[: len(known)]
        if self.destd:
            known /= self._deviations(len(known))
        if self.clip:
            np.clip(known, -self.clip, self.clip, out=known)
        is_double = getattr(value, "dtype", None) == np.float64
        return flat.reshape(np.shape(value)).astype(np.float64 if is_double else np.float32)

    def shift_and_scale(self, size: int) -> tuple[Array, Array]:
        """What it subtracts from each of that many entries, and then divides it by."""
        total, shift, scale = self.running_stats, np.zeros(size), np.ones(size)
        known = min(size, len(total.mean_array))
        if self.demean:
            shift[:known] = total.mean_array[:known]
        if self.destd:
            scale[:known] = self._deviations(known)
        return shift, scale

    def _deviations(self, size: int) -> Array:
        total = self.running_stats
        squares = np.maximum(total.sum_sq_diff_array[:size], 0)
        return np.sqrt(squares / max(total.num_pushes - 1, 1)) + _SMALL

    def state(self) -> Json:
        own = {self._name: self._own.as_part()} if self._own.num_pushes else {}
        return {
            **{"demean": self.demean, "destd": self.destd, "clip": self.clip},
            "running_stats": vars(_Moments(*self.running_stats.as_part())),
            **{"origin": self._origin, "parts": {**self._others, **own}},
        }

    def take(self, state: Json, *, overrules: bool) -> None:
        """A state of another origin replaces this one if it overrules, and is dropped if not."""
        if state["origin"] == self._origin:
            for name, part in state["parts"].items():
                if name != self._name and part[0] > self._others.get(name, (0,))[0]:
                    self._others[name] = part
            self._add_up()
        elif overrules:
            self._start(state["origin"], state["parts"])


def filter_for(filters: Mapping[str | None, _Filter], agent: AgentID) -> _Filter:
    """A policy has one filter, under None. RLlib's own and older files have one for each agent."""
    for name in (str(agent), None):
        if name in filters:
            return filters[name]
    if agent is None and len(filters) > 1:
        raise ConfigError(
            f"This policy has an observation filter for each of the agents {list(filters)}. "
            "Pass one of them as agent_id."
        )
    return next(iter(filters.values()))


def filtered(observation_filter: Callable[..., Array], observation: object, update: bool) -> object:
    """The real numbers of a nested observation pass end to end, and its whole numbers stay."""
    if type(observation) is np.ndarray and observation.dtype.kind == "f":
        return observation_filter(observation, update)
    import tree  # Ray brings it, and without Ray observations are flat

    leaves = tree.flatten(observation)
    reals = [i for i, leaf in enumerate(leaves) if np.asarray(leaf).dtype.kind == "f"]
    if reals:
        joined = observation_filter(np.concatenate([np.ravel(leaves[i]) for i in reals]), update)
        for i, piece in zip(
            reals, np.split(joined, np.cumsum([np.size(leaves[i]) for i in reals]))
        ):
            leaves[i] = piece.reshape(np.shape(leaves[i])).astype(np.asarray(leaves[i]).dtype)
    return tree.unflatten_as(observation, leaves)
