"""An agent's previous action and reward, as the entries that an LSTM gets behind its observation."""

from __future__ import annotations

import functools
import operator
from typing import Any, Iterator

import numpy as np

from rlshim._codecs.specs import ActionPart, CodecSpec, KeyPath, Layout
from rlshim._types import Array


def action_parts(emitted: CodecSpec, is_scaled: bool, path: KeyPath = ()) -> Iterator[ActionPart]:
    if "parts" in emitted:
        for key, part in emitted["parts"]:
            yield from action_parts(part, is_scaled, (*path, key))
    elif "choices" in emitted:
        yield path, tuple(emitted["choices"]), len(emitted["choices"]), ()
    else:
        bounds = tuple(tuple(map(float, emitted[side])) for side in ("low", "high"))
        yield path, (), len(bounds[0]), bounds if is_scaled and np.isfinite(bounds).all() else ()


def previous_entries(layout: Layout, action: Any, reward: float) -> Array:
    """`action` is as RLlib gives it to an env. None, before the first, counts as all zeros."""
    entries: list[Any] = []
    for path, choices, size, bounds in layout.previous_action:
        value = np.zeros(size)
        if action is not None:
            value = np.ravel(functools.reduce(operator.getitem, path, action))
        if choices:
            value = np.concatenate([np.arange(n) == pick for n, pick in zip(choices, value)])
        elif bounds and action is not None:
            low, high = np.array(bounds)
            value = np.clip(2 * (value - low) / np.where(high > low, high - low, 1) - 1, -1, 1)
        entries.append(value)
    return np.concatenate([*entries, [reward] if layout.previous_reward else []]).astype(np.float32)
