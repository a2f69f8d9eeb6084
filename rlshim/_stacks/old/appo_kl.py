"""On Ray 1.11, APPO fails to read its KL from what its learner thread reports."""

from __future__ import annotations

import threading
from typing import Any, Iterable

import numpy as np

from rlshim._hooks import Order, hook
from rlshim._types import Json


def show_appo_its_kl(threads: Iterable[threading.Thread]) -> None:
    for thread in threads:
        if "outqueue" in vars(thread):  # a loader has none
            hook(vars(thread)["outqueue"], "put", _put_kl, Order.CORRECTION)


def _put_kl(queue: object, put: Any, /, result: tuple[int, Json]) -> None:
    """Nothing else is read from there. The thread gives one KL for each device."""
    rows, by_policy = result
    kls = {name: float(np.mean(stats["kl"])) for name, stats in by_policy.items() if "kl" in stats}
    put((rows, {name: {"learner_stats": {"kl": kl}} for name, kl in kls.items()}))
