"""The first base of DQN's module, whose exploration takes a Q value of exactly 0 for a mask."""

from __future__ import annotations

from typing import Any

_NEARLY_ZERO = 1e-30


class QModuleMixin:
    def _qf_forward_helper(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        outputs = super()._qf_forward_helper(*args, **kwargs)  # type: ignore[misc]
        values = outputs["qf_preds"]
        return {**outputs, "qf_preds": values.add(values == 0, alpha=_NEARLY_ZERO)}
