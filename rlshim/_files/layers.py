"""Tells what each layer of one of RLlib's default models is, from the names of its weights."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, NamedTuple

from rlshim._models.activations import activation_name
from rlshim._releases import checkpoints as layout
from rlshim._types import Array, Settings


class Layer(NamedTuple):
    name: str
    role: str | None  # one of `LAYER_ROLES`, or "unknown"
    is_critics: bool
    number: int  # of its leaf or image
    tensors: dict[str, Array]  # by the last part of their names
    activation: str | None = None

    @property
    def is_convolution(self) -> bool:
        return getattr(self.tensors.get("weight"), "ndim", 0) == 4


def _once(name: str) -> str:
    return re.sub(layout.LEAF_PREFIX, r"leaf.\1.", name)


def parameter_order(names: Iterable[str]) -> list[str]:
    """Of the names in a state dict, one for each parameter, as an optimizer numbers them."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(_once(name), name)
    return [name for name in first.values() if not name.endswith(layout.CONSTANT_SUFFIX)]


def layers_of(tensors: dict[str, Array], activations: dict[str, str]) -> Iterator[Layer]:
    """In the order of their definition."""
    grouped: dict[str, dict[str, Array]] = {}
    for whole in parameter_order(tensors):
        name, _, part = whole.rpartition(".")
        grouped.setdefault(name, {})[part] = tensors[whole]
    for before, name in list(zip(grouped, list(grouped)[1:])):
        ranks = [getattr(grouped.get(x, {}).get("weight"), "ndim", 0) for x in (before, name)]
        if ranks == [2, 1] and grouped[name].keys() == {"weight", "bias"}:  # a layer norm
            grouped[before].update({f"norm.{k}": x for k, x in grouped.pop(name).items()})
    for name, own in grouped.items():
        matches = ((re.fullmatch(x, _once(name)), role) for x, role in layout.LAYER_ROLES.items())
        groups, role = next(((m.groupdict(), role) for m, role in matches if m), ({}, "unknown"))
        if getattr(own.get("weight"), "ndim", 2) == 1:  # it normalises
            role = "unknown"
        index = int(groups.get("index") or 0)
        activation = None if "norm.bias" in own else activations.get(name)
        yield Layer(name, role, bool(groups.get("critic")), index, own, activation)


def activations_by_config(
    tensors: dict[str, Array], hidden: object, model: Settings, head: object
) -> dict[str, str]:
    """By layer. `hidden` follows the MLP's layers and `head` those of the heads, unless it is `...`."""
    layers, found = list(layers_of(tensors, {})), {}
    last = {layer.role: layer.name for layer in layers}
    for layer in layers:
        if layer.role in ("logits", "advantage", "value"):
            activation = None if last[layer.role] == layer.name else head
        elif layer.role in ("leaf", "body", "image", "joint"):
            activation = model.get("conv_activation", "relu") if layer.is_convolution else hidden
            if layer.name.startswith("post_fc_stack"):
                activation = model.get("post_fcnet_activation", "relu")
        else:
            continue
        if "norm.bias" in layer.tensors:  # so that no reader takes it for a plain layer
            found[layer.name] = "layernorm"
        elif activation is None or isinstance(activation, str):
            found[layer.name] = activation_name(activation)
    return found
