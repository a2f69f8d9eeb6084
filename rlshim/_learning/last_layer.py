"""Finds the last layer of a torch critic, and lengthens its steps by the scale of the values."""

from __future__ import annotations

import contextlib
import re
from typing import Iterator

import torch

from rlshim._types import Module

_CRITICS_NAME = re.compile("value|vf|critic")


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
