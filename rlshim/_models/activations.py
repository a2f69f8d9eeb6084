"""Gives each activation function one name, whichever of RLlib's or torch's it came under."""

from __future__ import annotations

from typing import Any

_ACTIVATIONS = {"swish": "silu", "none": "linear", "identity": "linear"}

NORM_EPSILON = 1e-3  # of a layer norm, as in RLlib


def activation_name(given: Any) -> str:
    name = str(given).lower()
    return _ACTIVATIONS.get(name, name)
