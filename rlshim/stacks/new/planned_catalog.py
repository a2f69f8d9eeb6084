"""A `Network`, or RLlib's default model with a mask, a central critic or images in a Dict.

The catalog alone changes, so each release's own module does the rest and no weight changes its name.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog

from rlshim.networks.layout import Layout
from rlshim.networks.masking import NEVER_LOGIT, NEVER_Q, forbidden_in
from rlshim.spaces.convert import Box
from rlshim.stacks.blueprint import Blueprint
from rlshim.stacks.new import encoders


class PlannedCatalog:
    """The first base of a subclass of the algorithm's Catalog."""

    blueprint: Blueprint
    latent_dims: Any
    _model_config_dict: dict[str, Any]

    def __init__(self, observation_space: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(self.blueprint.core_space, *args, **kwargs)  # type: ignore[call-arg]

    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: Any, **kwargs: Any
    ) -> Any:
        if cls.blueprint.network:
            return encoders.network_config(cls.blueprint)
        if cls.blueprint.images and not model_config_dict.get("use_lstm"):  # whose tokenizer it is
            return encoders.ImagesAndRestConfig(cls.blueprint, model_config_dict)
        return super()._get_encoder_config(observation_space, model_config_dict, **kwargs)  # type: ignore[misc]

    def build_encoder(self, framework: str) -> Any:
        return self._unpacking(super().build_encoder(framework), masks=True)  # type: ignore[misc]

    def build_actor_critic_encoder(self, framework: str) -> Any:
        whole, layout = super().build_actor_critic_encoder(framework), self.blueprint.layout  # type: ignore[misc]
        for name, encoder in list(whole.named_children()):
            if name == "critic_encoder" and layout.state:
                wide = Box(-np.inf, np.inf, (layout.core + layout.state,), np.float32)
                whole.critic_encoder = Catalog._get_encoder_config(
                    wide, self._model_config_dict
                ).build(framework)
                _wrap(
                    whole.critic_encoder,
                    _encode,
                    layout._replace(core=wide.shape[0], choices=()),
                    wide.shape,
                )
            else:
                self._unpacking(encoder, masks=name != "critic_encoder")
        return whole

    def build_pi_head(self, framework: str) -> Any:
        return self._masking(super().build_pi_head, framework, NEVER_LOGIT)  # type: ignore[misc]

    def build_af_head(self, framework: str) -> Any:
        return self._masking(super().build_af_head, framework, NEVER_Q)  # type: ignore[misc]

    def build_vf_head(self, framework: str) -> Any:
        if self.blueprint.network:
            return encoders.ValuesHead()
        return _wrap(super().build_vf_head(framework), _value, self.latent_dims[0])  # type: ignore[misc]

    def _unpacking(self, encoder: Any, *, masks: bool) -> Any:
        layout = self.blueprint.layout
        if self.blueprint.network:
            return encoder
        return _wrap(
            encoder,
            _encode,
            layout if masks else layout._replace(choices=()),
            self.blueprint.core_space.shape,
        )

    def _masking(self, build: Any, framework: str, never: float) -> Any:
        if self.blueprint.network:
            return encoders.OutputsHead()
        head = build(framework)
        return (
            _wrap(head, _mask, self.latent_dims[0], never)
            if self.blueprint.layout.choices
            else head
        )


def _wrap(module: Any, function: Any, *arguments: Any) -> Any:
    """A copy of the module, such as a target network, gets a wrapper of its own."""
    module.forward = functools.partial(function, module, *arguments)
    return module


def _encode(encoder: Any, layout: Layout, shape: tuple[int, ...], batch: Any, **kwargs: Any) -> Any:
    """What is forbidden travels to the head behind the embedding."""
    vectors = batch["obs"]
    core = (
        vectors[..., : layout.core].reshape(*vectors.shape[:-1], *shape)
        if vectors.shape[-len(shape) :] != shape
        else vectors
    )
    state = {"state_in": batch["state_in"]} if "state_in" in batch else {}
    results = type(encoder).forward(encoder, {"obs": core, **state}, **kwargs)
    if layout.choices:
        results[ENCODER_OUT] = torch.cat(
            [results[ENCODER_OUT], forbidden_in(vectors, layout).float()], -1
        )
    return results


def _mask(head: Any, width: int, never: float, embedding: Any) -> Any:
    outputs = type(head).forward(head, embedding[..., :width])
    return outputs.masked_fill(embedding[..., width:] > 0, never)


def _value(head: Any, width: int, embedding: Any) -> Any:
    return type(head).forward(head, embedding[..., :width])
