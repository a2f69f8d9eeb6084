"""Lets a TorchModelV2 of the user's read whether it is being trained."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

from rlshim._hooks import Order, hook
from rlshim._types import Batch


def tell_mode(model: torch.nn.Module) -> None:
    """RLlib's `is_training` is missing in DQN's loss, and on some releases true while acting."""
    for part in model.modules():
        is_users = any("forward" in vars(cls) and _is_users(cls) for cls in type(part).__mro__)
        if is_users and isinstance(part, TorchModelV2):
            hook(part, "forward", _in_own_mode, Order.CORRECTION)


def _is_users(cls: type) -> bool:
    return (
        not cls.__module__.startswith(("ray.", "rlshim.", "torch."))
        or ".examples." in cls.__module__
    )


def _in_own_mode(model: Any, forward: Any, /, input_dict: Batch, *args: Any, **kwargs: Any) -> Any:
    if hasattr(input_dict, "set_training"):
        input_dict.set_training(model.training)
    else:
        input_dict["is_training"] = model.training
    return forward(input_dict, *args, **kwargs)
