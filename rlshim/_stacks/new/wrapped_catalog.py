"""A `Network`, or RLlib's default model with a mask, a central critic or images in a Dict.

The catalog alone changes, so each release's own module does the rest and no weight changes its name.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.models.configs import RecurrentEncoderConfig

from rlshim._checkpoints.snapshot import escaped, unescaped
from rlshim._codecs.gym_spaces import Box
from rlshim._codecs.specs import Layout
from rlshim._models.network import NEVER_LOGIT, NEVER_Q, forbidden_in, unpacked
from rlshim._models.spec import ModelSpec
from rlshim._settings.context import PROFILE
from rlshim._stored import stored
from rlshim._types import Array, Batch, Module, Settings, Space

_NEVER_SOFTLY = -50.0  # below the best logit, since SAC takes the logarithm of each probability


@stored
class WrappedCatalog:
    """The first base of a subclass of the algorithm's Catalog."""

    model_spec: ModelSpec
    latent_dims: Any
    _model_config_dict: Settings

    def __init__(self, observation_space: Space, *args: Any, **kwargs: object) -> None:
        super().__init__(self.model_spec.core_space, *args, **kwargs)  # type: ignore[call-arg]

    @classmethod
    def _get_encoder_config(
        cls, observation_space: Space, model_config_dict: Any, **kwargs: object
    ) -> Any:
        if cls.model_spec.network:
            return encoder_config_of(cls.model_spec)
        if cls.model_spec.images and not model_config_dict.get("use_lstm"):  # whose tokenizer it is
            return ImagesAndRestConfig(cls.model_spec, model_config_dict)
        return super()._get_encoder_config(observation_space, model_config_dict, **kwargs)  # type: ignore[misc]

    def build_encoder(self, framework: str) -> Module:
        return self._unpacking(super().build_encoder(framework), masks=True)  # type: ignore[misc]

    def build_actor_critic_encoder(self, framework: str) -> Module:
        whole, layout = super().build_actor_critic_encoder(framework), self.model_spec.layout  # type: ignore[misc]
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

    def build_pi_head(self, framework: str) -> Module:
        never = _NEVER_SOFTLY if self.model_spec.is_soft else NEVER_LOGIT
        return self._masking(super().build_pi_head, framework, never)  # type: ignore[misc]

    def build_af_head(self, framework: str) -> Module:
        return self._masking(super().build_af_head, framework, NEVER_Q)  # type: ignore[misc]

    def build_vf_head(self, framework: str) -> Module:
        if self.model_spec.network:
            return ValuesHead()
        return _wrap(super().build_vf_head(framework), _value, self.latent_dims[0])  # type: ignore[misc]

    def build_qf_head(self, framework: str) -> Module:
        return _wrap(super().build_qf_head(framework), _value, self.latent_dims[0])  # type: ignore[misc]

    def _unpacking(self, encoder: Module, *, masks: bool) -> Module:
        layout = self.model_spec.layout
        if self.model_spec.network:
            return encoder
        return _wrap(
            encoder,
            _encode,
            layout if masks else layout._replace(choices=()),
            self.model_spec.core_space.shape,
        )

    def _masking(self, build: Any, framework: str, never: float) -> Module:
        if self.model_spec.network:
            return OutputsHead()
        head = build(framework)
        return (
            _wrap(head, _mask, self.latent_dims[0], never)
            if self.model_spec.layout.choices
            else head
        )


def _wrap(module: Module, function: Any, *arguments: object) -> Module:
    """A copy of the module, such as a target network, gets a wrapper of its own."""
    module.forward = functools.partial(function, module, *arguments)
    return module


def _encode(
    encoder: Module, layout: Layout, shape: tuple[int, ...], batch: Batch, **kwargs: Any
) -> Any:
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


def _mask(head: Module, width: int, never: float, embedding: Array) -> Array:
    outputs = type(head).forward(head, embedding[..., :width])
    forbidden = embedding[..., width:] > 0
    if never == _NEVER_SOFTLY:
        outputs = outputs - outputs.masked_fill(forbidden, NEVER_LOGIT).amax(-1, True).detach()
    return outputs.masked_fill(forbidden, never)


def _value(head: Module, width: int, embedding: Array) -> Array:
    return type(head).forward(head, embedding[..., :width])


class _Glue(torch.nn.Module):
    """It has no mode and no hooks. RLlib sets each module's mode twice in every step."""

    def __call__(self, *args: Any, **kwargs: object) -> Any:
        return self.forward(*args, **kwargs)

    def train(self, mode: bool = True) -> _Glue:
        return self


class NetworkEncoder(_Glue):
    """Its embedding is the pair of the network's outputs and values, so the heads only pick."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.runner, self._layout = model_spec.build_network(), model_spec.layout
        self._never = NEVER_Q if model_spec.is_q else NEVER_LOGIT
        self._names = [f"state_{i}" for i in range(len(self.runner.initial_state()))]
        if PROFILE.withholds_weights_by_name:
            self._register_state_dict_hook(_escape_names)
            self._register_load_state_dict_pre_hook(functools.partial(_rename, unescaped))

    def train(self, mode: bool = True) -> _Glue:
        self.runner.train(mode)
        return self

    def get_initial_state(self) -> dict[str, Array]:
        return dict(zip(self._names, self.runner.initial_state()))

    def forward(self, batch: Batch, **_: Any) -> dict[str, Array]:
        outputs, values, state = self.runner.forward(
            batch["obs"], [batch["state_in"][name] for name in self._names]
        )
        if self._layout.choices:
            outputs = outputs.masked_fill(forbidden_in(batch["obs"], self._layout), self._never)
        results = {ENCODER_OUT: (outputs, values)}
        return {**results, "state_out": dict(zip(self._names, state))} if state else results


def _escape_names(module: Module, state: Settings, prefix: str, metadata: Any) -> None:
    _rename(escaped, state, prefix)


def _rename(change: Callable[[str], str], state: Settings, prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(prefix)]:
        state[prefix + change(name[len(prefix) :])] = state.pop(name)


class OutputsHead(_Glue):
    def forward(self, pair: tuple[Any, Any]) -> Any:
        return pair[0]


class ValuesHead(_Glue):
    def forward(self, pair: tuple[Any, Any]) -> Any:
        return pair[1].unsqueeze(-1)


class _NetworkConfig:
    def __init__(self, model_spec: ModelSpec) -> None:
        self._model_spec = model_spec

    @property
    def output_dims(self) -> tuple[int]:
        return (self._model_spec.arguments["num_outputs"] + 1,)

    def build(self, framework: str) -> NetworkEncoder:
        return NetworkEncoder(self._model_spec)


class _RecurrentNetworkConfig(_NetworkConfig, RecurrentEncoderConfig):
    """RLlib tells a recurrent encoder by this base."""


def encoder_config_of(model_spec: ModelSpec) -> _NetworkConfig:
    return (_RecurrentNetworkConfig if model_spec.is_recurrent else _NetworkConfig)(model_spec)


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
