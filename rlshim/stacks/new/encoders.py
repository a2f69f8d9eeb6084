"""The encoders that a planned catalog builds, with the configs that RLlib expects of them."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.models.configs import RecurrentEncoderConfig

from rlshim.networks.masking import NEVER_LOGIT, NEVER_Q, forbidden_in
from rlshim.networks.runner import unpacked
from rlshim.settings.context import PROFILE
from rlshim.spaces.convert import Box
from rlshim.stacks.blueprint import Blueprint
from rlshim.weights.layer_names import disguised, undisguised


class _Glue(torch.nn.Module):
    """It has no mode and no hooks. RLlib sets each module's mode twice in every step."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def train(self, mode: bool = True) -> _Glue:
        return self


class NetworkEncoder(_Glue):
    """Its embedding is the pair of the network's outputs and values, so the heads only pick."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.runner, self._layout = blueprint.runner(), blueprint.layout
        self._never = NEVER_Q if blueprint.is_q else NEVER_LOGIT
        self._names = [f"state_{i}" for i in range(len(self.runner.initial_state()))]
        if PROFILE.withholds_weights_by_name:
            self._register_state_dict_hook(_disguise_names)
            self._register_load_state_dict_pre_hook(functools.partial(_rename, undisguised))

    def train(self, mode: bool = True) -> _Glue:
        self.runner.train(mode)
        return self

    def get_initial_state(self) -> dict[str, Any]:
        return dict(zip(self._names, self.runner.initial_state()))

    def forward(self, batch: Any, **_: Any) -> dict[str, Any]:
        outputs, values, state = self.runner.forward(
            batch["obs"], [batch["state_in"][name] for name in self._names]
        )
        if self._layout.choices:
            outputs = outputs.masked_fill(forbidden_in(batch["obs"], self._layout), self._never)
        results = {ENCODER_OUT: (outputs, values)}
        return {**results, "state_out": dict(zip(self._names, state))} if state else results


def _disguise_names(module: Any, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    _rename(disguised, state, prefix)


def _rename(change: Callable[[str], str], state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(prefix)]:
        state[prefix + change(name[len(prefix) :])] = state.pop(name)


class OutputsHead(_Glue):
    def forward(self, pair: tuple[Any, Any]) -> Any:
        return pair[0]


class ValuesHead(_Glue):
    def forward(self, pair: tuple[Any, Any]) -> Any:
        return pair[1].unsqueeze(-1)


class _NetworkConfig:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint

    @property
    def output_dims(self) -> tuple[int]:
        return (self._blueprint.arguments["num_outputs"] + 1,)

    def build(self, framework: str) -> NetworkEncoder:
        return NetworkEncoder(self._blueprint)


class _RecurrentNetworkConfig(_NetworkConfig, RecurrentEncoderConfig):
    """RLlib tells a recurrent encoder by this base."""


def network_config(blueprint: Blueprint) -> _NetworkConfig:
    return (_RecurrentNetworkConfig if blueprint.is_recurrent else _NetworkConfig)(blueprint)


class ImagesAndRestConfig:
    """Each image passes a CNN. Their outputs and the other entries then pass one MLP."""

    def __init__(self, blueprint: Blueprint, model_config: dict[str, Any]) -> None:
        def config_for(*shape: int) -> Any:
            return Catalog._get_encoder_config(
                Box(-np.inf, np.inf, shape, np.float32), model_config
            )

        self.images, self.input_dims = blueprint.images, (blueprint.layout.core,)
        self.cnns = [config_for(*image.shape) for image in self.images]
        rest = blueprint.layout.core - sum(image.stop - image.start for image in self.images)
        self.mlp = config_for(rest + sum(int(cnn.output_dims[0]) for cnn in self.cnns))
        self.output_dims = self.mlp.output_dims

    def build(self, framework: str) -> ImagesAndRest:
        return ImagesAndRest(self, framework)


class ImagesAndRest(torch.nn.Module):
    def __init__(self, config: ImagesAndRestConfig, framework: str) -> None:
        super().__init__()
        self.config, self.mlp = config, config.mlp.build(framework)
        self.cnns = torch.nn.ModuleList(cnn.build(framework) for cnn in config.cnns)

    def forward(self, batch: Any, **_: Any) -> Any:
        vectors, parts, done = batch["obs"], [], 0
        for image, cnn in zip(self.config.images, self.cnns):
            parts += [
                vectors[..., done : image.start],
                cnn({"obs": unpacked(vectors, image)})[ENCODER_OUT],
            ]
            done = image.stop
        return self.mlp({"obs": torch.cat([*parts, vectors[..., done:]], -1)})
