"""The torch modules that the default network is made of. No Ray.

Their weights are drawn from NumPy's global generator, whose stream no release of NumPy or torch
changes. Each takes any leading axes, and tells the width of its output as `size`.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from rlshim._codecs.specs import Leaf, leaves_in, leaves_of, spec_of, width_of
from rlshim._helpers import did_you_mean
from rlshim._models.activations import NORM_EPSILON, activation_name
from rlshim._models.convolutions import Filters, convolutions, filters_for
from rlshim._types import Array, Space
from rlshim.errors import ConfigError

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor] | None] = {
    "linear": None,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "leakyrelu": functional.leaky_relu,
    "elu": functional.elu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
}
_OUTPUT_GAIN = 0.01  # so that a new policy is nearly uniform


def _known(activation: str | None) -> str:
    name = activation_name(activation)
    if name not in ACTIVATIONS:
        raise ConfigError(
            f"There is no activation {activation!r}.{did_you_mean(name, ACTIVATIONS)} "
            f"Choose among {', '.join(ACTIVATIONS)}."
        )
    return name


def _fill(parameter: torch.Tensor, values: Array) -> None:
    parameter.data.copy_(torch.from_numpy(np.float32(values)))


def _hidden(inputs: int, outputs: int) -> torch.nn.Linear:
    """With no biases, a tanh network is an odd function, and is slow to learn an even one."""
    layer, bound = _linear(inputs, outputs, 1.0), max(inputs, 1) ** -0.5
    _fill(layer.bias, np.random.uniform(-bound, bound, layer.bias.shape))
    return layer


def _linear(inputs: int, outputs: int, gain: float) -> torch.nn.Linear:
    """Each unit's weights point in a random direction, and have the length `gain`."""
    layer = torch.nn.Linear(int(inputs), int(outputs))
    drawn = np.random.standard_normal(layer.weight.shape)
    _fill(layer.weight, gain * drawn / np.sqrt(np.square(drawn).sum(1, keepdims=True)))
    layer.bias.data.zero_()
    return layer


class _NormedLinear(torch.nn.Linear):
    """It takes over the weights of a plain layer."""

    def __init__(self, plain: torch.nn.Linear) -> None:
        super().__init__(plain.in_features, plain.out_features)
        self.weight, self.bias = plain.weight, plain.bias
        self.norm = torch.nn.LayerNorm(plain.out_features, NORM_EPSILON)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(super().forward(x))


class _Layers(torch.nn.Module):
    """Its layers are its children "0", "1" and so on."""

    def __init__(self) -> None:
        super().__init__()
        self.activations: list[str] = []  # after each

    def _append(self, layer: torch.nn.Module, activation: str | None) -> None:
        self.add_module(str(len(self.activations)), layer)
        self.activations.append(_known(activation))

    def _run(self, x: torch.Tensor, paddings: Sequence[Sequence[int]] = ()) -> torch.Tensor:
        for number, (layer, name) in enumerate(zip(self._modules.values(), self.activations)):
            is_padded = paddings and any(paddings[number])
            x = layer(functional.pad(x, paddings[number]) if is_padded else x)
            activation = ACTIVATIONS[name]
            x = activation(x) if activation else x
        return x


