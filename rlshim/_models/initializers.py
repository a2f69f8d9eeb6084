"""Applies the initializers of a `model_config` to the default network."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch

from rlshim._helpers import did_you_mean
from rlshim._types import Settings
from rlshim.errors import ConfigError

_HEADS = ("head", "advantage", "logits", "value")


def initialise(network: torch.nn.Module, keys: Settings) -> None:
    for name, layer in network.named_modules():
        group = _group_of(name, layer)
        for own, parameter in layer.named_parameters(recurse=False):
            kind = "bias" if own.startswith("bias") else "kernel"
            fill = initializer(f"{group}_{kind}_initializer", keys)
            if fill:
                with torch.no_grad():
                    fill(parameter)


def _group_of(name: str, layer: torch.nn.Module) -> str | None:
    """As in RLlib, the initializers of the heads also cover their output layers."""
    if isinstance(layer, torch.nn.Linear):
        return "head_fcnet" if name.partition(".")[0] in _HEADS else "fcnet"
    if isinstance(layer, torch.nn.Conv2d):
        return "conv"
    return "lstm" if isinstance(layer, torch.nn.LSTM) else None


def initializer(key: str, keys: Settings) -> Callable[[torch.Tensor], object] | None:
    """Return the function that this key names, with its keywords, or None if it is not given."""
    given, options = keys.get(key), keys.get(f"{key}_kwargs") or {}
    if given is None:
        return None
    fill = functools.partial(given if callable(given) else _named(key, str(given)), **options)
    return functools.partial(_fill, key, fill)


def _named(key: str, given: str) -> Any:
    known = [x for x in dir(torch.nn.init) if x.endswith("_") and not x.startswith("_")]
    name = f"{given.strip().lower().rstrip('_')}_"
    if name not in known:
        raise ConfigError(
            f"model_config[{key!r}] is {given!r}.{did_you_mean(name, known)} Give a function, or "
            "the name of one in torch.nn.init, such as 'orthogonal_'."
        )
    return getattr(torch.nn.init, name)


def _fill(key: str, fill: Callable[[torch.Tensor], object], parameter: torch.Tensor) -> None:
    try:
        fill(parameter)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"model_config[{key!r}] fails on a weight of shape {tuple(parameter.shape)} ({error}). "
            f"Choose another, or correct {key}_kwargs."
        ) from error
