"""A `Network`, or RLlib's default model with a mask, as a ModelV2."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.modelv2 import restore_original_dimensions
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.misc import SlimFC
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.models.utils import get_activation_fn

from rlshim._codecs.gym_spaces import Box, with_plain_sizes
from rlshim._hooks import change_class
from rlshim._models.network import NEVER_LOGIT, NEVER_Q, forbidden_in
from rlshim._models.spec import HEAD_ACTIVATION, ModelSpec
from rlshim._stacks.corrections import Correction, note_run
from rlshim._storing import stored
from rlshim._types import Array, Batch, RLlibConfig, Space

_BELOW_FLOAT_MIN = -3.402e38  # RLlib's is -3.4e38, and probabilities need not sum to one exactly


@stored
class WrappedModel(TorchModelV2, torch.nn.Module):
    """The `custom_model` that makes what RLlib would have made, so no weight changes its name."""

    def __new__(
        cls,
        space: Space,
        actions: Any,
        outputs: int,
        config: RLlibConfig,
        name: str,
        *,
        model_spec: ModelSpec,
        **options: object,
    ) -> Any:
        layout, own = model_spec.layout, model_spec.network and NetworkModel
        kept = {HEAD_ACTIVATION: options.pop(HEAD_ACTIVATION)} if HEAD_ACTIVATION in options else {}
        config = {**config, "custom_model": own, "custom_model_config": kept}
        if own:
            config["use_lstm"] = False  # the network has its own
        build = functools.partial(
            ModelCatalog.get_model_v2,
            action_space=with_plain_sizes(actions),
            num_outputs=outputs,
            model_config=config,
            framework="torch",
            name=name,
            model_interface=next((c for c in cls.__mro__ if c.__name__ == "DQNTorchModel"), None),
            **options,
        )
        inner = space
        if layout.size > layout.core and not own:
            inner = ModelCatalog.get_preprocessor_for_space(
                model_spec.core_space, config
            ).observation_space
        model = build(inner)
        if own:
            model.runner = model_spec.build_network()
        elif layout.state:  # in checkpoint format 2
            wide = build(Box(-np.inf, np.inf, (layout.core + layout.state,), np.float32))
            model._value_branch_separate = wide._value_branch_separate
        model.action_space, model.obs_space = actions, space
        model.view_requirements["obs"].space = space
        model.layout, model.core_space = layout, None if inner is space else inner
        mixin = _QMasking if model_spec.is_q else _LogitMasking
        change_class(model, type(type(model).__name__, (mixin, type(model)), {}))
        return model


class _Unpacking:
    layout: Any
    core_space: Space

    def run(self, inputs: Any, state: object, lengths: Array) -> tuple[Any, Any]:
        layout, vectors = self.layout, inputs["obs_flat"]
        self.forbidden = forbidden_in(vectors, layout) if layout.choices else None
        if self.core_space is not None:
            core = vectors[:, : layout.core].reshape(-1, *self.core_space.shape)
            inputs["obs_flat"] = core
            inputs["obs"] = restore_original_dimensions(core, self.core_space, "torch")
        results = super().forward(inputs, state, lengths)  # type: ignore[misc]
        self._last_flat_in: Any  # which the value function of RLlib's MLP reads
        if layout.state and not hasattr(self, "runner"):
            self._last_flat_in = vectors[:, : layout.core + layout.state].float()
        return results


class _LogitMasking(_Unpacking):
    def forward(self, input_dict: Batch, state: Any, seq_lens: Array) -> tuple[Any, Any]:
        logits, state = self.run(input_dict, state, seq_lens)
        if self.forbidden is None:
            return logits, state
        note_run(self, Correction.MASKS)
        return logits.masked_fill(self.forbidden, NEVER_LOGIT), state


class _QMasking(_Unpacking):
    forward = _Unpacking.run

    def get_q_value_distributions(self, model_out: Array) -> tuple[Any, ...]:
        scores, *rest = super().get_q_value_distributions(model_out)  # type: ignore[misc]
        if self.forbidden is None:
            return (scores, *rest)
        note_run(self, Correction.MASKS)
        if len(rest) > 2:  # a distribution, from whose support dueling works out the values again
            support = rest[0].expand(*self.forbidden.shape, -1)
            rest[0] = support.masked_fill(self.forbidden[..., None], _BELOW_FLOAT_MIN)
        return (scores.masked_fill(self.forbidden, NEVER_Q), *rest)


class NetworkModel(TorchModelV2, torch.nn.Module):
    runner: Any

    def __init__(
        self,
        obs_space: Space,
        action_space: Space,
        num_outputs: int,
        model_config: Any,
        name: str,
        **_: object,
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)

    def get_initial_state(self) -> list[Any]:
        return self.runner.initial_state()

    def forward(self, input_dict: Batch, state: Any, seq_lens: Array) -> tuple[Any, Any]:
        vectors = input_dict["obs_flat"].flatten(1)
        if not state:
            outputs, self._values, _ = self.runner.forward(vectors, [])
            return outputs, []
        outputs, self._values, state = self.runner.forward(
            vectors.reshape(len(state[0]), -1, vectors.shape[-1]), state
        )
        return outputs.flatten(0, 1), state

    def value_function(self) -> Array:
        return self._values().flatten()


def set_head_activations(model: torch.nn.Module) -> None:
    """RLlib's MLP goes on with `fcnet_activation` there, and its Q heads always use ReLU."""
    for part in model.modules():
        config = getattr(part, "model_config", {})
        name = (config.get("custom_model_config") or {}).get(HEAD_ACTIVATION)
        if name:
            layers = []
            for stack in ("_hidden_layers", "_value_branch_separate"):
                if isinstance(part, FullyConnectedNetwork):
                    layers += list(getattr(part, stack) or ())[len(config["fcnet_hiddens"]) :]
            for head in ("advantage_module", "value_module"):
                layers += list(getattr(part, head, ()))[:-1]
            for layer in (each for each in layers if isinstance(each, SlimFC)):
                activation = get_activation_fn(name, "torch") or torch.nn.Identity
                layer._model = torch.nn.Sequential(layer._model[0], activation())
