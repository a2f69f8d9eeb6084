"""Runs a `Network` on the vectors that RLlib has."""

from __future__ import annotations

from typing import Any

import torch

from rlshim.networks.layout import Layout, Leaf, leaves_of, map_leaves


def unpacked(vectors: torch.Tensor, leaf: Leaf) -> torch.Tensor:
    if leaf.shape == vectors.shape[-1:] and not (leaf.choices or leaf.is_flags):
        return vectors  # it is the whole observation
    part = vectors[..., leaf.start : leaf.stop]
    if leaf.choices:
        picks = [(each > 0).float().argmax(-1) for each in part.split(list(leaf.choices), -1)]
        part = torch.stack(picks, -1)
    elif leaf.is_flags:
        part = (part > 0).float()
    return part.reshape(*vectors.shape[:-1], *leaf.shape)


class NetworkRunner(torch.nn.Module):
    """It takes and gives a recurrent state as a flat list."""

    def __init__(self, network: Any, leaves: Any, layout: Layout) -> None:
        super().__init__()
        self.rlshim_network = network  # weights are found by this name
        self._leaves, self._layout = leaves, layout
        self._state = network.initial_state()

    def train(self, mode: bool = True) -> NetworkRunner:
        """RLlib calls this in every step, and only the network has a mode."""
        self.rlshim_network.train(mode)
        return self

    def initial_state(self) -> list[torch.Tensor]:
        parts = [] if self._state is None else leaves_of(self._state)
        return [torch.as_tensor(part).detach().float().clone() for part in parts]

    def forward(
        self, vectors: torch.Tensor, state: list[torch.Tensor]
    ) -> tuple[Any, Any, list[Any]]:
        obs, layout = self.observations(vectors), self._layout
        if self._state is None:
            outputs, values = self.rlshim_network(obs)
        else:
            outputs, values, after = self.rlshim_network(obs, self.nested(state))
            state = leaves_of(_in_order_of(self._state, after))
        if layout.state:
            global_state = vectors[..., layout.core : layout.core + layout.state].float()
            values = self.rlshim_network.central_value(obs, global_state)
        return outputs, values, state

    def observations(self, vectors: torch.Tensor) -> Any:
        vectors = vectors.float()
        return map_leaves(lambda leaf: unpacked(vectors, leaf), self._leaves)

    def nested(self, state: list[torch.Tensor]) -> Any:
        parts = iter(state)
        return map_leaves(lambda _: next(parts), self._state)


def _in_order_of(model: Any, nested: Any) -> Any:
    if isinstance(model, dict):
        return {key: _in_order_of(part, nested[key]) for key, part in model.items()}
    return list(map(_in_order_of, model, nested)) if isinstance(model, (list, tuple)) else nested
