"""Follows one policy's updates: its critic's scale, its figures, and whether it has diverged."""

from __future__ import annotations

import math
from typing import Any, Container, ContextManager, Iterable, Mapping, MutableMapping

import numpy as np
import torch

from rlshim._learning.last_layer import last_layer_of_critic, longer_steps
from rlshim._learning.value_scale import ValueScale
from rlshim._types import Array, Module

_USUAL_SCALE = 5.0  # at which the `vf_loss_coeff` of APPO and IMPALA counts as it is
_MOST_SKIPPED = 10  # updates in a row, for gradients that are not finite


class Updates:
    def __init__(
        self, scales: MutableMapping[str, float], policy_id: str, algorithm: str | None
    ) -> None:
        self._scale = ValueScale(scales, policy_id)
        # PPO standardises its advantages. Those of V-trace are as large as the values' errors.
        self._has_unit_advantages = algorithm == "PPO"
        self._squares, self._skipped = 0.0, 0
        self._network: Module = None
        self._last_layer: list[torch.Tensor] = []  # of its critic
        self.figures: dict[str, float] = {}
        self._own_figures: dict[str, tuple[float, int]] = {}  # each sum, with its count
        self.fault: str | None = None  # why training must stop

    def note_targets(self, targets: Array, values: Array) -> None:
        rows = len(targets)
        if not rows:
            return
        (_, spread), (gap, unexplained) = map(_mean_and_variance, (targets, targets - values))
        self._scale.observe(spread, gap, rows)
        if spread:
            self.figures["explained_variance"] = max(1 - unexplained / spread, -1.0)

    @property
    def scale(self) -> float:
        return self._scale.size

    def normalised(self, vf_loss_coeff: float) -> float:
        if self._has_unit_advantages:
            return vf_loss_coeff / self.scale**2
        return vf_loss_coeff * _USUAL_SCALE / self.scale

    def note_loss(self, loss: torch.Tensor) -> None:
        number = float(torch.as_tensor(loss).detach().sum())
        if not math.isfinite(number):
            self.fault = f"its loss is {number}"

    def note_own_figures(self, figures: Mapping[str, Any]) -> None:
        """Note those of the network's extra loss."""
        for name, value in figures.items():
            total, count = self._own_figures.get(name, (0.0, 0))
            number = float(torch.as_tensor(value).detach().float().mean())
            self._own_figures[name] = total + number, count + 1

    def take_own_figures(self) -> dict[str, float]:
        """Return their means since the last call."""
        taken, self._own_figures = self._own_figures, {}
        return {name: total / count for name, (total, count) in taken.items()}

    def note_gradients(self, gradients: Iterable[torch.Tensor | None]) -> None:
        """Call it before they are clipped, for each of the policy's optimizers."""
        norms = [
            torch.linalg.vector_norm(x) for x in gradients if x is not None and not x.is_sparse
        ]
        if norms:
            self._squares += float(torch.stack(norms).double().square().sum())

    def may_step(self) -> bool:
        """Tell whether the gradients since the last call may be applied. The weights stay finite."""
        norm, self._squares = math.sqrt(self._squares), 0.0
        if math.isfinite(norm):
            self._skipped = 0
            if norm:  # else no row of the batch was this policy's
                self.figures["gradient_norm"] = norm
        else:
            self._skipped += 1
        if self._skipped >= _MOST_SKIPPED and not self.fault:
            self.fault = f"its gradients were not finite in {_MOST_SKIPPED} updates in a row"
        return not (self.fault or self._skipped)

    def take_fault(self) -> str | None:
        """The run may go on afterwards, such as from a checkpoint."""
        fault, self.fault = self.fault, None
        if fault:
            self._skipped = 0
        return fault

    def normalised_step(self, network: Module, scale: float) -> ContextManager[None]:
        """Return the block for the optimizer's step."""
        if network is not self._network or not self._last_layer:
            self._network, self._last_layer = network, last_layer_of_critic(network)
        parameters = [x for x in self._last_layer if x.grad is not None]
        if self._has_unit_advantages:  # the loss was divided by the scale twice
            for parameter in parameters:  # so Adam's moments stay right when the scale changes
                parameter.grad.mul_(scale)
        return longer_steps(parameters, scale)


class UpdatesByPolicy:
    """It has no hold on its Learner, so that a connector may keep it."""

    def __init__(self, scales: MutableMapping[str, float], algorithm: str | None) -> None:
        self._scales, self._algorithm = scales, algorithm
        self._by_policy: dict[str, Updates] = {}

    def of(self, policy_id: str) -> Updates:
        if policy_id not in self._by_policy:
            self._by_policy[policy_id] = Updates(self._scales, policy_id, self._algorithm)
        return self._by_policy[policy_id]

    def forget_all_but(self, policy_ids: Container[str]) -> None:
        """Each holds its network, which a league may have removed."""
        self._by_policy = {name: x for name, x in self._by_policy.items() if name in policy_ids}


def _mean_and_variance(column: Array) -> tuple[float, float]:
    """It runs for each minibatch, where NumPy's `var` takes five times as long."""
    numbers = np.float64(column).ravel()
    mean = float(numbers.sum()) / len(numbers)
    distances = numbers - mean
    return mean, float(distances @ distances) / len(numbers)
