"""What checkpoint format 2 built into RLlib's own modules: a central critic, and images in a Dict."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog

from rlshim._codecs.gym_spaces import Box
from rlshim._models.network import unpacked
from rlshim._models.spec import ModelSpec
from rlshim._stacks.new.wrapped_catalog import WrappedCatalog, encode, wrap
from rlshim._types import Batch, Module, Settings, Space


class Format2Catalog(WrappedCatalog):
    @classmethod
    def _get_encoder_config(
        cls, observation_space: Space, model_config_dict: Any, **kwargs: object
    ) -> Any:
        if cls.model_spec.images and not model_config_dict.get("use_lstm"):  # whose tokenizer it is
            return ImagesAndRestConfig(cls.model_spec, model_config_dict)
        return super()._get_encoder_config(observation_space, model_config_dict, **kwargs)

    def build_actor_critic_encoder(self, framework: str) -> Module:
        whole, layout = super().build_actor_critic_encoder(framework), self.model_spec.layout
        if layout.state and not self.model_spec.network:
            wide = Box(-np.inf, np.inf, (layout.core + layout.state,), np.float32)
            critic = Catalog._get_encoder_config(wide, self._model_config_dict).build(framework)
            seen = layout._replace(core=wide.shape[0], choices=())
            whole.critic_encoder = wrap(critic, encode, seen, wide.shape)
        return whole


class ImagesAndRestConfig:
    """Each image passes a CNN. Their outputs and the other entries then pass one MLP."""

    def __init__(self, model_spec: ModelSpec, model_config: Settings) -> None:
        def config_for(*shape: int) -> Any:
            return Catalog._get_encoder_config(
                Box(-np.inf, np.inf, shape, np.float32), model_config
            )

        self.images, self.input_dims = model_spec.images, (model_spec.layout.core,)
        self.cnns = [config_for(*image.shape) for image in self.images]
        rest = model_spec.layout.core - sum(image.stop - image.start for image in self.images)
        self.mlp = config_for(rest + sum(int(cnn.output_dims[0]) for cnn in self.cnns))
        self.output_dims = self.mlp.output_dims

    def build(self, framework: str) -> ImagesAndRest:
        return ImagesAndRest(self, framework)


class ImagesAndRest(torch.nn.Module):
    def __init__(self, config: ImagesAndRestConfig, framework: str) -> None:
        super().__init__()
        self.config, self.mlp = config, config.mlp.build(framework)
        self.cnns = torch.nn.ModuleList(cnn.build(framework) for cnn in config.cnns)

    def forward(self, batch: Batch, **_: Any) -> Any:
        vectors, parts, done = batch["obs"], [], 0
        for image, cnn in zip(self.config.images, self.cnns):
            parts += [
                vectors[..., done : image.start],
                cnn({"obs": unpacked(vectors, image)})[ENCODER_OUT],
            ]
            done = image.stop
        return self.mlp({"obs": torch.cat([*parts, vectors[..., done:]], -1)})
