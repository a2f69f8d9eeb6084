"""Today's settings as the keys of one release's config. Each takes effect, or raises."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from abc import ABCMeta
from typing import Any, Callable

import numpy as np

from rlshim._helpers import Refusals, did_you_mean
from rlshim._models.choosing import defaults_of_both_stacks, users_network, why_not_default
from rlshim._offline.settings import translate_data
from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.settings import MODEL, Is, setting_named, settings_that_are
from rlshim._releases.support import CLONING, MAIN_ALGORITHMS
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import (
    HOOK_FUNCTIONS,
    is_neutral,
    same,
    todays_model_keys,
    unknown_name,
    was_default,
)
from rlshim._stacks.choice import STACKS
from rlshim._stacks.interface import BufferRequest, Stack
from rlshim._stored import stored
from rlshim._types import Settings
from rlshim.errors import ConfigError

PLANNED_SETTINGS = (*settings_that_are(Is.PLANNED), *HOOK_FUNCTIONS)
_DELAY = "num_steps_sampled_before_learning_starts"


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
        with refusals.of(name), _unless_past_default(name, value, context):
            if _is_read(name, value, context):
                native.keys[context.key(name)] = value
                _warn_if_dead(native, name, value)
    refusals.raise_all()
    return native


def _unless_past_default(path: str, value: object, context: BuildContext) -> contextlib.suppress:
    return contextlib.suppress(
        *[ConfigError] if was_default(context.algorithm, path, value) else []
    )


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


def translate_model(native: NativeConfig, stack: Stack) -> None:
    pending, context = native.pending, native.context
    model = dict(pending.pop("model_config", None) or {})
    is_users = bool(pending.get("rl_module_spec"))  # such a module may read any key
    if context.algorithm == "SAC":
        networks = {
            name: todays_model_keys(pending.pop(name, {}) or {}) for name in table.SAC_NETWORKS
        }
        for name, network in networks.items():
            _check_spelling(network, context, name)
        stack.model.set_sac_networks(native, model, networks)
    if native.has_default_network:  # RLlib's config only shows its keys, where it has them
        shown = stack.model.model_defaults(context).keys() - set(table.OLD_MODEL_KEYS)
        own = {k: x for k, x in model.items() if k in table.NETWORK_DEFAULTS}
        others = _checked({k: model[k] for k in model.keys() - own.keys()}, context, stack, False)
        model = {**others, **{k: x for k, x in own.items() if k in shown and x is not None}}
    else:
        model = _checked(model, context, stack, is_users)
        if native.is_audited and not model.get("custom_model"):
            _warn_of_dead_keys(model, native, stack)
        if model.get("use_lstm") and not is_users and not model.get("custom_model"):
            _settle_lstm(model, context)
    if context.algorithm == "DQN":
        _settle_dqn_head(model, native)
    if native.has_network:
        model.setdefault("max_seq_len", 20)
    if not context.has("action_mask_key"):  # where it has, a user's own model may read it
        pending.pop("action_mask_key", None)
    stack.model.set_model(native, model)


def _checked(model: Settings, context: BuildContext, stack: Stack, is_users: bool) -> Settings:
    """Without the keys that this stack does not read and that ask for nothing."""
    own = stack.model.model_defaults(context)
    every = defaults_of_both_stacks(context)
    checked, refusals = {}, Refusals()
    for key, value in model.items():
        is_olds = key in table.OLD_MODEL_KEYS
        neutral = setting_named(MODEL + key).neutral if is_olds else (every.get(key),)
        with refusals.of(MODEL + key), _unless_past_default(MODEL + key, value, context):
            if key in table.MODEL_KEYS or (
                key in own and key not in stack.model.foreign_model_keys
            ):
                checked[key] = list(value) if isinstance(value, tuple) else value
            elif is_olds or key in every:
                if not is_neutral(value, (*neutral, own[key]) if key in own else neutral):
                    if not (is_users and key in own):
                        raise context.other_stack_only(f"model_config[{key!r}]", value, MODEL + key)
                    checked[key] = value
            elif is_users:
                checked[key] = value
            else:
                _check_spelling({key: value}, context, f"The model config of Ray {PROFILE.version}")
    refusals.raise_all()
    return checked


def _check_spelling(model: Settings, context: BuildContext, owner: str) -> None:
    known = {*table.MODEL_KEYS, *table.OLD_MODEL_KEYS, *defaults_of_both_stacks(context)}
    if model.keys() - known:
        raise unknown_name(min(model.keys() - known), known, owner)


def _warn_of_dead_keys(model: Settings, native: NativeConfig, stack: Stack) -> None:
    defaults = stack.model.model_defaults(native.context)
    for key, value in model.items():
        is_met = same(value, defaults.get(key)) or (key == "vf_share_layers" and value)
        if not is_met and native.context.is_dead(MODEL + key):
            native.warn(f"model_config[{key!r}]", value, native.context.way_out(MODEL + key))


def _settle_lstm(model: Settings, context: BuildContext) -> None:
    if context.algorithm in ("DQN", "SAC"):
        remedy = "RLlib's own model for it has no memory. Use PPO, APPO or IMPALA"
        raise context.ignores("use_lstm", True, remedy)
    model.setdefault("max_seq_len", 20)  # the new stack has no default unless given a dataclass
    model.setdefault("vf_share_layers", True)


def _settle_dqn_head(model: Settings, native: NativeConfig) -> None:
    """The old stack sizes the heads by `hiddens`, the new one by the model config."""
    hiddens, head = native.pending.pop("hiddens", None), model.pop("head_fcnet_hiddens", None)
    if hiddens is not None and head and not same(hiddens, head):
        remedy = "head_fcnet_hiddens says the same thing; keep one"
        raise native.context.ignores("hiddens", hiddens, remedy)
    sizes = head if hiddens is None else hiddens
    if sizes is not None:
        native.pending["hiddens"] = sizes


def translate_replay(native: NativeConfig, stack: Stack) -> None:
    context = native.context
    if not context.has("replay_buffer_config"):
        return
    given = dict(native.pending.pop("replay_buffer_config", {}))
    buffer = dict(context.default("replay_buffer_config") or {})
    kind = given.get("type")
    if context.algorithm in ("DQN", "SAC") and table.is_stock_buffer(kind):
        buffer = stack.config.stock_buffer(native, _buffer_request(given, buffer, context))
    else:
        buffer = {**buffer, **given} if kind is None else {"capacity": buffer["capacity"], **given}
    if PROFILE.searches_buffer_type and buffer and stack.config.makes_buffer_class(buffer["type"]):
        buffer["type"] = _searchable(buffer["type"])
    delay = native.pending.pop(_DELAY, None)
    if delay is not None:
        place = buffer if PROFILE.buffer_delays_learning else native.keys
        place[table.native_key(PROFILE, _DELAY)] = delay
    native.keys["replay_buffer_config"] = buffer


@stored
class SearchableType(ABCMeta):
    """Of a buffer class on which `"text" in cls` works, as it does on the class's name."""

    def __contains__(cls, text: str) -> bool:
        return any(text in base.__name__ for base in cls.__mro__)


