"""Tries a `Network` on a few rows, so that a wrong shape is told at build and by name."""

from __future__ import annotations

from typing import Any

import torch

from rlshim.errors import ConfigError
from rlshim.networks.layout import Layout, leaves_of
from rlshim.networks.runner import NetworkRunner

_ROWS, _STEPS = 5, 3  # unlike each other, so that swapped axes show


def check_shapes(
    runner: NetworkRunner, layout: Layout, outputs: int, *, needs_values: bool
) -> None:
    network, first = runner.rlshim_network.eval(), runner.initial_state()
    name, axes = type(network).__name__, (_ROWS, _STEPS) if first else (_ROWS,)
    vectors, state = (
        torch.zeros(*axes, layout.size),
        [torch.stack([part] * _ROWS) for part in first],
    )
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
    checks += [(method, "values", values, axes)] * needs_values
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
