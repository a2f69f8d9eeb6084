"""Reads and writes the weights of one live torch module, in whatever process holds it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from rlshim._files.layers import layers_of
from rlshim._files.snapshot import (
    BY_NAME,
    Snapshot,
    followed_by,
    portable_name,
    portable_names,
    unescaped,
)
from rlshim._models.activations import activation_name
from rlshim._types import Array, Json, Module


def copied_module(module: Module) -> Module:
    """torch refuses to copy the outputs that a model has kept from its last forward pass."""
    outputs = {}
    for part in module.modules():
        for kept in vars(part).values():
            if isinstance(kept, dict):
                kept = list(kept.values())
            values = kept if isinstance(kept, (list, tuple)) else [kept]
            outputs.update({id(x): x.detach() for x in values if getattr(x, "grad_fn", None)})
    return copy.deepcopy(module, outputs)


def shapes_of(tensors: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(x.shape) for name, x in tensors.items()}


def as_arrays(state: Json) -> dict[str, Array]:
    return {name: x.detach().cpu().numpy().copy() for name, x in state.items()}


def _default_networks(module: Module) -> dict[str, Module]:
    """By prefix. The one that learns comes first, and then its target."""
    return {f"{name}.": x for name, x in module.named_modules() if name.endswith("rlshim_default")}


def _described(default: Module) -> Json:
    activations = {portable_name(name): x for name, x in default.activations().items()}
    return {"activations": activations, "wiring": default.wiring()}


def read_network(stack: str, module: Module) -> Snapshot:
    """Its weights under portable names, with what follows each layer."""
    import torch

    state, activations, strides = as_arrays(module.state_dict()), {}, {}
    for prefix, part in module.named_modules():
        children = list(part.named_children()) if isinstance(part, torch.nn.Sequential) else []
        for (name, layer), (_, after) in zip(children, [*children[1:], ("", None)]):
            if isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d)):
                is_plain = after is None or isinstance(after, (torch.nn.Linear, torch.nn.ZeroPad2d))
                kind = "linear" if is_plain else type(after).__name__
                activations[f"{prefix}.{name}"] = activation_name(kind)
        if isinstance(part, torch.nn.Conv2d):
            strides[prefix] = list(part.stride)
    snapshot = Snapshot(stack, BY_NAME, state, activations).renamed(*portable_names(state, stack))
    convolutions = [
        x
        for x in layers_of(state, {})
        if x.is_convolution and x.role == "body" and not x.is_critics
    ]
    snapshot.model = {"strides": [strides[x.name] for x in convolutions]} if convolutions else {}
    if hasattr(module, "advantage_module"):
        snapshot.model["dueling"] = bool(module.dueling)
    for default in list(_default_networks(module).values())[:1]:
        vars(snapshot).update(_described(default), model={})
    return snapshot


def read_variants(module: Module) -> list[Json]:
    """The fields of a snapshot in which each variant of its default network differs."""
    return [
        {
            "tensors": {portable_name(k): x for k, x in as_arrays(twin.state_dict()).items()},
            **_described(twin),
        }
        for twin in next(iter(_default_networks(module).values())).variants()
    ]


def load_network(state: Json, stack: str, module: Module) -> None:
    """`state` has the learner's names. A target network that it lacks gets what it follows."""
    import torch

    shapes = {unescaped(k.partition("rlshim_default.")[2]): x for k, x in shapes_of(state).items()}
    for default in _default_networks(module).values():
        default.take_shapes(shapes)
    for name, tensor in module.state_dict().items():
        # Some env runners drop the critic and move the actor's encoder up a level.
        lifted = name.replace("encoder.", "encoder.actor_encoder.", 1)
        for source in (name, followed_by(name, stack), lifted):
            if source in state:
                tensor.copy_(torch.from_numpy(np.array(state[source])))
                break


def drop_misshapen_moments(policy_id: str, optimizer: Any) -> None:
    """Those of weights that have just taken another shape."""
    for weight, moments in list(optimizer.state.items()):
        if any(getattr(x, "ndim", 0) and x.shape != weight.shape for x in moments.values()):
            del optimizer.state[weight]
