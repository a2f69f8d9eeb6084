"""What a policy thinks of an observation."""

from __future__ import annotations

import dataclasses

import numpy as np

from rlshim._codecs.specs import CodecSpec, Layout, leaf_specs, refuse_nan
from rlshim._types import Array


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What `Actor.predict` returns. A field is None where the policy has no such thing."""

    probabilities: Array
    q_values: Array
    value: float | None
    outputs: Array


def by_output(mask: Array, layout: Layout) -> Array:
    """True for each output that the mask allows."""
    if mask is None or not layout.enumerates:
        return mask
    first, *others = np.split(mask, np.cumsum(layout.choices)[:-1])
    for part in others:
        first = np.outer(first, part).ravel()
    return first


def prediction(
    outputs: Array, value: Array, allowed: Array, emitted: CodecSpec, is_q: bool
) -> Prediction:
    outputs = np.where(
        True if allowed is None else allowed, refuse_nan(outputs), np.float32("-inf")
    )
    if is_q:
        return Prediction(None, outputs, float(outputs.max()), outputs)
    shares, start = [], 0
    for leaf in leaf_specs(emitted):
        for count in leaf.get("choices", ()):
            odds = np.exp(outputs[start : start + count] - outputs[start : start + count].max())
            shares.append(odds / odds.sum())
            start += count
        start += 0 if "choices" in leaf else 2 * len(leaf["low"])
    probabilities = np.concatenate(shares) if shares else None
    return Prediction(
        probabilities, None, None if value is None else float(np.ravel(value)[0]), outputs
    )
