"""A `Network`, or RLlib's default model with a mask.

The catalog alone changes, so each release's own module does the rest and no weight changes its name.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
import tree
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.models.configs import RecurrentEncoderConfig
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._codecs.specs import Layout, children_of
from rlshim._files.snapshot import escaped, unescaped
from rlshim._hooks import Order, hook, is_hooked
from rlshim._models.network import NEVER_LOGIT, NEVER_Q, forbidden_in
from rlshim._models.spec import ModelSpec
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.new.quick_categorical import STOCK_CATEGORICAL, QuickCategorical
from rlshim._stacks.new.windows import unpacked_windows
from rlshim._storing import stored
from rlshim._types import Array, Batch, Module, Settings, Space

_NEVER_SOFTLY = -50.0  # below the best logit, since SAC takes the logarithm of each probability


@stored
class WrappedCatalog:
    """The first base of a subclass of the algorithm's Catalog."""

    model_spec: ModelSpec
    action_space: Space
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
        return super()._get_encoder_config(observation_space, model_config_dict, **kwargs)  # type: ignore[misc]

    def build_encoder(self, framework: str) -> Module:
        return self._unpacking(super().build_encoder(framework), masks=True)  # type: ignore[misc]

    def build_actor_critic_encoder(self, framework: str) -> Module:
        whole = super().build_actor_critic_encoder(framework)  # type: ignore[misc]
        for name, encoder in whole.named_children():
            self._unpacking(encoder, masks=name != "critic_encoder")
        return whole

    def build_qf_encoder(self, framework: str) -> Module:
        """Some releases get it from `build_encoder`, and so it is wrapped already."""
        encoder = super().build_qf_encoder(framework)  # type: ignore[misc]
        is_ready = is_hooked(encoder, "forward") or not self.model_spec.layout.choices
        return encoder if is_ready else self._unpacking(encoder, masks=False)

    def build_pi_head(self, framework: str) -> Module:
        never = _NEVER_SOFTLY if self.model_spec.is_soft else NEVER_LOGIT
        return self._masking(super().build_pi_head, framework, never)  # type: ignore[misc]

    def build_af_head(self, framework: str) -> Module:
        return self._masking(super().build_af_head, framework, NEVER_Q)  # type: ignore[misc]

    def build_vf_head(self, framework: str) -> Module:
        if self.model_spec.network:
            return ValuesHead()
        return wrap(super().build_vf_head(framework), _value, self.latent_dims[0])  # type: ignore[misc]

    def build_qf_head(self, framework: str) -> Module:
        return wrap(super().build_qf_head(framework), _value, self.latent_dims[0])  # type: ignore[misc]

    def get_action_dist_cls(self, framework: str) -> type:
        stock: type = super().get_action_dist_cls(framework)  # type: ignore[misc]
        if (
            stock is STOCK_CATEGORICAL
            and self.model_spec.is_default
            and not self.model_spec.is_soft
        ):
            return QuickCategorical
        is_nested = children_of(self.action_space) is not None
        return _with_time_axis(stock, self.action_space) if is_nested else stock

    def _unpacking(self, encoder: Module, *, masks: bool) -> Module:
        layout = self.model_spec.layout
        if self.model_spec.network:
            return encoder
        return wrap(
            encoder,
            encode,
            layout if masks else layout._replace(choices=()),
            self.model_spec.core_space.shape,
        )

    def _masking(self, build: Any, framework: str, never: float) -> Module:
        if self.model_spec.network:
            return OutputsHead()
        head = build(framework)
        if self.model_spec.layout.choices:
            wrap(head, _mask, self.latent_dims[0], never)
        return head


def _with_time_axis(stock: type, space: Space) -> type:
    """RLlib's distribution of nested actions splits along that axis, or drops it if it is 1 long."""
    structure = get_base_struct_from_space(space)
    leaves = tree.flatten(structure)
    kinds = [Catalog._get_dist_cls_from_action_space(leaf, framework="torch") for leaf in leaves]
    widths = [int(kind.required_input_dim(leaf)) for kind, leaf in zip(kinds, leaves)]

    def from_logits(cls: type, logits: Array) -> object:
        parts = [kind.from_logits(own) for kind, own in zip(kinds, logits.split(widths, -1))]
        return cls(tree.unflatten_as(structure, parts))

    def logp(self: Any, actions: object) -> Array:
        pairs = zip(self._flat_child_distributions, tree.flatten(actions))
        return sum(part.logp(action) for part, action in pairs)

    return type(stock.__name__, (stock,), {"from_logits": classmethod(from_logits), "logp": logp})


def wrap(module: Module, function: Any, *arguments: object) -> Module:
    """Hook the module's `forward`. The function gets these arguments first."""
    hook(module, "forward", functools.partial(function, *arguments), Order.CORRECTION)
    return module


def encode(
    layout: Layout,
    shape: tuple[int, ...],
    encoder: Module,
    forward: Any,
    batch: Batch,
    **kwargs: Any,
) -> Any:
    """What is forbidden travels to the head behind the embedding."""
    core = vectors = batch["obs"]
    if vectors.shape[-len(shape) :] != shape:
        core = vectors[..., : layout.core].reshape(*vectors.shape[:-1], *shape)
    state = {"state_in": batch["state_in"]} if "state_in" in batch else {}
    results = forward({"obs": core, **state}, **kwargs)
    if layout.choices:
        results[ENCODER_OUT] = torch.cat(
            [results[ENCODER_OUT], forbidden_in(vectors, layout).float()], -1
        )
    return results


def _mask(width: int, never: float, head: Module, forward: Any, embedding: Array) -> Array:
    note_run(head, Correction.MASKS)
    outputs = forward(embedding[..., :width])
    forbidden = embedding[..., width:] > 0
    if never == _NEVER_SOFTLY:
        outputs = outputs - outputs.masked_fill(forbidden, NEVER_LOGIT).amax(-1, True).detach()
    return outputs.masked_fill(forbidden, never)


def _value(width: int, head: Module, forward: Any, embedding: Array) -> Array:
    return forward(embedding[..., :width])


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

    def initial_state(self) -> dict[str, Array]:
        return dict(zip(self._names, self.runner.initial_state()))

    def get_initial_state(self) -> dict[str, Array]:
        """DQN's learner gets whole windows as observations, and needs none from RLlib."""
        return {} if self._never == NEVER_Q else self.initial_state()

    def forward(self, batch: Batch, **_: Any) -> dict[str, Array]:
        vectors = batch["obs"]
        if self._names and "state_in" not in batch:
            return {ENCODER_OUT: (self._at_end_of_windows(vectors), None)}
        outputs, values, state = self._run(vectors, [batch["state_in"][x] for x in self._names])
        # What is trained on must be tensors. An env runner does not ask for the values.
        results = {ENCODER_OUT: (outputs, values() if self.runner.network.training else values)}
        return {**results, "state_out": dict(zip(self._names, state))} if state else results

    def _run(self, vectors: Array, state: list[Array]) -> tuple[Array, Any, list[Array]]:
        outputs, values, state = self.runner.forward(vectors, state)
        if self._layout.choices:
            note_run(self, Correction.MASKS)
            outputs = outputs.masked_fill(forbidden_in(vectors, self._layout), self._never)
        return outputs, values, state

    def _at_end_of_windows(self, packed: Array) -> Array:
        steps, state, last = unpacked_windows(self.runner, packed)
        return self._run(steps, state)[0][last]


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
        return (pair[1]() if callable(pair[1]) else pair[1]).unsqueeze(-1)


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
