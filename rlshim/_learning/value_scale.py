"""`normalize_values`: a critic learns as if its targets were of size 1, and stays in the env's units.

A critic that outputs `scale * v` learns `v` by the error over `scale`. It comes to the same to divide
the value loss by the scale, and to multiply each step of the critic's last layer by it. So no stored
weight and no output is ever normalised, and a change of the scale moves no value.
"""

from __future__ import annotations

import contextlib
import math
import re
from typing import Iterator, MutableMapping

import torch

from rlshim._types import Module

_LEAST = 0.1  # or the noise of a critic that has seen no reward would be blown up
_MEMORY = 2000  # in rows
_CRITICS_NAME = re.compile("value|vf|critic")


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


def last_layer_of_critic(network: Module) -> list[torch.Tensor]:
    """Return the parameters of the one linear layer with one output that is named as a critic's.

    Call it after a backward pass. A target network has such a layer too, with no gradient.
    """
    layers = [
        layer
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear) and layer.out_features == 1
        if _CRITICS_NAME.search(name.lower()) and layer.weight.grad is not None
    ]
    return list(layers[0].parameters()) if len(layers) == 1 else []


@contextlib.contextmanager
def longer_steps(parameters: list[torch.Tensor], scale: float) -> Iterator[None]:
    """Multiply by the scale whatever an optimizer adds to these parameters inside the block."""
    before = [parameter.detach().clone() for parameter in parameters]
    yield
    for parameter, earlier in zip(parameters, before):
        parameter.data.sub_(earlier).mul_(scale).add_(earlier)
