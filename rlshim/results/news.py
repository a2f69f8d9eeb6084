"""Brings the samplers' journals to the main process."""

from __future__ import annotations

import functools
import pickle
import time
import uuid
from typing import Any, NamedTuple

from ray.experimental import internal_kv as store

from rlshim.results.logger import Entry
from rlshim.results.summaries import Summary
from rlshim.stacks import Algorithm, Stack
from rlshim.stacks.interface import Sampler
from rlshim.stacks.journal import journal_of

_FEW_STEPS = 5  # not worth a call to the cluster's store


class News(NamedTuple):
    steps: int
    episodes: list[Summary]
    logged: list[Entry]
    warnings: dict[str, str]


def collect(
    stack: Stack, algo: Algorithm, channel: str | None, *, evaluation: bool = False
) -> News:
    """With a `channel`, remote samplers from now on leave each fragment's news in Ray's store."""
    parts = stack.on_samplers(algo, functools.partial(_take, channel), evaluation=evaluation)
    left = []
    for key in sorted(store._internal_kv_list(channel)) if channel else ():
        left.append(pickle.loads(store._internal_kv_get(key)))
        store._internal_kv_del(key)
    return joined([*left, *parts])


def joined(parts: list[Any]) -> News:
    steps, episodes, logged, warnings = zip((0, [], [], {}), *parts)
    return News(
        sum(steps),
        [episode for part in episodes for episode in part],
        [entry for part in logged for entry in part],
        {kind: text for part in warnings for kind, text in part.items()},
    )


def _take(channel: str | None, sampler: Sampler) -> Any:
    journal = journal_of(sampler)
    journal.channel = channel if getattr(sampler, "worker_index", None) else None
    return journal.take()


def leave_in_store(sampler: Sampler) -> None:
    """The fragment that it has just sampled will be trained on even if the sampler then dies."""
    journal = journal_of(sampler)
    if journal.channel and (journal.episodes or journal.steps >= _FEW_STEPS):
        key = f"{journal.channel}/{time.time_ns()}-{uuid.uuid4().hex}"
        store._internal_kv_put(key, pickle.dumps(journal.take()))