class MLP(_Layers):
    """Hidden layers, each with the activation. With `outputs`, a linear layer follows them."""

    def __init__(
        self,
        inputs: int,
        hiddens: Sequence[int] = (256, 256),
        activation: str | None = "tanh",
        outputs: int | None = None,
        *,
        use_layernorm: bool = False,
    ) -> None:
        super().__init__()
        self.size = int(inputs)
        for width in hiddens:
            layer = _hidden(self.size, width)
            self._append(_NormedLinear(layer) if use_layernorm else layer, activation)
            self.size = int(width)
        if outputs is not None:
            self._append(_linear(self.size, outputs, _OUTPUT_GAIN), None)
            self.size = int(outputs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._run(x)


class CNN(_Layers):
    """From images of `shape`, with the channels last, to vectors. `filters` are as `conv_filters`."""

    def __init__(
        self,
        shape: Sequence[int],
        filters: Filters | None = None,
        activation: str | None = "relu",
        *,
        _flips: bool = False,
    ) -> None:
        super().__init__()
        chosen = filters_for(shape, filters)
        if not chosen:
            raise ConfigError(
                f"CNN has no filters for the shape {tuple(shape)}. Give it a height, a width and "
                "channels, and filters such as [[16, 3, 2], [32, 3, 2]]."
            )
        self.shape, channels = tuple(map(int, shape)), int(shape[2])
        self.convolutions = convolutions(shape, chosen, _flips)
        for each in self.convolutions:
            layer = torch.nn.Conv2d(channels, each.channels, each.kernel, each.stride)
            bound = math.sqrt(6 / ((channels + each.channels) * math.prod(each.kernel)))
            _fill(layer.weight, np.random.uniform(-bound, bound, layer.weight.shape))
            layer.bias.data.zero_()
            self._append(layer, activation)
            channels = each.channels

    @property
    def size(self) -> int:
        return self.convolutions[-1].channels * math.prod(self.convolutions[-1].size)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = images.reshape(-1, *self.shape).float().permute(0, 3, 1, 2)
        x = self._run(x, [each.padding for each in self.convolutions])
        return x.permute(0, 2, 3, 1).reshape(*images.shape[:-3], self.size)


class LSTM(torch.nn.LSTM):
    """It takes (B, T, inputs) and a state as `Network` has it, and returns outputs and that state."""

    def __init__(self, inputs: int, cell_size: int = 256) -> None:
        super().__init__(int(inputs), int(cell_size), batch_first=True)
        self.size, bound = int(cell_size), cell_size**-0.5
        for parameter in self.parameters():
            _fill(parameter, np.random.uniform(-bound, bound, parameter.shape))

    def initial_state(self) -> list[torch.Tensor]:
        return [torch.zeros(self.size), torch.zeros(self.size)]

    def forward(
        self, x: torch.Tensor, state: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        outputs, after = super().forward(x, tuple(part[None].contiguous() for part in state))
        return outputs, [part[0] for part in after]


class Encoder(MLP):
    """From an observation of any space, as a `Network` gets it, to a vector.

    Each image passes a CNN, and choices become one-hot. All that passes one MLP, whose output is put
    behind the CNNs'. An observation that is one image has its CNN alone.
    """

    def __init__(
        self,
        observation_space: Space,
        fcnet_hiddens: Sequence[int] = (256, 256),
        fcnet_activation: str | None = "tanh",
        conv_filters: Filters | None = None,
        conv_activation: str | None = "relu",
        *,
        fcnet_use_layernorm: bool = False,
        _more: int = 0,
        _flips: bool = False,
    ) -> None:
        spec = getattr(observation_space, "rlshim_spec", None) or spec_of(observation_space)
        leaves = leaves_in(spec)
        images = [
            x for x in leaves_of(leaves) if not x.choices and filters_for(x.shape, conv_filters)
        ]
        cnns = [CNN(x.shape, conv_filters, conv_activation, _flips=_flips) for x in images]
        seen = sum(cnn.size for cnn in cnns)
        rest = width_of(spec) + _more - sum(x.stop - x.start for x in images)
        is_one_image = bool(images) and isinstance(leaves, Leaf) and not _more
        hiddens = () if is_one_image else fcnet_hiddens
        super().__init__(seen + rest, hiddens, fcnet_activation, use_layernorm=fcnet_use_layernorm)
        self.leaves, self.images, self.cnns = leaves, images, torch.nn.ModuleList(cnns)
        self.width = width_of(spec)  # of a flattened observation
        self.size += seen if self.activations else 0

    def forward(self, obs: Any) -> torch.Tensor:
        return self.on_vectors(self.flattened(obs))

    def flattened(self, obs: Any) -> torch.Tensor:
        return torch.cat(_vectors(self.leaves, obs), -1)

    def on_vectors(self, vectors: torch.Tensor) -> torch.Tensor:
        if not self.images:
            return self._run(vectors)
        seen, joined, done = [], [], 0
        for image, cnn in zip(self.images, self.cnns):
            pixels = vectors[..., image.start : image.stop]
            seen.append(cnn(pixels.reshape(*vectors.shape[:-1], *image.shape)))
            joined += [vectors[..., done : image.start], seen[-1]]
            done = image.stop
        whole = torch.cat([*joined, vectors[..., done:]], -1)
        return torch.cat([*seen, self._run(whole)], -1) if self.activations else whole


def _vectors(leaves: Any, obs: Any) -> list[torch.Tensor]:
    if not isinstance(leaves, Leaf):
        keys = leaves if isinstance(leaves, dict) else range(len(leaves))
        return [vector for key in keys for vector in _vectors(leaves[key], obs[key])]
    flat = obs.reshape(*obs.shape[: obs.dim() - len(leaves.shape)], math.prod(leaves.shape))
    if not leaves.choices:
        return [flat.float()]
    return [functional.one_hot(flat[..., i], n).float() for i, n in enumerate(leaves.choices)]


class CentralCritic(Encoder):
    """An `Encoder` whose MLP also gets the global state. Put a value head behind it."""

    def __init__(self, observation_space: Space, state_size: int, **options: Any) -> None:
        super().__init__(observation_space, **options, _more=state_size)

    def forward(self, obs: Any, global_state: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return self.on_vectors(torch.cat([self.flattened(obs), global_state], -1))


class DuelingHead(torch.nn.Module):
    """Q values, as a value plus advantages whose mean over the allowed actions is 0."""

    def __init__(
        self,
        inputs: int,
        actions: int,
        hiddens: Sequence[int] = (),
        activation: str | None = "relu",
        *,
        use_layernorm: bool = False,
    ) -> None:
        super().__init__()
        self.advantage = MLP(inputs, hiddens, activation, actions, use_layernorm=use_layernorm)
        self.value = MLP(inputs, hiddens, activation, 1, use_layernorm=use_layernorm)
        self.size = int(actions)

    def forward(self, x: torch.Tensor, forbidden: torch.Tensor | None = None) -> torch.Tensor:
        advantages = self.advantage(x)
        if forbidden is None:
            return advantages + (self.value(x) - advantages.mean(-1, keepdim=True))
        allowed = (~forbidden).float()
        mean = (advantages * allowed).sum(-1, keepdim=True) / allowed.sum(-1, keepdim=True)
        return advantages + (self.value(x) - mean)
