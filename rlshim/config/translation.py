"""Today's settings as the keys of one release's config. Each takes effect, or raises."""

from __future__ import annotations

import math
from typing import Any

from rlshim.config.model import translate_model
from rlshim.config.off_policy import translate_exploration, translate_replay, translate_sac_rates
from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases import audit
from rlshim.releases import settings as table
from rlshim.releases.algorithms import MAIN_ALGORITHMS
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.settings.names import HOOK_FUNCTIONS, asks_for_nothing, same, unknown_name
from rlshim.stacks import STACKS, Stack

# These are about the env, the policies and the callbacks, which `Resolution` settles.
SETTLED_ELSEWHERE = (
    *table.STACK_FLAGS,
    *("env", "horizon", "callbacks_class", "evaluation_config", "native_options"),
    *("policies", "policy_mapping_fn", "algorithm_config_overrides_per_module"),
    *("observation_space", "action_space", "network_config", "centralized_critic"),
    "flatten_observations",
    *HOOK_FUNCTIONS,
)


def translate(settings: dict[str, Any], context: BuildContext) -> Draft:
    """Raises one error for all the settings that cannot take effect."""
    rest = {name: value for name, value in settings.items() if name not in SETTLED_ELSEWHERE}
    draft, stack = Draft(rest, context), STACKS[context.stack]
    for rule in _RULES:
        rule(draft, stack)
    refusals = []
    for name, value in draft.todo.items():
        try:
            if _is_read(name, value, context, stack):
                draft.keys[context.key(name)] = value
                _warn_if_dead(draft, name, value)
        except ConfigError as error:
            refusals.append(str(error))
    if refusals:
        raise ConfigError("\n".join(refusals))
    return draft


def _is_read(name: str, value: Any, context: BuildContext, stack: Stack) -> bool:
    is_default = context.has(name) and same(value, context.default(name))
    is_used = context.verdict(name) == audit.READ and name not in table.ONLY_LOOKED_AT
    if name in stack.foreign_settings:
        if is_default or asks_for_nothing(value, stack.foreign_settings[name]):
            return False
        if not is_used:
            raise context.other_stack_only(name, value)
    for (algorithms, stacks), names in table.UNREAD.items():
        if name in names and context.algorithm in algorithms.split() and context.stack in stacks:
            if is_default:
                return False
            if not is_used:
                raise context.ignores(name, value)
    harm = table.MISREAD.get((context.algorithm, context.stack, name))
    if harm:
        if is_default or value is None:
            return False
        raise context.ignores(name, value, f"Or it would {harm}. Remove it")
    neutral = (*table.SOMETIMES_ABSENT.get(name, ()), *table.OLD_STACK_ONLY.get(name, ()))
    if context.has(name) and not (
        context.default(name) is None and asks_for_nothing(value, neutral)
    ):
        return (
            table.ANY not in table.SOMETIMES_ABSENT.get(name, ()) or name == "vtrace_drop_last_ts"
        )
    if asks_for_nothing(value, (*neutral, *table.NEW_STACK_ONLY.get(name, ()))):
        return False
    raise context.ignores(name, value, "This release has no such setting; remove it")


def _warn_if_dead(draft: Draft, name: str, value: Any) -> None:
    context = draft.context
    if name in draft.given and draft.is_audited and context.is_dead(name):
        if not same(value, context.default(name)):
            draft.warn(name, value, context.way_out(name))


def _optimizer(draft: Draft, stack: Stack) -> None:
    """No stack passes `optimizer` on to torch."""
    context = draft.context
    if context.verdict("adam_epsilon") != audit.READ and "adam_epsilon" in draft.todo:
        draft.optimizer_options["eps"] = draft.todo["adam_epsilon"]
    if context.algorithm not in MAIN_ALGORITHMS or draft.todo.get("framework") != "torch":
        return
    for key, value in (draft.todo.pop("optimizer", None) or {}).items():
        if key in table.ADAM_OPTIONS and draft.todo.get("opt_type", "adam") == "adam":
            draft.optimizer_options[key] = tuple(value) if key == "betas" else value
        elif key not in table.ADAM_OPTIONS and did_you_mean(key, table.ADAM_OPTIONS):
            raise unknown_name(key, table.ADAM_OPTIONS, "optimizer")
        else:
            remedy = f"It takes Adam's {', '.join(table.ADAM_OPTIONS)}; the rate is `lr`"
            draft.warn(f"optimizer[{key!r}]", value, remedy)


def _view_settings(draft: Draft, stack: Stack) -> None:
    for name in stack.left_to_view:
        if name in draft.todo:
            draft.for_view[name] = draft.todo.pop(name)


def _learners(draft: Draft, stack: Stack) -> None:
    """No GPU and no remote learner unless asked for: IMPALA's defaults differ by release."""
    learners = draft.todo.pop("num_learners", 0)
    total, each = draft.todo.pop("num_gpus", None), draft.todo.pop("num_gpus_per_learner", None)
    if total and each and total != each * max(learners, 1):
        raise ConfigError(
            f"num_gpus={total} disagrees with num_gpus_per_learner={each} for {max(learners, 1)} "
            "learner(s). Keep one."
        )
    stack.set_learners(draft, learners, total or 0, each or 0)


def _sampling(draft: Draft, stack: Stack) -> None:
    todo, context = draft.todo, draft.context
    learners = max(todo.get("num_learners", 0), 1)
    total, each = todo.get("train_batch_size"), todo.pop("train_batch_size_per_learner", None)
    if each is not None:
        if total not in (None, each * learners):
            raise ConfigError(
                f"train_batch_size={total} disagrees with train_batch_size_per_learner={each} for "
                f"{learners} learner(s). Keep one."
            )
        todo["train_batch_size"] = each * learners
    on_policy = context.algorithm == "PPO"
    is_automatic = todo.get("rollout_fragment_length", on_policy and "auto") == "auto"
    if is_automatic and not PROFILE.config_objects:
        envs = max(draft.get("num_env_runners"), 1) * draft.get("num_envs_per_env_runner")
        automatic = math.ceil(draft.get("train_batch_size") / envs) if on_policy else None
        todo["rollout_fragment_length"] = automatic or context.default("rollout_fragment_length")
    if context.multi_agent and draft.get("num_envs_per_env_runner") > 1:
        context.require("vector_envs")
    if not todo.get("evaluation_interval"):
        todo.pop("evaluation_interval", None)
    stack.set_sampling(draft)


def _schedules(draft: Draft, stack: Stack) -> None:
    """Today a schedule is the value itself; the old stack has a second key for it."""
    for name in ("lr", "entropy_coeff"):
        value, schedule = draft.todo.get(name), draft.todo.pop(f"{name}_schedule", None)
        if isinstance(value, (list, tuple)):
            if schedule is not None and not same(schedule, value):
                raise ConfigError(f"{name} and {name}_schedule hold different schedules. Keep one.")
            schedule = value
        if schedule is not None:
            stack.set_schedule(draft, name, [list(point) for point in schedule])


_RULES = (
    _learners,
    _sampling,
    translate_sac_rates,
    _schedules,
    _optimizer,
    _view_settings,
    translate_model,
    translate_replay,
    translate_exploration,
)
