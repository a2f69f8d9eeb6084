"""What a Policy or Learner shows of its updates, and the settings of rlshim's that it reads."""

from __future__ import annotations

from typing import Any, Mapping

from rlshim._types import RLlibConfig
from rlshim.errors import TrainingError


def spec_in(config: RLlibConfig) -> Any:
    """Return rlshim's `AlgorithmSpec` from RLlib's own config, or None if it has none."""
    entries = config if isinstance(config, dict) else vars(config)
    callbacks = entries.get("callbacks_class") or entries.get("callbacks")
    return getattr(callbacks, "rlshim_setup", None)


def normalizes_values(config: RLlibConfig) -> bool:
    spec = spec_in(config)
    return spec is not None and spec.normalizes_values


def diverged(policy_id: str, fault: str | None) -> TrainingError:
    return TrainingError(
        f"Policy {policy_id!r} has diverged: {fault}. Lower `lr` or set `grad_clip`, and look for "
        "huge observations or rewards, and for a division or a logarithm in your network."
    )


def figures_of(updates: Any, optimizers: list[Any]) -> dict[str, Any]:
    """The learning rate is that of the first optimizer, which for SAC is the actor's."""
    figures = {**updates.figures, "fault": updates.take_fault(), "own": updates.take_own_figures()}
    if optimizers:
        figures["learning_rate"] = float(optimizers[0].param_groups[0]["lr"])
    return figures


def checked(by_policy: Mapping[str, dict[str, Any]]) -> Mapping[str, dict[str, Any]]:
    """Raise for a policy that has diverged."""
    for policy_id, figures in by_policy.items():
        fault = figures.pop("fault", None)
        if fault:
            raise diverged(policy_id, fault)
    return by_policy
