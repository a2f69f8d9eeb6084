"""Adds a network's own term to the loss of a Policy or a Learner."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import tree

from rlshim._learning.updates import Updates
from rlshim._models.network import Minibatch, NetworkRunner, has_extra_loss
from rlshim._stacks.tensor_rows import ActionReader, network_runner_in
from rlshim._types import Batch, Module, RLlibConfig, Space
from rlshim.errors import ConfigError


class Rows(NamedTuple):
    """A minibatch as its stack has it. The first axes of each column are those of `rewards`."""

    obs: torch.Tensor
    next_obs: torch.Tensor
    actions: Any
    rewards: torch.Tensor
    is_real: torch.Tensor
    state: list[torch.Tensor]  # before each sequence, if the columns have an axis for time
    whole: Batch


def extra_loss_in(module: Module, actions: Space, config: RLlibConfig) -> ExtraLoss | None:
    runner = network_runner_in(module)
    if runner is None or not (has_extra_loss(runner.network) or _has_whole_loss(runner.network)):
        return None
    return ExtraLoss(runner, ActionReader(actions, config))


def _has_whole_loss(network: Any) -> bool:
    """Such a network stands for a ModelV2, which gets the loss and returns another."""
    return getattr(network, "has_whole_loss", False)


class ExtraLoss:
    def __init__(self, runner: NetworkRunner, read_actions: ActionReader) -> None:
        self.runner, self._read_actions = runner, read_actions

    def added_to(self, loss: torch.Tensor, rows: Rows, updates: Updates) -> torch.Tensor:
        network = self.runner.network
        if not rows.is_real.any():
            return loss
        if _has_whole_loss(network):
            total, figures = network.whole_loss(loss, rows)
        else:
            term, figures = _checked(network.extra_loss(self._minibatch(rows)), network)
            total = loss + term
        updates.note_own_figures(figures)
        return total

    def _minibatch(self, rows: Rows) -> Minibatch:
        real = rows.is_real
        obs, next_obs = (self.runner.observations(x[real].flatten(1)) for x in rows[:2])
        actions = tree.map_structure(lambda x: x[real].detach().cpu().numpy(), rows.actions)
        actions = self._read_actions(actions, real.device)
        return Minibatch(obs, actions, rows.rewards[real].float(), next_obs)


def _checked(returned: Any, network: object) -> tuple[torch.Tensor, Mapping[str, Any]]:
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    term, figures = returned if is_pair else (returned, {})
    if not (torch.is_tensor(term) and term.numel() == 1 and isinstance(figures, Mapping)):
        raise ConfigError(
            f"{type(network).__name__}.extra_loss() returned {returned!r:.80}. Return a tensor with "
            "one number, such as a mean over the rows, or that and a dict of figures."
        )
    return term.reshape(()), figures
