"""Hooks DQN's module wherever it acts, for its clock, for a Q value of 0, and for its memory."""

from __future__ import annotations

from typing import Any

from rlshim._hooks import Order, hook, is_hooked
from rlshim._types import Batch, Module, Settings

EXPLORATION_IS_OVER = 10**12  # a step count past the end of any schedule
_NEARLY_ZERO = 1e-30


def hook_q_module(module: Module) -> bool:
    """Return whether it is such a module."""
    if not hasattr(module, "_qf_forward_helper"):
        return False
    hook(module, "_qf_forward_helper", _without_zeros, Order.CORRECTION)
    hook(module, "_forward_exploration", _by_clock, Order.CORRECTION)
    # The encoder of a recurrent `Network` has a state, which the learner's module does not show.
    if getattr(module.encoder, "initial_state", dict)():
        hook(module, "get_initial_state", _networks_state, Order.STAND_IN)
        hook(module, "_forward_inference", _remember_greedily, Order.STAND_IN)
        hook(module, "_forward_exploration", _remember_exploring, Order.STAND_IN)
    return True


def remembers_by_network(module: Module) -> bool:
    return is_hooked(module, "get_initial_state")


def _without_zeros(module: Module, forward: Any, /, *args: Any, **kwargs: object) -> Settings:
    """RLlib's exploration never draws an action whose Q value is exactly 0."""
    outputs = forward(*args, **kwargs)
    values = outputs["qf_preds"]
    return {**outputs, "qf_preds": values.add(values == 0, alpha=_NEARLY_ZERO)}


def _by_clock(module: Module, explore: Any, /, batch: Batch, t: int = 0, **kwargs: Any) -> object:
    """Some releases miscount the env steps that the schedule of epsilon reads."""
    clock = vars(module).get("rlshim_clock")
    if clock and t < EXPLORATION_IS_OVER:
        t = clock.now()
    return explore(batch, t=t, **kwargs)


def _networks_state(module: Module, proceed: object) -> Settings:
    return module.encoder.initial_state()


def _remember_greedily(module: Module, proceed: object, /, batch: Batch, **_: Any) -> Settings:
    return _recurrent_step(module, batch, 0.0)


def _remember_exploring(
    module: Module, proceed: object, /, batch: Batch, t: int = 0, **_: Any
) -> Settings:
    module.epsilon_schedule.update(t)
    return _recurrent_step(module, batch, float(module.epsilon_schedule.get_current_value()))


def _recurrent_step(module: Module, batch: Batch, epsilon: float) -> Settings:
    import torch

    with torch.no_grad():
        encoded = module.encoder(batch)
    values = encoded["encoder_out"][0]
    if epsilon:
        explores = torch.rand_like(values[..., :1]) < epsilon
        values = torch.where(explores & values.isfinite(), torch.rand_like(values), values)
    return {"actions": values.argmax(-1), "state_out": encoded["state_out"]}
