"""Takes the values that V-trace's true targets need from the learner's own forward pass.

Up to Ray 2.5 the env runner computes none, and a critic in each step would slow it by a tenth.
"""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import torch

from rlshim._helpers import replaced
from rlshim._hooks import Order, hooked
from rlshim._models.default_network import DefaultNetwork
from rlshim._stacks.old.rewards import GOES_ON
from rlshim._types import Batch, Module

NEXT_VALUES = "values_bootstrapped"


def can_use_learners_values(policy: Any) -> bool:
    """Several devices would each get a part of a batch, which may end inside an agent's piece."""
    return type(policy.model.runner.network) is DefaultNetwork and policy.config["num_gpus"] <= 1


@contextlib.contextmanager
def with_learners_values(model: Module, batch: Batch) -> Iterator[None]:
    """The batch comes with the next value of each piece's last row. In the block it has all."""
    network = model.runner.network
    outputs, get_values, state = network.on_vectors(batch["obs"].flatten(1).float(), [])
    values = get_values()

    def same_pass(*_: object) -> tuple[Any, ...]:
        return outputs, lambda: values, state

    known = values.detach()
    next_values = torch.where(batch[GOES_ON] > 0, known.roll(-1), batch[NEXT_VALUES])
    columns = {"vf_preds": known, NEXT_VALUES: next_values}
    with replaced(batch, **columns), hooked(network, "on_vectors", same_pass, Order.CORRECTION):
        yield
