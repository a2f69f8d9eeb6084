"""`Network`, which trains on every release and both API stacks, and how it is run. No Ray."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch

from rlshim._codecs.specs import Layout, Leaf, leaves_of, map_leaves
from rlshim._types import overridable
from rlshim.errors import ConfigError

NEVER_LOGIT = -1e9  # finite, so that entropies and divergences stay so
NEVER_Q = float("-inf")  # the value that DQN's exploration and loss look for
SHARE_OF_ENTROPY = 0.98  # of the most that a choice can have, as on the old stack
_ROWS, _STEPS = 5, 3  # unlike each other, so that swapped axes show


class Minibatch(NamedTuple):
    """The transitions that an update learns from, as tensors with one row each and no padding.

    Observations are as `forward` gets them. Actions are nested as the env's space is, with choices
    counted from zero, and real numbers as the env got them.
    """

    obs: Any
    actions: Any
    rewards: torch.Tensor
    next_obs: Any


class Network(torch.nn.Module):
    """Its constructor gets `(observation_space, num_outputs, **network_config)`.

    It also gets `action_space` and `state_size`, the width of a central critic's state, if it
    names them. Observations are nested as the env's space is, with the batch first: Discrete and
    MultiDiscrete as int64 counted from zero, and all else as float32.
    """

    @overridable
    def forward(self, obs: Any, *state: Any) -> Any:
        """Return outputs of shape (B, num_outputs) and values of shape (B,).

        For DQN the outputs are the Q values, and the values are None. A recurrent network takes
        `(obs, state)` with obs as (B, T, ...), returns outputs and values with both axes, and
        returns the state after the last step as a third result.
        """
        raise NotImplementedError(f"{type(self).__name__} has no forward(). Define it.")

    def initial_state(self) -> Any:
        """For a recurrent network: a tensor, or a list, tuple or dict of them, with no batch axis."""
        return None

    def central_value(self, obs: Any, global_state: torch.Tensor) -> torch.Tensor:
        """Under `centralized_critic`, the values, in place of those of `forward`.

        `global_state` is float32, with the axes of a batch of `obs` and then `state_size` entries.
        """
        raise NotImplementedError(
            f"centralized_critic needs {type(self).__name__}.central_value(obs, global_state). "
            "Define it, and return one value for each row."
        )

    def extra_loss(self, batch: Minibatch) -> Any:
        """Define it to return a term that is added to the loss, or that with a dict of figures."""
        return 0.0


def unpacked(vectors: torch.Tensor, leaf: Leaf) -> torch.Tensor:
    if leaf.shape == vectors.shape[-1:] and not (leaf.choices or leaf.is_flags):
        return vectors  # it is the whole observation
    part = vectors[..., leaf.start : leaf.stop]
    if leaf.choices:
        picks = [(each > 0).float().argmax(-1) for each in part.split(list(leaf.choices), -1)]
        part = torch.stack(picks, -1)
    elif leaf.is_flags:
        part = (part > 0).float()
    return part.reshape(*vectors.shape[:-1], *leaf.shape)


class NetworkRunner(torch.nn.Module):
    """It takes and gives a recurrent state as a flat list, and the values as a function."""

    def __init__(self, network: Any, leaves: Any, layout: Layout) -> None:
        super().__init__()
        self._name = self._name_for(network)
        self.add_module(self._name, network)
        self._leaves, self._layout = leaves, layout
        self._state = network.initial_state()

    def _name_for(self, network: Any) -> str:
        """Weights are found by it."""
        return "rlshim_network"

    @property
    def network(self) -> Any:
        return self._modules[self._name]

    @property
    def layout(self) -> Layout:
        return self._layout

    def train(self, mode: bool = True) -> NetworkRunner:
        """RLlib calls this in every step, and only the network has a mode."""
        self.network.train(mode)
        return self

    def initial_state(self) -> list[torch.Tensor]:
        parts = [] if self._state is None else leaves_of(self._state)
        return [torch.as_tensor(part).detach().float().clone() for part in parts]

    def forward(
        self, vectors: torch.Tensor, state: list[torch.Tensor]
    ) -> tuple[Any, Callable[[], Any], list[Any]]:
        obs, layout = self.observations(vectors), self._layout
        if self._state is None:
            outputs, values = self.network(obs)
        else:
            outputs, values, after = self.network(obs, self.nested(state))
            state = leaves_of(_in_order_of(self._state, after))
        if layout.state:
            global_state = vectors[..., layout.core : layout.core + layout.state].float()
            values = self.network.central_value(obs, global_state)
        return self._using_each_weight(outputs), lambda: values, state

    def _using_each_weight(self, outputs: torch.Tensor) -> torch.Tensor:
        """Several learners wait for a gradient of each weight, also of one that nothing used."""
        if not torch.is_grad_enabled():
            return outputs
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return outputs
        return outputs + 0 * sum(x.flatten()[0] for x in self.parameters() if x.numel())

    def observations(self, vectors: torch.Tensor) -> Any:
        vectors = vectors.float()
        return map_leaves(lambda leaf: unpacked(vectors, leaf), self._leaves)

    def nested(self, state: list[torch.Tensor]) -> Any:
        parts = iter(state)
        return map_leaves(lambda _: next(parts), self._state)


class VectorRunner(NetworkRunner):
    """For a network with `on_vectors`, which needs no unpacking. An image may have kept its shape."""

    def _name_for(self, network: Any) -> str:
        return network.name_in_runner

    def forward(
        self, vectors: torch.Tensor, state: list[torch.Tensor]
    ) -> tuple[Any, Callable[[], Any], list[Any]]:
        layout, leaf = self._layout, self._leaves
        if isinstance(leaf, Leaf) and len(leaf.shape) == 3 and vectors.shape[-3:] == leaf.shape:
            vectors = vectors.flatten(-3)
        duels = layout.choices and "head" in self.network._modules
        forbidden = forbidden_in(vectors, layout) if duels else None
        outputs, values, after = self.network.on_vectors(vectors.float(), state, forbidden)
        return self._using_each_weight(outputs), values, after


def has_extra_loss(network: Any) -> bool:
    """It takes a `Network`, or its class."""
    cls = network if isinstance(network, type) else type(network)
    return cls.extra_loss is not Network.extra_loss  # type: ignore[attr-defined]


def _in_order_of(model: Any, nested: Any) -> Any:
    if isinstance(model, dict):
        return {key: _in_order_of(part, nested[key]) for key, part in model.items()}
    return list(map(_in_order_of, model, nested)) if isinstance(model, (list, tuple)) else nested


def forbidden_in(vectors: torch.Tensor, layout: Layout) -> torch.Tensor:
    """True for each output that is forbidden. A mask that allows nothing forbids nothing.

    An entry is allowed if it is positive, which a filter that has seen one zero leaves true.
    """
    parts = (vectors[..., layout.mask] > 0).split(list(layout.choices), -1)
    forbidden = [~part & part.any(-1, keepdim=True) for part in parts]
    if len(forbidden) == 1 or not layout.enumerates:
        return forbidden[0] if len(forbidden) == 1 else torch.cat(forbidden, -1)
    combined = forbidden[0]
    for part in forbidden[1:]:
        combined = (combined[..., None] | part[..., None, :]).flatten(-2)
    return combined


def reachable_entropy(vectors: torch.Tensor, layout: Layout) -> torch.Tensor:
    """What SAC aims at under a mask, on average over a batch."""
    return SHARE_OF_ENTROPY * (~forbidden_in(vectors, layout)).sum(-1).float().log().mean()


def check_shapes(
    runner: NetworkRunner, layout: Layout, outputs: int, *, needs_values: bool
) -> None:
    network, first = runner.network.eval(), runner.initial_state()
    name, axes = type(network).__name__, (_ROWS, _STEPS) if first else (_ROWS,)
    vectors = torch.zeros(*axes, layout.size)
    state = [torch.stack([part] * _ROWS) for part in first]
    with torch.no_grad():
        result = network(runner.observations(vectors), *[runner.nested(state)] if first else [])
        wanted = "(outputs, values, state)" if first else "(outputs, values)"
        if not isinstance(result, (tuple, list)) or len(result) != len(axes) + 1:
            raise ConfigError(f"{name}.forward() returned {_shape(result)}. Return {wanted}.")
        if first and len(leaves_of(result[2])) != len(first):
            raise ConfigError(f"{name}.forward() must return a state like that of initial_state().")
        try:
            found, values, after = runner(vectors, state)
        except NotImplementedError as error:
            raise ConfigError(str(error)) from None
    method = "central_value" if layout.state else "forward"
    checks = [("forward", "outputs", found, (*axes, outputs))]
    checks += [(method, "values", values(), axes)] if needs_values else []
    checks += [("forward", "a state", part, before.shape) for part, before in zip(after, state)]
    for method, what, tensor, shape in checks:
        if getattr(tensor, "shape", None) != shape:
            raise ConfigError(
                f"For a batch of shape {axes}, {name}.{method}() returned {what} as {_shape(tensor)}. "
                f"Return the shape {tuple(shape)}."
            )


def _shape(value: Any) -> str:
    return (
        f"a tensor of shape {tuple(value.shape)}" if hasattr(value, "shape") else f"{value!r:.60}"
    )
