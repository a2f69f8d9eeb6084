"""Reads and sets the weights of entropy and KL in a Learner's loss."""

from __future__ import annotations

from rlshim._types import Learner
from rlshim.errors import ConfigError


def coefficients_in(
    policy_id: str, changes: dict[str, float], learner: Learner
) -> dict[str, float]:
    """Return those that this algorithm has, after the changes."""
    found = {}
    if hasattr(learner, "entropy_coeff_schedulers_per_module"):
        schedules = learner.entropy_coeff_schedulers_per_module
        if "entropy_coeff" in changes:
            schedules[policy_id] = _constant(schedules[policy_id], changes["entropy_coeff"])
        found["entropy_coeff"] = float(schedules[policy_id].get_current_value())
    if hasattr(learner, "curr_kl_coeffs_per_module"):
        coefficient = learner.curr_kl_coeffs_per_module[policy_id].data
        found["kl_coeff"] = float(coefficient.fill_(changes.get("kl_coeff", float(coefficient))))
    return found


def _constant(schedule: Learner, value: float) -> object:
    if schedule.use_schedule:
        raise ConfigError(
            "entropy_coeff follows a schedule, which would undo this change. Give the config a number."
        )
    return type(schedule)(fixed_value_or_schedule=value, framework="torch", device=schedule.device)
