"""From a model's outputs to the action that it emits, greedily or by chance."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlshim.acting.programs import Program
from rlshim.networks.layout import Layout


class Head:
    """`emitted` has the form of an action program, with its Dicts in the order of the outputs."""

    def __init__(self, acting: dict[str, Any], layout: Layout, seed: int | None) -> None:
        self._acting, self._layout, self._seed = acting, layout, seed
        self._chance: Any = None

    def action(self, outputs: Any, mask: Any, explore: bool) -> Any:
        if explore and self._chance is None:
            self._chance = np.random.default_rng(self._seed)
        if mask is not None:
            if self._layout.enumerates:
                first, *others = np.split(mask, np.cumsum(self._layout.choices)[:-1])
                for part in others:
                    first = np.outer(first, part).ravel()
                mask = first
            outputs = np.where(mask, outputs, -np.inf)
        return self._take(self._acting["emitted"], outputs, explore)[0]

    def _take(self, part: Program, outputs: Any, explore: bool) -> tuple[Any, Any]:
        """The action of this part, and the outputs that are left."""
        if "parts" in part:
            actions = {}
            for key, each in part["parts"]:
                actions[key], outputs = self._take(each, outputs, explore)
            return actions, outputs
        if part["kind"] == "choices":
            picks = []
            for count in part["choices"]:
                picks.append(self._choose(outputs[:count], explore))
                outputs = outputs[count:]
            return np.array(picks) if part["shape"] else picks[0], outputs
        size = len(part["low"])
        value = outputs[:size]
        if explore:
            value = value + np.exp(
                np.clip(outputs[size : 2 * size], -20, 20)
            ) * self._chance.normal(size=size)
        if self._acting["squashes"] == "always" or (explore and self._acting["squashes"]):
            value = np.tanh(value)
        low, high = np.array(part["low"], float), np.array(part["high"], float)
        if self._acting["unsquashes"] and np.isfinite([low, high]).all():
            value = low + (value + 1) * (high - low) / 2
        return value, outputs[2 * size :]

    def _choose(self, outputs: Any, explore: bool) -> int:
        epsilon = self._acting["epsilon"]
        if explore and epsilon is None:
            return int((outputs + self._chance.gumbel(size=len(outputs))).argmax())
        if explore and self._chance.random() < epsilon:
            return int(self._chance.choice(np.flatnonzero(outputs > -np.inf)))
        return int(outputs.argmax())
