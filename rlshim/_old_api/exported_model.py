"""Lets rlshim's networks be called as a TorchModelV2 is, and writes the `model.pt` of a policy."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import tree
from ray import cloudpickle

from rlshim._hooks import Order, hook, is_hooked, provide
from rlshim._models.network import NEVER_LOGIT, NetworkRunner, forbidden_in
from rlshim._stacks.tensor_rows import network_runner_in
from rlshim._storing import stored
from rlshim._types import Module
from rlshim.errors import ConfigError, UnsupportedError


@stored
class CalledAsModelV2(torch.nn.Module):
    """It takes flat observations, and gives the outputs with their mask applied."""

    def __init__(self, runner: NetworkRunner) -> None:
        super().__init__()
        self.runner, self._values = runner, None

    def get_initial_state(self) -> list[torch.Tensor]:
        return self.runner.initial_state()

    def forward(
        self, input_dict: Any, state: Any = None, seq_lens: Any = None
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        layout = self.runner.layout
        rows = torch.as_tensor(input_dict["obs"]).float().flatten(1)
        if not layout.core <= rows.shape[1] <= layout.size or rows.shape[1] < layout.mask.stop:
            raise ConfigError(
                f"The model got observations of width {rows.shape[1]}, and needs {layout.size}. Pass "
                "them through the worker's preprocessor, or use rlshim.Actor."
            )
        rows = torch.nn.functional.pad(rows, (0, layout.size - rows.shape[1]))
        state = list(map(torch.as_tensor, state)) if self.get_initial_state() else []
        vectors = rows.reshape(len(state[0]), -1, layout.size) if state else rows
        outputs, self._values, after = self.runner(vectors, state)
        outputs = outputs.flatten(0, -2)
        if layout.choices and not layout.redraws:
            outputs = outputs.masked_fill(forbidden_in(rows, layout), NEVER_LOGIT)
        return outputs, after

    def value_function(self) -> torch.Tensor:
        if self._values is None:
            raise UnsupportedError(
                'Call the model itself before value_function(), or read "vf_preds" in the extras '
                "that compute_single_action returns."
            )
        return self._values().flatten()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_values": None}


def model_in(module: Module) -> Module:
    """Return the user's ModelV2 or `Network`, or rlshim's, or else RLlib's own."""
    runner = network_runner_in(module)
    if runner is None:
        return module
    network = runner.network
    if not getattr(network, "reads_model_config", False):
        return network.model if getattr(network, "takes_vectors", False) else network
    if not is_hooked(network, "forward"):
        old = CalledAsModelV2(runner)
        provide(network, "value_function", old.value_function)
        provide(network, "get_initial_state", old.get_initial_state)
        hook(network, "forward", _Either(old), Order.OLD_API)
    return network


class _Either:
    """It tells a call in the manner of a ModelV2 from one of a `Network`."""

    def __init__(self, old: CalledAsModelV2) -> None:
        self._old = old

    def __call__(self, network: Any, forward: Any, /, *args: Any, **named: Any) -> Any:
        given: Any = args[0] if args else named.get("input_dict")
        is_old = isinstance(given, Mapping) and not tree.is_nested(given.get("obs", {}))
        is_own = is_old and len(args) == 1 and self._has_keys(set(given))
        return (self._old if is_old and not is_own else forward)(*args, **named)

    def _has_keys(self, keys: set[str]) -> bool:
        runner = self._old.runner
        own = runner.observations(torch.zeros(1, runner.layout.size))
        return isinstance(own, Mapping) and set(own) == keys


def write_model(module: Module, folder: str) -> None:
    """It takes a Policy's model or an RLModule."""
    runner = network_runner_in(module)
    model = module if runner is None else model_in(module)
    if runner is not None and model is runner.network:
        model = CalledAsModelV2(runner)
    Path(folder).mkdir(parents=True, exist_ok=True)
    torch.save(model, Path(folder, "model.pt"), pickle_module=cloudpickle)
