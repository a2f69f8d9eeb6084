"""Acts as an old Policy did: on observations that are prepared, and with the model's own actions."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import spec_of
from rlshim._inference.live_policy import LivePolicy
from rlshim._inference.stored_policy import complete
from rlshim._types import Algorithm, Array, Memory


class RawPolicy(LivePolicy):
    """It applies no filter, and scales no action. An observation may be flat, or the env's own."""

    def __init__(self, algo: Algorithm, policy_id: str | None) -> None:
        super().__init__(algo, policy_id)
        self.inference, self.unsquashes = self.inference.unfiltered(), False
        emitted = spec_of(convert(self.inference.action_space))
        self.actions: Any = SimpleNamespace(spec=emitted, convert=lambda action: action)

    def _encoded(
        self, rows: list[Any], memories: list[Memory], masks: list[Any], global_state: Array = None
    ) -> tuple[list[Any], list[Any]]:
        if not all(map(self._is_flat, rows)):
            return super()._encoded(rows, memories, masks, global_state)
        vectors, allowed = zip(*map(self._completed, rows, memories, masks))
        return list(vectors), list(allowed)

    def _is_flat(self, row: Any) -> bool:
        shape = self.inference.observation_space.shape or ()
        sizes = (*shape, self.layout.core) if self.layout else shape
        return len(shape) == np.ndim(row if hasattr(row, "shape") else 0) == 1 and len(row) in sizes

    def _completed(self, row: Array, memory: Memory, mask: Any) -> tuple[Array, Array]:
        layout = self.layout
        if layout is None:
            return np.asarray(row, np.float32), None
        vector = np.zeros(layout.size, np.float32)
        vector[: len(row)] = row
        if len(row) == layout.core:
            complete(vector, layout, memory)
        if layout.redraws or layout.mask.stop > len(row):
            return vector, self._add_mask(vector, None, mask)
        return vector, (vector[layout.mask] > 0 if layout.choices else None)
