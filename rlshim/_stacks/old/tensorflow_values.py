"""`normalize_values` for TensorFlow's PPO, whose loss is fixed once the policy is built.

For the length of an update, the critic's last layer and the targets are both divided by the scale.
RLlib's own loss then sees values of size 1. Between updates, all is in the env's units.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import warnings
from collections import defaultdict
from typing import Any, Callable, Iterator

import numpy as np
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.policy.sample_batch import MultiAgentBatch

from rlshim._hooks import Order, hook, hooked
from rlshim._learning.value_scale import ValueScale
from rlshim._types import Array, Batch, EnvRunner, Json
from rlshim.errors import ConfigWarning

Variable = Any  # TensorFlow's
_IN_VALUES = ("value_targets", "vf_preds")
_FIGURES = "learner_stats"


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
        rows.decompress_if_needed()
        scale = _scale_for(policy_id, policy, rows)
        with _divided(policy, rows, scale), _callback_in_envs_units(policy, scale):
            results.update(own(MultiAgentBatch({policy_id: rows}, samples.count)))
        figures = results.get(policy_id, {}).get(_FIGURES, {})
        if "vf_loss" in figures:
            figures["vf_loss"] = figures["vf_loss"] * scale**2
    return results


def _scale_for(policy_id: str, policy: Any, rows: Batch) -> float:
    """Note these targets. The scale is 1 for a policy whose values cannot be normalised."""
    if not (policy.config.get("use_critic") and "value_targets" in rows):
        return 1.0
    if not hasattr(policy, "rlshim_last_layers"):
        policy.rlshim_last_layers = _last_layers_of_critic(policy, rows)
        if not policy.rlshim_last_layers:
            _warn_of_plain_values(policy_id)
    if not policy.rlshim_last_layers:
        return 1.0
    targets, values = (np.asarray(rows[name], np.float64) for name in _IN_VALUES)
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
    variables = policy.rlshim_last_layers
    _write(policy, variables, [x * factor for x in _read(policy, variables)])
    for name in _IN_VALUES:
        rows[name] = np.asarray(rows[name]) * factor


def _callback_in_envs_units(policy: Any, scale: float) -> contextlib.AbstractContextManager[None]:
    def call(callbacks: object, own: Callable[..., None], /, **keywords: Any) -> None:
        with _divided(policy, keywords["train_batch"], 1 / scale):
            own(**keywords)

    return hooked(policy.callbacks, "on_learn_on_batch", call, Order.CORRECTION)


def _last_layers_of_critic(policy: Any, rows: Batch) -> list[Variable]:
    """Return the variables by which the values can be scaled, or none if there are no such.

    Names would not do, since a wrong guess gives wrong values. So the policy's own loss is asked.
    """
    model = policy.model
    is_plain = isinstance(model, ModelV2) and type(model).custom_loss is ModelV2.custom_loss
    if not (is_plain and "vf_preds" in rows) or math.isfinite(policy.config["vf_clip_param"]):
        return []
    # A traced policy cannot learn once it has computed gradients, so a copy does that.
    figures_with = functools.partial(_figures_with, copy.copy(policy), rows)
    usual, found = figures_with([], 1.0), []
    for layer in _layers_with_one_output(model.trainable_variables()):
        if _is_same_policy(usual, figures_with(layer, 1.0)):
            found += layer
    whole, half = (figures_with(found, share).get("vf_loss", 0.0) for share in (1.0, 0.5))
    return found if whole > 0 and math.isclose(whole, 4 * half, rel_tol=1e-4) else []


def _layers_with_one_output(variables: list[Variable]) -> Iterator[list[Variable]]:
    for kernel, bias in zip(variables, variables[1:]):
        if len(kernel.shape) > 1 and kernel.shape[-1] == 1 and tuple(bias.shape) == (1,):
            yield [kernel, bias]


def _is_same_policy(first: Json, second: Json) -> bool:
    """A loss that does not report these cannot show it."""
    names = ("policy_loss", "entropy")
    return all(x in first and np.allclose(first[x], second[x], atol=1e-6) for x in names)


def _figures_with(policy: Any, rows: Batch, variables: list[Variable], share: float) -> Json:
    """Return the loss's figures with these variables raised, and then scaled like the targets."""
    before, rows = _read(policy, variables), rows.copy(shallow=True)
    rows["advantages"] = np.ones_like(rows["value_targets"])
    for name in _IN_VALUES:
        rows[name] = np.full_like(rows[name], -share)
    _write(policy, variables, [(x + 1) * share for x in before])  # a new layer may be all 0
    try:
        return policy.compute_gradients(rows)[1].get(_FIGURES, {})
    finally:
        _write(policy, variables, before)


def _read(policy: Any, variables: list[Variable]) -> list[Array]:
    session = policy.get_session()
    return session.run(variables) if session else [x.numpy() for x in variables]


def _write(policy: Any, variables: list[Variable], values: list[Array]) -> None:
    session = policy.get_session()
    if session:  # `assign` would add to the graph at each call
        inputs = {x.initializer.inputs[1]: value for x, value in zip(variables, values)}
        session.run([x.initializer for x in variables], inputs)
    else:
        for variable, value in zip(variables, values):
            variable.assign(value)
