"""The first base of DQN's module: it explores by env steps, and takes no Q value of 0 for a mask."""

from __future__ import annotations

from typing import Any, Callable

EXPLORATION_IS_OVER = 10**12  # a step count past the end of any schedule
_NEARLY_ZERO = 1e-30


class QModuleMixin:
    rlshim_clock: Callable[[], int] | None = None  # of env steps, which some releases miscount

    def _forward_exploration(self, batch: Any, t: int = 0, **kwargs: Any) -> Any:
        steps = self.rlshim_clock() if self.rlshim_clock and t < EXPLORATION_IS_OVER else t
        return super()._forward_exploration(batch, t=steps, **kwargs)  # type: ignore[misc]

    def _qf_forward_helper(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        outputs = super()._qf_forward_helper(*args, **kwargs)  # type: ignore[misc]
        values = outputs["qf_preds"]
        return {**outputs, "qf_preds": values.add(values == 0, alpha=_NEARLY_ZERO)}
