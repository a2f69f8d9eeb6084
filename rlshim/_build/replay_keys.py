"""`replay_buffer_config` as one release's buffer class and its keywords."""

from __future__ import annotations

import functools
from abc import ABCMeta
from typing import Any

from rlshim._helpers import imported
from rlshim._releases import settings as table
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import is_neutral, unknown_name, was_default
from rlshim._stacks.choice import Stack
from rlshim._stacks.interface import BufferRequest
from rlshim._storing import stored
from rlshim._types import Settings

_DELAY = "num_steps_sampled_before_learning_starts"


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
        kind = imported(kind if "." in kind else f"ray.rllib.utils.replay_buffers.{kind}")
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
