"""`normalize_values` for TensorFlow's PPO, whose loss is fixed once the policy is built.

For the length of an update, the critic's last layer and the targets are both divided by the scale.
RLlib's own loss then sees values of size 1. Between updates, all is in the env's units.
"""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from typing import Any, Callable, Iterator

import numpy as np
from ray.rllib.policy.sample_batch import MultiAgentBatch

from rlshim._hooks import Order, hook, hooked
from rlshim._learning.value_scale import ValueScale
from rlshim._stacks.old.tensorflow_layers import (
    FIGURES,
    VALUE_COLUMNS,
    last_layers_of_critic,
    multiplier_of,
)
from rlshim._types import Batch, EnvRunner, Json
from rlshim.errors import ConfigWarning


def normalize_values(worker: EnvRunner) -> None:
    """The hook is the worker's, which passes by the `learn_on_batch` of a policy with a graph."""
    for policy_id in list(worker.policy_map.keys()):
        policy = worker.policy_map[policy_id]
        if "vf_preds" in policy.view_requirements:  # a graph drops what its loss does not read
            policy.view_requirements["vf_preds"].used_for_training = True
        _scale_of(policy)  # so that a restore finds its place
    hook(worker, "learn_on_batch", _learn, Order.CORRECTION)


def _scale_of(policy: Any) -> ValueScale:
    """Checkpoints keep the numbers of a defaultdict."""
    return ValueScale(vars(policy).setdefault("rlshim_value_scales", defaultdict(float)), "")


def _learn(worker: EnvRunner, own: Callable[[Batch], Json], /, samples: Batch) -> Json:
    results: Json = {}
    for policy_id, rows in samples.as_multi_agent().policy_batches.items():
        policy, rows = worker.policy_map[policy_id], rows.copy(shallow=True)
        scale = _scale_for(policy_id, policy, rows)
        with _divided(policy, rows, scale), _callback_in_envs_units(policy, scale):
            results.update(own(MultiAgentBatch({policy_id: rows}, samples.count)))
        figures = results.get(policy_id, {}).get(FIGURES, {})
        if "vf_loss" in figures:
            figures["vf_loss"] = figures["vf_loss"] * scale**2
    return results


def _scale_for(policy_id: str, policy: Any, rows: Batch) -> float:
    """Note these targets. The scale is 1 for a policy whose values cannot be normalised."""
    if not (policy.config.get("use_critic") and "value_targets" in rows):
        return 1.0
    if not hasattr(policy, "rlshim_multiply_values"):
        layers = last_layers_of_critic(policy, rows)
        policy.rlshim_multiply_values = multiplier_of(policy, layers) if layers else None
        if not layers:
            _warn_of_plain_values(policy_id)
    if policy.rlshim_multiply_values is None:
        return 1.0
    targets, values = (np.asarray(rows[name], np.float64) for name in VALUE_COLUMNS)
    scale = _scale_of(policy)
    scale.observe(float(np.var(targets)), float(np.mean(targets - values)), len(targets))
    return scale.size


def _warn_of_plain_values(policy_id: str) -> None:
    warnings.warn(
        f"The values of policy {policy_id!r} are not normalised, so large ones take long to learn. "
        "With TensorFlow that needs a critic that ends in a linear layer with one output, and no "
        "dropout, custom_loss or vf_clip_param. Change that, or state normalize_values=False.",
        ConfigWarning,
        stacklevel=2,
    )


@contextlib.contextmanager
def _divided(policy: Any, rows: Batch, divisor: float) -> Iterator[None]:
    """Divide the critic's outputs and the rows' values for the length of a block."""
    _multiply(policy, rows, 1 / divisor)
    try:
        yield
    finally:
        _multiply(policy, rows, divisor)


def _multiply(policy: Any, rows: Batch, factor: float) -> None:
    if factor == 1:
        return
    policy.rlshim_multiply_values(factor)
    for name in VALUE_COLUMNS:
        rows[name] = np.asarray(rows[name]) * factor


def _callback_in_envs_units(policy: Any, scale: float) -> contextlib.AbstractContextManager[None]:
    def call(callbacks: object, own: Callable[..., None], /, **keywords: Any) -> None:
        with _divided(policy, keywords["train_batch"], 1 / scale):
            own(**keywords)

    return hooked(policy.callbacks, "on_learn_on_batch", call, Order.CORRECTION)
