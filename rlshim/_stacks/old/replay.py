"""Joins the rows that a replay buffer has drawn. RLlib's general way costs an eighth of an update."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from ray.rllib.policy.sample_batch import SampleBatch

from rlshim._hooks import Order, hook, is_hooked
from rlshim._types import Algorithm, Batch


def join_rows_quickly(algo: Algorithm) -> None:
    """Each policy's buffer is made with its first row, so this is repeated for each iteration."""
    for buffer in getattr(algo.local_replay_buffer, "replay_buffers", {}).values():
        if type(buffer).__module__.startswith("ray.") and not is_hooked(buffer, "_encode_sample"):
            hook(buffer, "_encode_sample", _joined, Order.STAND_IN)


def _joined(buffer: Any, rllibs_way: Any, /, slots: Sequence[int]) -> Batch:
    rows = [buffer._storage[slot] for slot in slots]
    if not (rows and _are_plain(rows)):
        return rllibs_way(slots)
    for slot in slots:
        buffer._hit_count[slot] += 1
    read = dict.__getitem__  # past SampleBatch's bookkeeping
    return SampleBatch({name: np.concatenate([read(x, name) for x in rows]) for name in rows[0]})


def _are_plain(rows: list[Any]) -> bool:
    """Tell whether they have the same columns, none of them nested, compressed or in sequences."""
    first = rows[0]
    if type(first) is not SampleBatch or "seq_lens" in first:
        return False
    are_arrays = all(type(column) is np.ndarray for column in dict.values(first))
    are_alike = all(row.keys() == first.keys() for row in rows)
    return are_arrays and are_alike and first["obs"].dtype.kind in "fiub"
