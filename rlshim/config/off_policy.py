"""Replay buffers, exploration and SAC's learning rates, in any spelling."""

from __future__ import annotations

import functools
import importlib
from abc import ABCMeta
from typing import Any

from rlshim.errors import ConfigError
from rlshim.releases import settings as table
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.settings.names import asks_for_nothing, unknown_name
from rlshim.stacks import Stack
from rlshim.stacks.records import BufferRequest

_DELAY = "num_steps_sampled_before_learning_starts"


def translate_replay(draft: Draft, stack: Stack) -> None:
    context = draft.context
    if not context.has("replay_buffer_config"):
        return
    given = dict(draft.todo.pop("replay_buffer_config", {}))
    buffer = dict(context.default("replay_buffer_config") or {})
    kind = given.get("type")
    if context.algorithm in ("DQN", "SAC") and table.is_stock_buffer(kind):
        buffer = stack.stock_buffer(draft, _buffer_request(given, buffer, context))
    else:
        buffer = {**buffer, **given} if kind is None else {"capacity": buffer["capacity"], **given}
    if PROFILE.searches_buffer_type and buffer and stack.makes_buffer_class(buffer["type"]):
        buffer["type"] = _searchable(buffer["type"])
    delay = draft.todo.pop(_DELAY, None)
    if delay is not None:
        place = buffer if PROFILE.buffer_delays_learning else draft.keys
        place[table.native_key(PROFILE, _DELAY)] = delay
    draft.keys["replay_buffer_config"] = buffer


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


def _buffer_request(
    given: dict[str, Any], default: dict[str, Any], context: BuildContext
) -> BufferRequest:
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
        if asks_for_nothing(value, table.NEUTRAL_BUFFER_KEYS.get(key, ())):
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


def translate_exploration(draft: Draft, stack: Stack) -> None:
    """DQN's `epsilon` schedule of today is the old stack's EpsilonGreedy."""
    if draft.context.algorithm != "DQN":
        stack.set_exploration(draft)
        return
    epsilon, given = draft.todo.pop("epsilon", None), draft.todo.get("exploration_config") or {}
    if epsilon is not None and given:
        raise ConfigError("epsilon and exploration_config both set DQN's exploration. Keep one.")
    if given.get("type", "EpsilonGreedy") == "EpsilonGreedy":
        for key in sorted(given.keys() - set(table.EPSILON_GREEDY_KEYS)):
            raise unknown_name(key, table.EPSILON_GREEDY_KEYS, "exploration_config")
        draft.todo.pop("exploration_config", None)
        stack.set_epsilon_greedy(draft, epsilon, given)


def translate_sac_rates(draft: Draft, stack: Stack) -> None:
    """SAC has a rate for each of its three optimizers; `lr` stands for those that are not given."""
    if draft.context.algorithm != "SAC":
        return
    rates = {name: draft.todo.pop(name) for name in table.SAC_RATES if name in draft.todo}
    common = draft.todo.pop("lr", None)
    if common is not None and len(rates) < len(table.SAC_RATES):
        rates = {**dict.fromkeys(table.SAC_RATES, common), **rates}
    elif common not in table.SAC_UNUSED_RATES:
        raise draft.context.ignores("lr", common, "actor_lr, critic_lr and alpha_lr overrule it")
    stack.set_sac_rates(draft, rates)
