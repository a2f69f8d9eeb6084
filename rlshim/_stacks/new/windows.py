"""Unpacks the windows of steps that the replay buffer gives a recurrent DQN as its observations."""

from __future__ import annotations

import torch

from rlshim._models.network import NetworkRunner


def unpacked_windows(
    runner: NetworkRunner, packed: torch.Tensor
) -> tuple[torch.Tensor, list[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]:
    """Return the steps, the state before them, and the index of each window's last step."""
    first = [part.to(packed.device) for part in runner.initial_state()]
    sizes = [1, 1, *(part.numel() for part in first)]
    length, has_state, *stored, steps = packed.split([*sizes, packed.shape[1] - sum(sizes)], 1)
    state = [
        torch.where(has_state > 0, own, start.flatten()).view(-1, *start.shape)
        for own, start in zip(stored, first)
    ]
    last = torch.arange(len(packed), device=packed.device), length[:, 0].long() - 1
    return steps.reshape(len(packed), -1, runner.layout.size), state, last


def last_of_windows(runner: NetworkRunner, packed: torch.Tensor) -> torch.Tensor:
    steps, _, last = unpacked_windows(runner, packed)
    return steps[last]
