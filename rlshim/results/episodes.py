"""The part of the recorder that runs in a sampler."""

from __future__ import annotations

import functools
import uuid
from typing import Any

from rlshim.envs.stand_in import StandIn
from rlshim.envs.view.base import View
from rlshim.results.callbacks import Episode
from rlshim.results.hooks import UsersHooks
from rlshim.results.logger import Logger
from rlshim.results.news import leave_in_store
from rlshim.results.setup import CallbackSetup
from rlshim.results.summaries import Summary
from rlshim.stacks import STACKS
from rlshim.stacks.interface import Sampler
from rlshim.stacks.journal import journal_of


def sampler_in(keywords: dict[str, Any]) -> Sampler:
    return keywords.get("env_runner") or keywords.get("worker")


class EpisodeRecorder:
    def __init__(self, setup: CallbackSetup) -> None:
        self._setup, self._stack = setup, STACKS[setup.context.stack]
        self._users = UsersHooks(setup)
        self._episodes: dict[int, Episode] = {}  # by the env's index
        self._created: dict[int, Episode] = {}

    def logger(self, keywords: dict[str, Any]) -> Logger:
        return Logger(journal_of(sampler_in(keywords)).logged, keywords.get("metrics_logger"))

    def on_environment_created(self, **keywords: Any) -> None:
        made = [keywords["sub_environment"]] if "sub_environment" in keywords else None
        for view in made or self._stack.envs_of(sampler_in(keywords)):
            if not isinstance(view.env, StandIn):
                self._pass_on("on_environment_created", {**keywords, "env": view.env})

    def on_episode_created(self, **keywords: Any) -> None:
        index = keywords.get("env_index") or 0
        self._created[index] = whole = self._new_episode(keywords)
        self._stack.note_env(keywords["episode"], whole._view)
        self._call("on_episode_created", whole, keywords)

    def on_unseen_episode(self, view: View, sampler: Sampler) -> None:
        """One that scripts ended before RLlib had a move, and that RLlib therefore never sees."""
        views = self._stack.envs_of(sampler)
        index = next((index for index, each in enumerate(views) if each is view), None)
        if index is not None:  # or else the sampler is only seeding a new env
            self.record_whole(view, {"env_runner": sampler, "env_index": index})

    def record_whole(self, view: View, keywords: dict[str, Any]) -> None:
        whole, keywords = Episode(uuid.uuid4().hex, view), {**keywords, "episode": None}
        self._call("on_episode_start", whole, keywords)
        self._end(whole, keywords)

    def on_episode_start(self, **keywords: Any) -> None:
        index = keywords.get("env_index") or 0
        self._episodes[index] = whole = self._new_episode(keywords)
        earlier = self._created.pop(index, None)
        if earlier:
            whole.custom_data, whole._logged = earlier.custom_data, earlier._logged
        whole._view.before_next_reset(functools.partial(self._end_early, whole, keywords))
        self._call("on_episode_start", whole, keywords)

    def on_episode_step(self, **keywords: Any) -> None:
        whole = self._episodes[keywords.get("env_index") or 0]
        if not whole._has_ended:
            self._call("on_episode_step", whole, keywords)

    def on_episode_end(self, **keywords: Any) -> None:
        if not isinstance(keywords["episode"], Exception):  # as when the env crashed
            self._end(self._episodes[keywords.get("env_index") or 0], keywords)

    def note_custom_metrics(self, *, episode: Any, env_index: int = 0, **_: Any) -> None:
        """What the user's native callbacks have left in RLlib's episode of the old stack."""
        for name, value in getattr(episode, "custom_metrics", {}).items():
            entries: list[Any] = []
            Logger(entries, None).log_value(name, value)
            for path, _reduction, number in entries:
                if number == number:  # RLlib too leaves out NaN
                    self._episodes[env_index or 0]._logged[path] = number, 1

    def on_sample_end(self, **keywords: Any) -> None:
        under_way = {whole.id_: whole for whole in self._episodes.values()}
        for episode_id, policies in self._stack.policies_that_played(keywords["samples"]):
            if episode_id in under_way:
                under_way[episode_id]._policies.update(policies)
        self._pass_on("on_sample_end", keywords)
        leave_in_store(sampler_in(keywords))

    def _new_episode(self, keywords: dict[str, Any]) -> Episode:
        view = self._stack.envs_of(sampler_in(keywords))[keywords.get("env_index") or 0]
        return Episode(self._stack.episode_id(keywords["episode"]), view)

    def _end_early(self, whole: Episode, keywords: dict[str, Any]) -> None:
        if whole._totals.is_over and not whole._has_ended:
            self._call("on_episode_step", whole, keywords)
            self._end(whole, keywords)

    def _end(self, whole: Episode, keywords: dict[str, Any]) -> None:
        if whole._has_ended:
            return
        whole._has_ended = True
        self._call("on_episode_end", whole, keywords)
        policy_returns: dict[str, tuple[float, int]] = {}
        for agent in whole._view.players(whole._totals):
            policy_id = whole.policy_of(agent)
            total, count = policy_returns.get(policy_id, (0.0, 0))
            policy_returns[policy_id] = total + whole._totals.returns.get(agent, 0.0), count + 1
        summary = Summary(whole.length, whole.get_return(), policy_returns, whole._logged)
        journal_of(sampler_in(keywords)).episodes.append(summary)

    def _call(self, hook: str, whole: Episode, keywords: dict[str, Any]) -> None:
        whole._native = native = keywords["episode"]
        whole._ask = functools.partial(self._stack.policy_of, sampler_in(keywords), native)
        if self._users.has(hook):
            own = {"episode": whole, "env": whole.env, "env_index": keywords.get("env_index") or 0}
            self._pass_on(hook, {**keywords, **own})

    def _pass_on(self, hook: str, keywords: dict[str, Any]) -> None:
        if self._users.has(hook):
            self._users.call(hook, {**keywords, "metrics_logger": self.logger(keywords)})
