"""Today's settings as the keys of one release's config. Each takes effect, or raises."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import numpy as np

from rlshim._build.model_keys import translate_model
from rlshim._build.replay_keys import translate_replay
from rlshim._helpers import Refusals, did_you_mean
from rlshim._policies.network_choice import users_network, why_not_default
from rlshim._recording.settings import translate_data
from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.settings import Is, setting_named, settings_that_are
from rlshim._releases.support import CLONING, MAIN_ALGORITHMS
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import (
    HOOK_FUNCTIONS,
    is_neutral,
    same,
    unknown_name,
    unless_default,
    was_default,
)
from rlshim._stacks.choice import STACKS, Stack
from rlshim._types import Settings
from rlshim.errors import ConfigError

PLANNED_SETTINGS = (*settings_that_are(Is.PLANNED), *HOOK_FUNCTIONS)


def translate(settings: Settings, context: BuildContext) -> NativeConfig:
    """Raises one error for all the settings that cannot take effect."""
    rest = {name: value for name, value in settings.items() if name not in PLANNED_SETTINGS}
    native, stack = NativeConfig(rest, context), STACKS[context.stack]
    native.has_default_network = not why_not_default(settings, context)
    native.has_network = native.has_default_network or bool(users_network(settings))
    native.unchecked = settings.get("native_options") or {}
    native.pending.pop("network", None)
    refusals = Refusals()
    steps: dict[str, Callable[[NativeConfig], None]] = {
        "the learners": functools.partial(_learners, stack=stack),
        "the batch": _sampling,
        "offline_data": translate_data,
        "SAC's rates": settle_sac_rates,
        "exploration_config": check_exploration,
        "the schedules": _schedules,
        "this stack's settings": stack.config.translate,
        "optimizer": _optimizer,
        "model_config": functools.partial(translate_model, stack=stack),
        "replay_buffer_config": functools.partial(translate_replay, stack=stack),
    }
    for name, step in steps.items():
        with refusals.of(name):
            step(native)
    for name in native.pending.keys() & set(stack.config.left_to_adapter):
        native.for_adapter[name] = native.pending.pop(name)
    for name, value in native.pending.items():
        setting = setting_named(name)
        with refusals.of(name), unless_default(context.algorithm, name, value):
            if value and Is.BESIDE_LEARNING in setting.traits and not context.has(name):
                native.warn(name, value, str(setting.remedy))
            elif _is_read(name, value, context):
                native.keys[context.key(name)] = value
                _warn_if_dead(native, name, value)
    refusals.raise_all()
    return native


def _is_read(name: str, value: object, context: BuildContext) -> bool:
    """Raises if it is not, and that loses something."""
    setting = setting_named(name)
    is_default = context.has(name) and same(value, context.default(name))
    is_unset = is_neutral(value, setting.neutral)
    is_used = context.verdict(name) == audit.READ and Is.ONLY_COPIED not in setting.traits
    if setting.stack not in (None, context.stack):
        if is_default or is_unset:
            return False
        if not is_used:
            raise context.other_stack_only(name, value)
    if Is.NOT_FOR_REPLAY in setting.traits and context.algorithm in ("DQN", "SAC"):
        if is_default:
            return False
        if not is_used:
            raise context.ignores(name, value)
    if context.has(name) and not (context.default(name) is None and is_unset):
        is_moot = Is.SOMETIMES_ABSENT in setting.traits and table.ANY in setting.neutral
        return not is_moot or name == "vtrace_drop_last_ts"
    if is_unset:
        return False
    raise context.ignores(name, value, "This release has no such setting; remove it")


def _warn_if_dead(native: NativeConfig, name: str, value: Any) -> None:
    context = native.context
    if name in native.given and native.is_audited and context.is_dead(name):
        if not (same(value, context.default(name)) or was_default(context.algorithm, name, value)):
            native.warn(name, value, context.way_out(name))


def _optimizer(native: NativeConfig) -> None:
    """No stack passes `optimizer` on to torch."""
    context = native.context
    if context.verdict("adam_epsilon") != audit.READ and "adam_epsilon" in native.pending:
        native.optimizer_options["eps"] = native.pending["adam_epsilon"]
    if context.algorithm not in MAIN_ALGORITHMS or native.pending.get("framework") != "torch":
        return
    for key, value in (native.pending.pop("optimizer", None) or {}).items():
        if key in table.ADAM_OPTIONS and native.pending.get("opt_type", "adam") == "adam":
            native.optimizer_options[key] = tuple(value) if key == "betas" else value
        elif key not in table.ADAM_OPTIONS and did_you_mean(key, table.ADAM_OPTIONS):
            raise unknown_name(key, table.ADAM_OPTIONS, "optimizer")
        else:
            remedy = f"It takes Adam's {', '.join(table.ADAM_OPTIONS)}; the rate is `lr`"
            native.warn(f"optimizer[{key!r}]", value, remedy)


def _learners(native: NativeConfig, stack: Stack) -> None:
    """No GPU and no remote learner unless asked for: IMPALA's defaults differ by release."""
    learners = native.pending.pop("num_learners", 0)
    total = native.pending.pop("num_gpus", None)
    each = native.pending.pop("num_gpus_per_learner", None)
    if total and each and total != each * max(learners, 1):
        raise ConfigError(
            f"num_gpus={total} disagrees with num_gpus_per_learner={each} for {max(learners, 1)} "
            "learner(s). Keep one."
        )
    stack.config.set_learners(native, learners, total or 0, each or 0)


