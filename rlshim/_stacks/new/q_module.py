"""The first base of DQN's module wherever it acts: its clock, a Q value of 0, and its memory."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._stacks.mixing import add_mixin
from rlshim._types import Batch, Module, Settings

EXPLORATION_IS_OVER = 10**12  # a step count past the end of any schedule
_NEARLY_ZERO = 1e-30


def add_q_mixin(module: Module) -> bool:
    """Whether it is such a module."""
    if hasattr(module, "_qf_forward_helper"):
        remembers: Settings = getattr(module.encoder, "initial_state", dict)()
        add_mixin(RecurrentQMixin if remembers else QModuleMixin, module)
    return isinstance(module, QModuleMixin)


class QModuleMixin:
    rlshim_clock: Callable[[], int] | None = None  # of env steps, which some releases miscount

    def _steps(self, given: int) -> int:
        return self.rlshim_clock() if self.rlshim_clock and given < EXPLORATION_IS_OVER else given

    def _forward_exploration(self, batch: Batch, t: int = 0, **kwargs: Any) -> object:
        return super()._forward_exploration(batch, t=self._steps(t), **kwargs)  # type: ignore[misc]

    def _qf_forward_helper(self, *args: Any, **kwargs: object) -> Settings:
        outputs = super()._qf_forward_helper(*args, **kwargs)  # type: ignore[misc]
        values = outputs["qf_preds"]
        return {**outputs, "qf_preds": values.add(values == 0, alpha=_NEARLY_ZERO)}


class RecurrentQMixin(QModuleMixin):
    """For a recurrent `Network`. Its module in the learner shows RLlib no state."""

    encoder: Module
    epsilon_schedule: Any

    def get_initial_state(self) -> Settings:
        return self.encoder.initial_state()

    def _forward_inference(self, batch: Batch, **_: Any) -> Settings:
        return self._step(batch, 0.0)

    def _forward_exploration(self, batch: Batch, t: int = 0, **_: Any) -> Settings:
        self.epsilon_schedule.update(self._steps(t))
        return self._step(batch, float(self.epsilon_schedule.get_current_value()))

    def _step(self, batch: Batch, epsilon: float) -> Settings:
        import torch

        with torch.no_grad():
            encoded = self.encoder(batch)
        values = encoded["encoder_out"][0]
        if epsilon:
            explores = torch.rand_like(values[..., :1]) < epsilon
            values = torch.where(explores & values.isfinite(), torch.rand_like(values), values)
        return {"actions": values.argmax(-1), "state_out": encoded["state_out"]}
