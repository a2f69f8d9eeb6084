"""Draws a choice without making torch's distribution, which takes a tenth of the sampling."""

from __future__ import annotations

import functools
from typing import Any

import torch

from rlshim._releases.members import owner_named

STOCK_CATEGORICAL = owner_named("ModuleCategorical")


class QuickCategorical(STOCK_CATEGORICAL):  # type: ignore[misc, valid-type]
    def __init__(self, logits: torch.Tensor) -> None:
        self.logits, self.probs = logits, None

    @classmethod
    def from_logits(cls, logits: torch.Tensor, **options: object) -> Any:
        return STOCK_CATEGORICAL.from_logits(logits, **options) if options else cls(logits)

    @functools.cached_property
    def _dist(self) -> torch.distributions.Categorical:
        """RLlib's other methods ask this one."""
        return torch.distributions.Categorical(logits=self.logits, validate_args=False)

    def sample(self, **options: object) -> torch.Tensor:
        if options or self.logits.dim() != 2:
            return super().sample(**options)
        return torch.multinomial(self.logits.softmax(-1), 1, True)[:, 0]

    def logp(self, value: torch.Tensor, **options: object) -> torch.Tensor:
        if self.logits.requires_grad or value.shape != self.logits.shape[:-1]:
            return super().logp(value, **options)
        return self.logits.log_softmax(-1).gather(-1, value.long().unsqueeze(-1)).squeeze(-1)
