"""Keeps a model from the actions that the mask in its input forbids."""

from __future__ import annotations

import torch

from rlshim.networks.layout import Layout

NEVER_LOGIT = -1e9  # finite, so that entropies and divergences stay so
NEVER_Q = float("-inf")  # the value that DQN's exploration and loss look for


def forbidden_in(vectors: torch.Tensor, layout: Layout) -> torch.Tensor:
    """True for each output that is forbidden. A mask that allows nothing forbids nothing.

    An entry is allowed if it is positive, which a filter that has seen one zero leaves true.
    """
    parts = (vectors[..., layout.mask] > 0).split(list(layout.choices), -1)
    forbidden = [~part & part.any(-1, keepdim=True) for part in parts]
    if len(forbidden) == 1 or not layout.enumerates:
        return forbidden[0] if len(forbidden) == 1 else torch.cat(forbidden, -1)
    combined = forbidden[0]
    for part in forbidden[1:]:
        combined = (combined[..., None] | part[..., None, :]).flatten(-2)
    return combined
