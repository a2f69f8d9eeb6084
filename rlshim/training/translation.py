"""Today's settings as the keys of one release's config. Each takes effect, or raises.

A rule takes the settings that need more than a new name out of `todo`, and puts what stands for
them back into `todo`, or straight into `keys`.
"""

from __future__ import annotations

import math
from typing import Any

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases import settings as table
from rlshim.training.models import translate_model
from rlshim.training.names import asks_for_nothing, same
from rlshim.training.off_policy import translate_exploration, translate_replay, translate_sac_rates
from rlshim.training.target import PROFILE, Target


def translate(settings: dict[str, Any], target: Target) -> dict[str, Any]:
    todo: dict[str, Any] = dict(settings)
    keys: dict[str, Any] = {}
    for rule in _RULES:
        rule(todo, keys, target)
    for name, value in todo.items():
        if _is_read(name, value, target):
            keys[table.native_key(PROFILE, name)] = value
    return keys


def _is_read(name: str, value: Any, target: Target) -> bool:
    other_stack = table.OLD_STACK_ONLY if target.is_new else table.NEW_STACK_ONLY
    if name in other_stack:
        if asks_for_nothing(value, other_stack[name]):
            return False
        raise target.other_stack_only(name, value)
    for (algorithms, stacks), names in table.UNREAD.items():
        if name in names and target.algorithm in algorithms.split() and target.stack in stacks:
            raise target.ignores(name, value)
    neutral = (*table.SOMETIMES_ABSENT.get(name, ()), *table.OLD_STACK_ONLY.get(name, ()))
    if target.has(name):
        return (
            table.ANY not in table.SOMETIMES_ABSENT.get(name, ()) or name == "vtrace_drop_last_ts"
        )
    if asks_for_nothing(value, (*neutral, *table.NEW_STACK_ONLY.get(name, ()))):
        return False
    raise target.ignores(name, value, "This release has no such setting; remove it")


def _learners(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    """No GPU and no remote learner unless asked for: IMPALA's defaults differ by release."""
    learners = todo.pop("num_learners", 0)
    total, each = todo.pop("num_gpus", None), todo.pop("num_gpus_per_learner", None)
    count = max(learners, 1)
    if total and each and total != each * count:
        raise ConfigError(
            f"num_gpus={total} disagrees with num_gpus_per_learner={each} for {count} learner(s). "
            "Keep one."
        )
    if target.is_new:
        if total and not each and not learners and total > 1:
            learners = count = int(total)  # a learner drives one GPU
        each = each or (total or 0) / count
        if target.algorithm in ("APPO", "IMPALA") and PROFILE.needs_remote_cpu_learner and not each:
            learners = count
        todo.update(num_learners=learners, num_gpus_per_learner=each and _whole(each), num_gpus=0)
    elif learners > 1:
        raise target.other_stack_only("num_learners", learners)
    else:
        todo["num_gpus"] = total or each or 0


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number


def _batch_sizes(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    learners = max(todo.get("num_learners", 0), 1)
    total, each = todo.get("train_batch_size"), todo.pop("train_batch_size_per_learner", None)
    if each is not None:
        if total not in (None, each * learners):
            raise ConfigError(
                f"train_batch_size={total} disagrees with train_batch_size_per_learner={each} for "
                f"{learners} learner(s). Keep one."
            )
        total = todo["train_batch_size"] = each * learners
    if total is not None and target.is_new:
        todo["train_batch_size_per_learner"] = total // learners

    def get(name: str) -> Any:
        return todo.get(name, target.default(name))

    on_policy = target.algorithm == "PPO"
    if (
        todo.get("rollout_fragment_length", on_policy and "auto") == "auto"
        and not PROFILE.config_objects
    ):
        envs = max(get("num_env_runners"), 1) * get("num_envs_per_env_runner")
        automatic = math.ceil(get("train_batch_size") / envs) if on_policy else None
        todo["rollout_fragment_length"] = automatic or target.default("rollout_fragment_length")
    if target.algorithm in ("APPO", "IMPALA") and not target.is_new:
        fragment = get("rollout_fragment_length")
        if PROFILE.fragments_trial_batch and fragment < 32 and 32 % fragment:
            raise UnsupportedError(
                f"{target.algorithm} on Ray {PROFILE.version} cannot be built with "
                f"rollout_fragment_length={fragment}. Use 2, 4, 8, 16, or 32 and more."
            )
        if not get("num_env_runners"):  # or some releases sample nothing, and say nothing
            todo["create_env_on_local_worker"] = True
    if on_policy and target.is_new and not PROFILE.samples_repeatedly:
        from rlshim.stacks import whole_share

        kind = "Multi" if target.multi_agent else "Single"
        todo.setdefault("env_runner_cls", getattr(whole_share, f"WholeShare{kind}AgentEnvRunner"))
    if target.multi_agent and get("num_envs_per_env_runner") > 1:
        target.require("vector_envs")


def _schedules(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    """Today a schedule is the value itself; the old stack has a second key for it."""
    for name in ("lr", "entropy_coeff"):
        value, schedule = todo.get(name), todo.pop(f"{name}_schedule", None)
        if isinstance(value, (list, tuple)):
            if schedule is not None and not same(schedule, value):
                raise ConfigError(f"{name} and {name}_schedule hold different schedules. Keep one.")
            schedule = value
        if schedule is not None:
            schedule = [list(point) for point in schedule]
            todo[name] = schedule if target.is_new else schedule[0][1]
            if not target.is_new:
                todo[f"{name}_schedule"] = schedule


def _evaluation(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    if not todo.get("evaluation_interval"):
        todo.pop("evaluation_interval", None)
    elif target.is_new and PROFILE.evaluates_only_async:
        keys["enable_async_evaluation"] = True


_RULES = (
    _learners,
    _batch_sizes,
    translate_sac_rates,
    _schedules,
    translate_model,
    translate_replay,
    translate_exploration,
    _evaluation,
)
