"""Callbacks as Ray 1.x to 2.9 documented them: their classes, their keywords and their episode."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from rlshim._algorithm.episodes import runner_in
from rlshim._codecs.observations import flat_codec
from rlshim._codecs.specs import kind_of
from rlshim._helpers import Forwarding, Parameters
from rlshim._metrics.callbacks import Callbacks, Episode, derived_from_ours, users_hooks
from rlshim._old_api.postprocessing import Postprocessing
from rlshim._old_api.workers import BaseEnv, Samples, users_env, worker_of
from rlshim._releases.members import has, owner_named
from rlshim._releases.old_members import member_of
from rlshim._releases.rllib_names import HOOKS, KEYWORDS, REWRITING, default_callbacks
from rlshim._stacks.choice import Stack, stack_of_runner
from rlshim._types import ONLY_AGENT, AgentID, Json, RLlibEpisode, Settings

_TODAY = {older: name for name, names in HOOKS.items() for older in names[1:]}
POSTPROCESSING = "on_postprocess_trajectory"
_OLD_KEYWORDS = {"base_env", "worker", "policies", "trainer", "sub_environment"}


class DefaultCallbacks(default_callbacks()):  # type: ignore[misc]
    """RLlib's base class for callbacks, wherever this release keeps it."""


def MultiCallbacks(callback_class_list: list[type]) -> list[type]:
    """Several classes of callbacks, as `callbacks()` takes them on every release."""
    return list(callback_class_list)


def todays_callbacks(given: list[Any], stack: Stack) -> list[Any]:
    found = []
    for each in given:
        several = _parts_of(each)
        if several is not None:
            found += todays_callbacks(list(several), stack)
        elif isinstance(each, Mapping):
            hooks = {name: functools.partial(_with_info, f) for name, f in each.items() if f}
            found += todays_callbacks([type("Callbacks", (Callbacks,), hooks)], stack)
        else:
            found.append(_on_our_base(each, stack) if isinstance(each, type) else each)
    return found


def postprocesses(given: Any) -> bool:
    several = _parts_of(given)
    if several is not None:
        return any(map(postprocesses, several))
    hook = getattr(given, POSTPROCESSING, None)
    return hook is not None and not getattr(hook, "__module__", "").startswith("ray.")


def _parts_of(given: Any) -> Any:
    """Return the classes in a list of callbacks or in RLlib's MultiCallbacks, or else None."""
    if isinstance(given, (list, tuple)):
        return given
    if has("MultiCallbacks._callback_class_list") and isinstance(
        given, owner_named("MultiCallbacks")
    ):
        return given._callback_class_list
    return None


def _with_info(function: Callable[[Json], object], **keywords: Any) -> None:
    """The oldest kind: a dict of functions that take one dict."""
    function({**keywords, "env": keywords.get("base_env"), "policy": keywords.get("policies")})


def _on_our_base(cls: Any, stack: Stack) -> type:
    """If RLlib would call its hooks too late or never. rlshim's hooks see whole episodes."""
    base, is_ours = default_callbacks(), issubclass(cls, Callbacks)
    hooks, silent = users_hooks(cls), stack.traits.silent_hooks
    if POSTPROCESSING in hooks and POSTPROCESSING in silent:
        served = {POSTPROCESSING: None, "users_postprocessing": getattr(cls, POSTPROCESSING)}
        return _on_our_base(type(cls)(cls.__name__, (Postprocessing, cls), served), stack)
    renamed = [x for x in hooks if x in _TODAY and (is_ours or x in silent or not hasattr(base, x))]
    is_missing = REWRITING in hooks or any(
        x in HOOKS and (x in silent or not hasattr(base, x)) for x in hooks
    )
    wants_old_objects = not stack.traits.runners_are_workers and _is_old(cls, hooks)
    if not renamed and (is_ours or not (is_missing or wants_old_objects)):
        return cls
    body: Settings = {}
    for name in renamed:
        body.update({name: None, _TODAY[name]: getattr(cls, name)})
    return derived_from_ours(cls, **body)


def _is_old(cls: type, hooks: list[str]) -> bool:
    named = {
        name
        for hook in hooks
        if callable(getattr(cls, hook))
        for name in Parameters(getattr(cls, hook)).names
    }
    return bool(named & _OLD_KEYWORDS) and "env_runner" not in named