def _sampling(native: NativeConfig) -> None:
    pending, context = native.pending, native.context
    learners = max(pending.get("num_learners", 0), 1)
    total, each = pending.get("train_batch_size"), pending.pop("train_batch_size_per_learner", None)
    if each is not None:
        if total not in (None, each * learners):
            raise ConfigError(
                f"train_batch_size={total} disagrees with train_batch_size_per_learner={each} for "
                f"{learners} learner(s). Keep one."
            )
        pending["train_batch_size"] = each * learners
    on_policy = context.algorithm in ("PPO", *CLONING)
    is_automatic = pending.get("rollout_fragment_length", on_policy and "auto") == "auto"
    is_async = context.algorithm in ("APPO", "IMPALA")  # some releases read it as a number
    if is_automatic and (
        not PROFILE.config_objects
        or (is_async and context.default("rollout_fragment_length") != "auto")
    ):
        envs = max(native.get("num_env_runners"), 1) * native.get("num_envs_per_env_runner")
        automatic = math.ceil(native.get("train_batch_size") / envs) if on_policy else None
        if context.algorithm in ("DQN", "SAC"):
            automatic = int(np.max(native.get("n_step")))
        pending["rollout_fragment_length"] = automatic or context.default("rollout_fragment_length")
    elif not is_automatic and isinstance(pending.get("n_step"), tuple):  # RLlib's check fails
        length = pending.get("rollout_fragment_length") or "auto"
        if length != "auto":
            remedy = 'With a range for n_step, it must be "auto"'
            raise context.ignores("rollout_fragment_length", length, remedy)
    if context.multi_agent and native.get("num_envs_per_env_runner") > 1:
        context.require("vector_envs")
    if not pending.get("evaluation_interval"):
        pending.pop("evaluation_interval", None)


def _schedules(native: NativeConfig) -> None:
    """Today a schedule is the value itself; the old stack has a second key for it."""
    for name in ("lr", "entropy_coeff"):
        value, schedule = native.pending.get(name), native.pending.pop(f"{name}_schedule", None)
        if isinstance(value, (list, tuple)):
            if schedule is not None and not same(schedule, value):
                raise ConfigError(f"{name} and {name}_schedule hold different schedules. Keep one.")
            schedule = value
        if schedule is not None:
            native.pending[name] = [list(point) for point in schedule]


def check_exploration(native: NativeConfig) -> None:
    """DQN's `epsilon` schedule of today is the old stack's EpsilonGreedy."""
    given = native.pending.get("exploration_config")
    if native.context.algorithm != "DQN" or not given:
        return
    if native.pending.get("epsilon") is not None:
        raise ConfigError("epsilon and exploration_config both set DQN's exploration. Keep one.")
    unknown = given.keys() - set(table.EPSILON_GREEDY_KEYS)
    if unknown and given.get("type", "EpsilonGreedy") == "EpsilonGreedy":
        raise unknown_name(min(unknown), table.EPSILON_GREEDY_KEYS, "exploration_config")


def settle_sac_rates(native: NativeConfig) -> None:
    """SAC has a rate for each of its three optimizers; `lr` stands for those that are not given."""
    if native.context.algorithm != "SAC":
        return
    common, missing = native.pending.pop("lr", None), table.SAC_RATES.keys() - native.pending.keys()
    if common is not None and missing:
        native.pending.update(dict.fromkeys(missing, common))
    elif common not in table.SAC_UNUSED_RATES:
        raise native.context.ignores("lr", common, "actor_lr, critic_lr and alpha_lr overrule it")
