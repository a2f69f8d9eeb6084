"""The base class of a network that trains on every release and both API stacks."""

from __future__ import annotations

from typing import Any

import torch


class Network(torch.nn.Module):
    """Its constructor gets `(observation_space, num_outputs, **network_config)`.

    It also gets `action_space` and `state_size`, the width of a central critic's state, if it
    names them. Observations are nested as the env's space is, with the batch first: Discrete and
    MultiDiscrete as int64 counted from zero, and all else as float32.
    """

    def forward(self, obs: Any, *state: Any) -> Any:
        """Return outputs of shape (B, num_outputs) and values of shape (B,).

        For DQN the outputs are the Q values, and the values are None. A recurrent network takes
        `(obs, state)` with obs as (B, T, ...), returns outputs and values with both axes, and
        returns the state after the last step as a third result.
        """
        raise NotImplementedError(f"{type(self).__name__} has no forward(). Define it.")

    def initial_state(self) -> Any:
        """For a recurrent network: a tensor, or a list, tuple or dict of them, with no batch axis."""
        return None

    def central_value(self, obs: Any, global_state: torch.Tensor) -> torch.Tensor:
        """Under `centralized_critic`, the values, in place of those of `forward`.

        `global_state` is float32, with the axes of a batch of `obs` and then `state_size` entries.
        """
        raise NotImplementedError(
            f"centralized_critic needs {type(self).__name__}.central_value(obs, global_state). "
            "Define it, and return one value for each row."
        )