def with_old_keywords(keywords: Settings, whole: Episode | None) -> Settings:
    """What the release passes itself stays, but for what would show an adapter in place of an env."""
    older = {
        old: keywords[name] for name, olds in KEYWORDS.items() for old in olds if name in keywords
    }
    runner = runner_in(keywords)
    env_index = keywords.get("env_index") or 0
    builder = None
    if runner is not None:
        holder = getattr(runner, "stands_for", runner)
        stack = stack_of_runner(holder)
        worker, env = worker_of(stack, holder), keywords.get("sub_environment", keywords.get("env"))
        older.update(policies=_Policies(worker), env_runner=runner)
        base_env = BaseEnv(stack, runner, keywords.get("base_env"))
        keywords = {**keywords, "worker": worker, "base_env": base_env}
        keywords["sub_environment"] = users_env(env)
        builder = stack.runner.batch_builder(holder, env_index)
    found = {**keywords, **{k: x for k, x in older.items() if keywords.get(k) is None}}
    if (
        whole is not None
        and "episode" in keywords
        and not isinstance(keywords["episode"], Exception)
    ):
        found["episode"] = OldEpisode(keywords["episode"], _OldNames(whole, env_index, builder))
    if type(keywords.get("samples")) is list:
        found["samples"] = Samples(keywords["samples"])
    return found


class _Policies(Mapping):  # type: ignore[type-arg]
    def __init__(self, worker: Any) -> None:
        self._worker = worker

    def __getitem__(self, policy_id: str) -> Any:
        return self._worker.get_policy(policy_id) or self._worker.policy_map[policy_id]

    def __iter__(self) -> Any:
        return iter(self._worker.policy_map)

    def __len__(self) -> int:
        return len(self._worker.policy_map)


class OldEpisode(Forwarding):
    """RLlib's own episode, with whatever it lacks of Ray 1.x's. That comes from the whole episode."""

    _native: RLlibEpisode
    _old: _OldNames

    def __init__(self, native: RLlibEpisode, old: _OldNames) -> None:
        vars(self).update(_native=native, _old=old)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._native)

    def _forwards(self, name: str) -> bool:
        return name not in ("_native", "_old") and not name.startswith("__")

    def _holder_of(self, name: str) -> object:
        is_missing = name == "length" or not hasattr(self._native, name)  # some count from -1
        if self._old._totals.has_respawns:  # RLlib's own would tell of an agent's first life
            is_missing |= name.startswith("last_") or name in ("agent_rewards", "get_agents")
        return self._old if is_missing and hasattr(self._old, name) else self._native

    def _forwarded(self, name: str) -> Any:
        return member_of(self._holder_of(name), "episode", name)

    def __setattr__(self, name: str, value: Any) -> None:
        holder = self._holder_of(name)
        if holder is self._native:
            setattr(holder, name, value)
        elif value is not getattr(holder, name):  # the dict that is there is the one that counts
            getattr(holder, name).clear()
            getattr(holder, name).update(value)

    def __len__(self) -> int:
        return len(self._native)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: Any) -> Any:
        return self._native[key]

    def __repr__(self) -> str:
        return repr(self._native)


class _OldNames:
    def __init__(self, whole: Episode, env_index: int, batch_builder: object) -> None:
        self._whole, self._totals, self.env_id = whole, whole._totals, env_index
        self.episode_id, self.length, self.total_env_steps = whole.id_, whole.length, whole.length
        self.user_data, self.custom_metrics = whole.custom_data, whole.custom_metrics
        self.hist_data, self.media = whole._hist_data, whole._media
        self._agent_to_last_info = self._last_infos = self._totals.infos
        self.policy_for = whole.policy_of
        if batch_builder is not None:
            self.batch_builder = batch_builder

    @property
    def total_reward(self) -> float:
        return self._whole.get_return()

    @property
    def agent_rewards(self) -> dict[tuple[AgentID, str], float]:
        return {(a, self.policy_for(a)): x for a, x in self._totals.returns.items()}

    def get_agents(self) -> list[AgentID]:
        return list(self._totals.latest[0])

    def last_info_for(self, agent_id: AgentID = ONLY_AGENT) -> Any:
        return self._totals.infos.get(agent_id, {} if agent_id in self._totals.latest[0] else None)

    def last_raw_obs_for(self, agent_id: AgentID = ONLY_AGENT) -> Any:
        return self._totals.latest[0].get(agent_id)

    def last_observation_for(self, agent_id: AgentID = ONLY_AGENT) -> Any:
        """Flat unless it is a Box, as after RLlib's preprocessor."""
        seen, space = self.last_raw_obs_for(agent_id), None
        if seen is not None:
            space = self._whole._adapter.own_space("observation", agent_id)  # type: ignore[attr-defined]
        return seen if kind_of(space) in (None, "Box") else flat_codec(space).convert(seen)

    def last_action_for(self, agent_id: AgentID = ONLY_AGENT) -> Any:
        return self._totals.latest[1].get(agent_id, np.int64(0))

    def last_reward_for(self, agent_id: AgentID = ONLY_AGENT) -> float:
        return self._totals.latest[2].get(agent_id, 0.0)

    def last_done_for(self, agent_id: AgentID = ONLY_AGENT) -> bool:
        return bool(self._totals.is_over) or self._whole._adapter.has_ended(agent_id)
