"""Keeps PPO's KL coefficient in the state of a TensorFlow policy, where a release leaves it out."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._hooks import Order, hook
from rlshim._stacks.old.tensorflow_layers import write_variables
from rlshim._types import Json

_KEY = "current_kl_coeff"  # that of the releases that keep it


def keep_kl_coefficient(policy: Any) -> None:
    if hasattr(policy, "kl_coeff_val"):
        hook(policy, "get_state", _get_state, Order.GUARD)
        hook(policy, "set_state", _set_state, Order.GUARD)


def _get_state(policy: Any, own: Callable[[], Json]) -> Json:
    return {_KEY: policy.kl_coeff_val, **own()}


def _set_state(policy: Any, own: Callable[[Json], None], /, state: Json) -> None:
    saved = state.get(_KEY)  # RLlib may take it out
    own(state)
    if saved is not None and saved != policy.kl_coeff_val:
        policy.kl_coeff_val = saved
        write_variables(policy, [policy.kl_coeff], [saved])
