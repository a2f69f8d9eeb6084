"""Puts mixins in front of the objects that learn, and sets their optimizers' options."""

from __future__ import annotations

import functools
import re
from typing import Any

from rlshim._hooks import change_class
from rlshim._releases.rllib_names import ALGORITHM_OF_CLASS
from rlshim._types import Module, Settings


def algorithm_of(cls: type) -> str | None:
    """Return the algorithm whose torch loss this class has, or inherits."""
    names = (base.__name__ for base in cls.__mro__ if base.__module__.startswith("ray.rllib"))
    prefixes = (re.split("Torch", name)[0] for name in names if "Torch" in name)
    return next(filter(None, map(ALGORITHM_OF_CLASS.get, prefixes)), None)


@functools.lru_cache(maxsize=None)
def with_mixin(mixin: type, cls: Any) -> type:
    """It keeps the name, under which the old stack stores a policy's class."""
    if issubclass(cls, mixin):
        return cls
    return type(cls)(cls.__name__, (mixin, cls), {"rlshim_algorithm": algorithm_of(cls)})


def add_mixin(mixin: type, instance: Module) -> None:
    """Put a mixin in front of the class of an object that RLlib has built without it."""
    own_class: Any = type(instance)
    change_class(instance, with_mixin(mixin, own_class))


def mend_optimizer(optimizer: Any) -> None:
    """A restore turns its options into tensors, on which Adam can fail, and its weights' numbers too.

    torch then finds no weight for any saved moment, and starts afresh in silence.
    """

    def plain(value: Any) -> object:
        if isinstance(value, (tuple, list)):
            return type(value)(map(plain, value))
        if getattr(value, "shape", None) != ():
            return value
        number = value.item()  # a float has passed through float32
        return float(f"{number:.7g}") if isinstance(number, float) else number

    for group in optimizer.param_groups:
        group.update({name: plain(value) for name, value in group.items() if name != "params"})
    weights = [x for group in optimizer.param_groups for x in group["params"]]
    for number in [key for key in optimizer.state if isinstance(key, int)]:
        moments = optimizer.state.pop(number).items()
        optimizer.state[weights[number]] = {
            name: x.to("cpu" if name == "step" else weights[number].device, copy=True)
            for name, x in moments
        }


def set_options(options_by_policy: dict[str, Settings], policy_id: str, optimizer: Any) -> None:
    options = options_by_policy.get(policy_id, {})
    for group in optimizer.param_groups:
        group.update(options)
    if options.get("amsgrad"):
        for state in optimizer.state.values():
            state.setdefault("max_exp_avg_sq", state["exp_avg_sq"].clone())
