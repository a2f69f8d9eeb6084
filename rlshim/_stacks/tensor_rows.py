"""Gives rows of a batch to the user's code as tensors that are nested as the env's spaces are."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._codecs.actions import unsquashed
from rlshim._codecs.conversions import copier
from rlshim._codecs.specs import kind_of, spec_of
from rlshim._models.network import NetworkRunner
from rlshim._stacks.progress import spec_in
from rlshim._types import Module, RLlibConfig, Space


def network_runner_in(module: Module) -> NetworkRunner | None:
    """Return that of the network that learns, which comes before its target."""
    return next((part for part in module.modules() if isinstance(part, NetworkRunner)), None)


def as_tensor(column: Any, device: torch.device) -> torch.Tensor:
    tensor = torch.tensor(np.array(column), device=device)
    return tensor.float() if tensor.is_floating_point() else tensor


class ActionReader:
    """For the policy of this config whose model emits that space."""

    def __init__(self, emitted: Space, config: RLlibConfig) -> None:
        adapters = spec_in(config).adapter_config
        codecs = {name: adapters.codecs_of(name)[1] for name in adapters.own_spaces}
        name = next((x for x in codecs if codecs[x].space == emitted), next(iter(codecs)))
        own = adapters.own_spaces[name]["action"]
        self._decode, self._from_zero = codecs[name].convert, copier(spec_of(own))
        self._spaces = get_base_struct_from_space(emitted)
        self._unsquashes = bool(config["normalize_actions"])
        self._is_plain = kind_of(own) == kind_of(emitted) == "Discrete"

    def __call__(self, actions: Any, device: torch.device) -> Any:
        """It takes arrays with a row for each action, nested or laid side by side."""
        leaves, spaces = tree.flatten(actions), tree.flatten(self._spaces)
        if self._is_plain:
            return as_tensor(leaves[0], device).long().flatten()
        numbers = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves])
        edges = np.cumsum([int(np.prod(space.shape)) for space in spaces])[:-1]
        columns = [
            part.reshape(-1, *space.shape).astype(space.dtype)
            for part, space in zip(np.split(numbers, edges, 1), spaces)
        ]
        rows = [self._one(tree.unflatten_as(self._spaces, row)) for row in zip(*columns)]
        return tree.map_structure(lambda *leaves: _as_choices(as_tensor(leaves, device)), *rows)

    def _one(self, action: Any) -> Any:
        played = unsquashed(action, self._spaces) if self._unsquashes else action
        return self._from_zero(self._decode(played))


def _as_choices(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_floating_point() else tensor.long()
