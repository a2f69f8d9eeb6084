"""An observation with room for a mask and for a central critic's state."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim.networks.layout import Layout, allows_an_action, flat_mask, leaves_of
from rlshim.spaces.codecs import Codec
from rlshim.spaces.convert import Box
from rlshim.spaces.flat_observations import FlatCodec


class PackedCodec(Codec):
    """`core` is the codec of the model's own input, and serves as it is if nothing is appended.

    `encode` leaves the state at zero, and an appended mask at all that is allowed.
    """

    def __init__(self, core: Codec, own_space: Any, layout: Layout) -> None:
        self.core, self.flat, self.layout = core, FlatCodec(own_space), layout
        self._rest = np.array([0] * layout.state + [1] * layout.appended_mask, np.float32)
        low = np.hstack([self.flat.space.low, np.where(self._rest, 0, -np.inf)]).astype(np.float32)
        high = np.hstack([self.flat.space.high, np.where(self._rest, 1, np.inf)]).astype(np.float32)
        super().__init__(Box(low, high, dtype=np.float32) if self._rest.size else core.space)

    @functools.cached_property
    def flags(self) -> Any:
        """The positions that hold 0 or 1 alone, and that a model may have to tell apart."""
        places = [range(self.layout.mask.start, self.layout.mask.stop)]
        places += [
            range(x.start, x.stop) for x in leaves_of(self.flat.leaves()) if x.choices or x.is_flags
        ]
        return np.array([position for place in places for position in place], int)

    def encode(self, value: Any) -> Any:
        if not self._rest.size:
            return self.core.encode(value)
        return np.concatenate([self.flat.encode(value), self._rest])

    def add_mask(self, encoded: Any, observation: Any, info: Any) -> bool:
        """Returns whether it allows an action. Where there is none, all are allowed."""
        layout = self.layout
        holder = info if layout.mask_is_in_info else observation
        given = holder.get(layout.mask_key) if isinstance(holder, Mapping) else None
        if given is None:
            return True
        mask = flat_mask(given, layout.choices)
        if layout.appended_mask:
            encoded[layout.mask] = mask > 0
        return allows_an_action(mask, layout.choices)
