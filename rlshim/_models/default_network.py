"""The network of PPO, APPO, IMPALA and DQN, unless the config asks for another. No Ray."""

from __future__ import annotations

import functools
import itertools
from typing import Any, Iterator, Sequence

import torch

from rlshim._codecs.specs import Leaf, kind_of, leaves_of
from rlshim._helpers import isolated_rng
from rlshim._models.convolutions import Filters
from rlshim._models.initializers import initialise
from rlshim._models.network import Network
from rlshim._models.parts import LSTM, MLP, CentralCritic, DuelingHead, Encoder
from rlshim._storing import stored
from rlshim._types import Json, Settings, Space
from rlshim.errors import ConfigError


@stored
class DefaultNetwork(Network):
    """An `Encoder`, an `LSTM` if asked for, and heads. Its keywords are those of `model_config`.

    With `q_values` it is for DQN. `previous_size` is the width of the previous action and reward,
    which rlshim appends to each observation. `initializers` holds the keys that name one.
    """

    name_in_runner, reads_model_config = "rlshim_default", True

    def __init__(
        self,
        observation_space: Space,
        num_outputs: int,
        action_space: Space = None,
        state_size: int = 0,
        *,
        fcnet_hiddens: Sequence[int] = (256, 256),
        fcnet_activation: str | None = "tanh",
        conv_filters: Filters | None = None,
        conv_activation: str | None = "relu",
        head_fcnet_hiddens: Sequence[int] = (),
        head_fcnet_activation: str | None = "relu",
        vf_share_layers: bool = False,
        free_log_std: bool = False,
        log_std_clip_param: float = 20.0,
        use_lstm: bool = False,
        lstm_cell_size: int = 256,
        fcnet_use_layernorm: bool = False,
        head_fcnet_use_layernorm: bool = False,
        initializers: Settings | None = None,
        previous_size: int = 0,
        q_values: bool = False,
        dueling: bool = True,
        _flips: bool = False,
        _widening: int = 1,
    ) -> None:
        given = {name: x for name, x in locals().items() if name[0] != "_" and name != "self"}
        super().__init__()
        self._twin = functools.partial(DefaultNetwork, **given)
        self._is_q, self._more = q_values, (state_size, previous_size)
        self._clip = log_std_clip_param if kind_of(action_space) == "Box" else None
        options: Settings = {
            "fcnet_hiddens": [width * _widening for width in fcnet_hiddens],
            **{"fcnet_activation": fcnet_activation, "fcnet_use_layernorm": fcnet_use_layernorm},
            **{"conv_filters": conv_filters, "conv_activation": conv_activation, "_flips": _flips},
        }

        def tower(name: str, encoder: Encoder) -> int:
            self.add_module(name, encoder)
            if use_lstm:
                self.add_module(f"{name}_lstm", LSTM(encoder.size + previous_size, lstm_cell_size))
            return lstm_cell_size if use_lstm else encoder.size

        def head(kind: Any, inputs: int, **size: int) -> Any:
            layers = {"hiddens": head_fcnet_hiddens, "activation": head_fcnet_activation}
            return kind(inputs, **size, **layers, use_layernorm=head_fcnet_use_layernorm)

        self._first = "trunk" if q_values else "actor"
        width = tower(self._first, Encoder(observation_space, **options))
        if q_values and dueling:
            self.head = head(DuelingHead, width, actions=num_outputs)
        elif q_values:
            self.advantage = head(MLP, width, outputs=num_outputs)
        else:
            self.logits = head(MLP, width, outputs=num_outputs // (1 + free_log_std))
            if free_log_std:
                self.log_std = torch.nn.Parameter(torch.zeros(num_outputs // 2))
            if state_size or not vf_share_layers:
                width = tower("critic", CentralCritic(observation_space, state_size, **options))
            self.value = head(MLP, width, outputs=1)
        self._own_parts = list(self._modules)
        initialise(self, initializers or {})

    def __setattr__(self, name: str, value: Any) -> None:
        """Weights files tell the parts by their names, so a subclass needs others for its own."""
        if "_own_parts" in vars(self) and name in _PARTS:
            raise ConfigError(
                f"{type(self).__name__} assigns `{name}`, which is a part of the default network. "
                "Choose another name."
            )
        super().__setattr__(name, value)

    def train(self, mode: bool = True) -> DefaultNetwork:
        """RLlib calls this in every step, and seldom changes the mode."""
        if mode != self.training:
            super().train(mode)
        return self

    def initial_state(self) -> Any:
        lstms = [self._modules[name] for name in self._own_parts if name.endswith("_lstm")]
        return [tensor for lstm in lstms for tensor in lstm.initial_state()] or None

    def forward(self, obs: Any, *state: Any) -> Any:
        vectors = self._modules[self._first].flattened(obs)
        vectors = torch.nn.functional.pad(vectors, (0, sum(self._more)))
        outputs, values, after = self.on_vectors(vectors, state[0] if state else [])
        return (outputs, values(), after) if state else (outputs, values())

    def central_value(self, obs: Any, global_state: torch.Tensor) -> torch.Tensor:
        return self.value(self.critic(obs, global_state))[..., 0]

    def on_vectors(
        self,
        vectors: torch.Tensor,
        state: list[torch.Tensor],
        forbidden: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, Any, list[torch.Tensor]]:
        """The values come as a function, since acting seldom needs them."""
        parts = self._modules
        features, after = self._tower(self._first, vectors, state[:2])
        if "head" in self._own_parts:
            return parts["head"](features, forbidden), lambda: None, after
        if self._is_q:
            return parts["advantage"](features), lambda: None, after
        outputs = self._with_log_stds(parts["logits"](features))
        if "critic" in self._own_parts and not state:
            return outputs, lambda: self.critics_values(vectors), after
        if "critic" in self._own_parts:
            features, critics = self._tower("critic", vectors, state[2:])
            after += critics
        return outputs, lambda: parts["value"](features)[..., 0], after

    def critics_values(self, vectors: torch.Tensor) -> torch.Tensor:
        """It is for a critic with layers of its own, and no LSTM."""
        return self.value(self._tower("critic", vectors, [])[0])[..., 0]

    def _tower(
        self, name: str, vectors: torch.Tensor, state: list[torch.Tensor]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        encoder, (state_size, previous_size) = self._modules[name], self._more
        end = encoder.width + (state_size if name == "critic" else 0)
        features = encoder.on_vectors(vectors if vectors.shape[-1] == end else vectors[..., :end])
        if not state:
            return features, []
        if previous_size:
            start = encoder.width + state_size
            features = torch.cat([features, vectors[..., start : start + previous_size]], -1)
        return self._modules[f"{name}_lstm"](features, state)

    def _with_log_stds(self, outputs: torch.Tensor) -> torch.Tensor:
        if "log_std" in self._parameters:
            means, log_stds = outputs, self.log_std.expand_as(outputs)
        elif self._clip:
            means, log_stds = outputs.chunk(2, -1)
        else:
            return outputs
        clipped = log_stds.clamp(-self._clip, self._clip) if self._clip else log_stds
        return torch.cat([means, clipped], -1)

    def activations(self) -> dict[str, str]:
        """By layer."""
        return {
            f"{prefix}.{number}": name
            for prefix, part in self.named_modules()
            if prefix.partition(".")[0] in self._own_parts
            for number, name in enumerate(getattr(part, "activations", ()))
        }

    def wiring(self) -> Json:
        """What its weights and activations do not tell."""
        encoder = self._modules[self._first]
        images = [
            {
                **{
                    "start": x.start,
                    "shape": list(x.shape),
                    "size": list(cnn.convolutions[-1].size),
                },
                "strides": [list(each.stride) for each in cnn.convolutions],
                "paddings": [list(each.padding) for each in cnn.convolutions],
            }
            for x, cnn in zip(encoder.images, encoder.cnns)
        ]
        leaves = [[x.start, x.stop] for x in _in_sorted_order(encoder.leaves)]
        return {"images": images, "leaves": leaves, "log_std_clip": self._clip}

    def variants(self) -> Iterator[DefaultNetwork]:
        """The same keys, as RLlib's two stacks read them. Each has these names for its weights.

        They differ in the padding of a CNN's last layer. And where an observation holds a grid or an
        image, the old stack has an MLP for each other part, which side by side make one wider MLP.
        """
        encoder = self._modules[self._first]
        leaves = leaves_of(encoder.leaves)
        others = len(leaves) - len(encoder.images) if any(x.shape[1:] for x in leaves) else 1
        for flips, widening in itertools.product({False, bool(encoder.images)}, {1, others or 1}):
            with isolated_rng(0), torch.random.fork_rng(devices=[]):
                twin = self._twin(_flips=flips, _widening=widening)
            yield twin

    def take_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Become the variant that has these, if one does. Optimizers keep their parameters."""

        def fits(network: DefaultNetwork) -> bool:
            return all(
                x.shape == shapes.get(name, x.shape) for name, x in network.named_parameters()
            )

        twin = None if fits(self) else next(filter(fits, self.variants()), None)
        if twin is None:
            return
        for own, other in zip(self.modules(), twin.modules()):
            vars(own).update({x: vars(other)[x] for x in _SIZES if x in vars(other)})
            for mine, theirs in zip(own.parameters(False), other.parameters(False)):
                if mine.shape != theirs.shape:
                    # Only a change of type makes autograd forget the shape that it has seen.
                    mine.grad, mine.data = None, mine.data.double()
                    mine.data = theirs.data.to(mine.device)

    def _load_from_state_dict(self, state: Settings, prefix: str, *others: Any) -> None:
        own = (name for name in state if name.startswith(prefix))
        self.take_shapes({name[len(prefix) :]: state[name].shape for name in own})
        super()._load_from_state_dict(state, prefix, *others)


_PARTS = """actor critic trunk actor_lstm critic_lstm trunk_lstm head advantage logits log_std
    value""".split()
_SIZES = ("convolutions", "size", "input_size", "in_features", "out_features")


def _in_sorted_order(leaves: Any) -> list[Leaf]:
    """The old stack numbers the parts of a Dict by their sorted keys."""
    if isinstance(leaves, Leaf):
        return [leaves]
    parts = [leaves[key] for key in sorted(leaves, key=str)] if isinstance(leaves, dict) else leaves
    return [leaf for part in parts for leaf in _in_sorted_order(part)]
