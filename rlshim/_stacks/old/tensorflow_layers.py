"""Finds the last layers of a TensorFlow critic, by which its values can be scaled."""

from __future__ import annotations

import copy
import functools
import math
from typing import Any, Callable, Iterator

import numpy as np
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.utils.framework import try_import_tf

from rlshim._types import Array, Batch, Json

Variable = Any  # TensorFlow's
VALUE_COLUMNS = ("value_targets", "vf_preds")
FIGURES = "learner_stats"


def multiplier_of(policy: Any, variables: list[Variable]) -> Callable[[float], object]:
    """Return a function that multiplies these variables in place."""
    session = policy.get_session()
    if not session:
        return lambda factor: [x.assign(x * factor) for x in variables]
    with session.graph.as_default():
        factor = try_import_tf()[0].placeholder(variables[0].dtype, ())
        return session.make_callable([x.assign(x * factor).op for x in variables], [factor])


def last_layers_of_critic(policy: Any, rows: Batch) -> list[Variable]:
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
    rows.decompress_if_needed()
    rows["advantages"] = np.ones_like(rows["value_targets"])
    for name in VALUE_COLUMNS:
        rows[name] = np.full_like(rows[name], -share)
    # The 1 is added since a new layer may be all 0.
    write_variables(policy, variables, [(x + 1) * share for x in before])
    try:
        return policy.compute_gradients(rows)[1].get(FIGURES, {})
    finally:
        write_variables(policy, variables, before)


def _read(policy: Any, variables: list[Variable]) -> list[Array]:
    session = policy.get_session()
    return session.run(variables) if session else [x.numpy() for x in variables]


def write_variables(policy: Any, variables: list[Variable], values: list[Array]) -> None:
    session = policy.get_session()
    if session:  # `assign` would add to the graph at each call
        inputs = {x.initializer.inputs[1]: value for x, value in zip(variables, values)}
        session.run([x.initializer for x in variables], inputs)
    else:
        for variable, value in zip(variables, values):
            variable.assign(value)
