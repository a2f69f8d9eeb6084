"""Puts rows on the device of a module, as the tensors that it takes."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
import tree

from rlshim._stacks.new.runner import modules_in
from rlshim._types import Learner


def stacked(rows: Sequence[Any], device: torch.device) -> Any:
    """Return one tensor for each leaf of the rows. Doubles become float32."""
    if type(rows[0]) is not np.ndarray and tree.is_nested(rows[0]):
        return tree.map_structure(lambda *leaves: stacked(leaves, device), *rows)
    array = np.array(rows)
    if array.dtype == np.float64:
        array = array.astype(np.float32)
    return torch.from_numpy(array).to(device)


def device_of(learner: Learner) -> torch.device:
    modules = modules_in(learner.module).values()
    weights = (weight for module in modules for weight in module.parameters())
    return next(weights, torch.zeros(0)).device
