"""Keeps dropout and a batch's own statistics out of value targets."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from rlshim._hooks import Order, hook
from rlshim._types import Module


@contextlib.contextmanager
def evaluating(*networks: Module) -> Iterator[None]:
    """Each part gets its own mode back afterwards."""
    training = [part for network in networks for part in network.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def may_have_modes(network: Module) -> bool:
    """Tell whether it has a part of the user's. RLlib's and rlshim's own act alike in both modes."""
    packages = {type(part).__module__.partition(".")[0] for part in network.modules()}
    return not packages <= {"torch", "ray", "rlshim"}


def keep_evaluating(target_network: Module) -> None:
    hook(target_network, "train", _evaluate, Order.CORRECTION)
    target_network.eval()


def _evaluate(network: Module, set_mode: Any, /, mode: bool = True) -> Module:
    return set_mode(False)
