"""What a config says when it is asked for a setting: the value that would be trained with."""

from __future__ import annotations

import contextlib
from typing import Any

from rlshim.errors import RlshimError
from rlshim.releases import settings as table
from rlshim.releases.algorithms import default_stack
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.stacks import STACKS, choose_stack, stack_flags

# rlshim's own defaults, with their reasons.
OWN_DEFAULTS = {
    "action_mask_key": ("action_mask", "PettingZoo and RLlib's examples call it so"),
    "framework": ("torch", "every release has it"),
    **dict.fromkeys(
        ("num_gpus", "num_gpus_per_learner", "num_learners"),
        (0, "no GPU and no remote learner is used unless you ask"),
    ),
}


def _context(algorithm: str, settings: dict[str, Any]) -> BuildContext:
    with contextlib.suppress(RlshimError):  # the build will say why
        return BuildContext(algorithm, choose_stack(algorithm, settings).name)
    return BuildContext(algorithm, default_stack(PROFILE, algorithm))


def value_of(algorithm: str, settings: dict[str, Any], name: str) -> Any:
    context = _context(algorithm, settings)
    if name == "multiagent":
        return {key: settings[key] for key in table.MULTI_AGENT_KEYS if key in settings}
    if name in ("train_batch_size", "train_batch_size_per_learner") and settings.get(name) is None:
        total = total_batch_size(algorithm, settings)
        divides = name.endswith("learner") and isinstance(total, int)
        return total // max(settings.get("num_learners", 0), 1) if divides else total
    if settings.get(f"{name}_schedule"):
        return settings[f"{name}_schedule"]
    if name in settings:
        return settings[name]
    if name in table.STACK_FLAGS:
        return stack_flags(context.stack)[name]
    if name in table.SAC_RATES and settings.get("lr") is not None:
        return settings["lr"]
    implied = STACKS[context.stack].implied_values(settings, context)
    if name in implied or name == "model_config":
        return implied.get(name, {})
    return OWN_DEFAULTS[name][0] if name in OWN_DEFAULTS else context.default(name)


def total_batch_size(algorithm: str, settings: dict[str, Any]) -> Any:
    context, each = _context(algorithm, settings), "train_batch_size_per_learner"
    if settings.get("train_batch_size") is not None:
        return settings["train_batch_size"]
    size = settings.get(each) or (context.default(each) if context.verdict(each) else None)
    if isinstance(size, int):
        return size * max(settings.get("num_learners", 0), 1)
    return size or context.default("train_batch_size")


def defaults_of_entries(algorithm: str, settings: dict[str, Any], name: str) -> dict[str, Any]:
    """For a dict of which only some entries may have been given."""
    context = _context(algorithm, settings)
    if name != "model_config":
        return (context.default(name) or {}) if name in table.MERGED else {}
    older, given = context.default("model"), settings.get(name) or {}
    shares = older["vf_share_layers"] or bool(isinstance(given, dict) and given.get("use_lstm"))
    return {**older, **STACKS[context.stack].model_defaults(context), "vf_share_layers": shares}