@functools.lru_cache(maxsize=None)
def _searchable(kind: Any) -> type:
    if isinstance(kind, str):
        module, _, name = kind.rpartition(".")
        kind = getattr(importlib.import_module(module or "ray.rllib.utils.replay_buffers"), name)
    metaclass: type = SearchableType
    if not issubclass(metaclass, type(kind)):
        metaclass = type("SearchableType", (type(kind), metaclass), {})
    return metaclass(kind.__name__, (kind,), {})


def _buffer_request(given: Settings, default: Settings, context: BuildContext) -> BufferRequest:
    """RLlib has a class for each stack, with and without priorities and several agents."""
    kind = given.pop("type", None)
    by_default = "Prioritized" in default["type"] or bool(context.default("prioritized_replay"))
    prioritized = given.pop(
        "prioritized_replay", "Prioritized" in str(kind) if kind else by_default
    )
    capacity = given.pop("capacity", default["capacity"])
    priorities = {key: given.pop(key, value) for key, value in table.BUFFER_PRIORITIES.items()}
    options = {}
    for key, value in given.items():
        if is_neutral(value, table.NEUTRAL_BUFFER_KEYS.get(key, ())):
            continue
        if table.BUFFER_OPTIONS.get(key) != context.stack and was_default(
            context.algorithm, f"replay_buffer_config.{key}", value
        ):
            continue
        if table.BUFFER_OPTIONS.get(key) == context.stack:
            options[key] = value
        elif key in table.BUFFER_OPTIONS:
            raise context.other_stack_only(f"replay_buffer_config[{key!r}]", value)
        else:
            known = ("type", "capacity", "alpha", "beta", "prioritized_replay")
            raise unknown_name(key, known, "replay_buffer_config")
    for key in ("alpha", "beta"):
        if not prioritized and priorities[key] not in (0, table.BUFFER_PRIORITIES[key]):
            raise context.ignores(key, priorities[key], "Choose a prioritized replay buffer")
    return BufferRequest(capacity, priorities if prioritized else None, options)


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
