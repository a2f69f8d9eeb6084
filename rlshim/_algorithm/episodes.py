"""Follows the episodes of one env runner, and calls the user's hooks for them."""

from __future__ import annotations

import functools
import pickle
import time
import uuid
from typing import Any, Callable

from ray.experimental import internal_kv as store

from rlshim._algorithm.spec import AlgorithmSpec
from rlshim._env.adapter import Adapter
from rlshim._env.declarations import SpacesOnlyEnv
from rlshim._helpers import Parameters
from rlshim._metrics.callbacks import Episode, Logger, own_hooks
from rlshim._releases.rllib_names import KEYWORDS, REWRITING
from rlshim._stacks.choice import STACKS
from rlshim._stacks.corrections import Correction, missed
from rlshim._stacks.interface import RewardRewriter
from rlshim._stacks.state import EpisodeSummary, runner_state
from rlshim._types import EnvRunner, Json, RLlibEpisode, Settings

_FEW_STEPS = 5  # not worth a call to the cluster's store


def runner_in(keywords: Settings) -> EnvRunner:
    return keywords.get("env_runner") or keywords.get("worker")


class EpisodeRecorder:
    def __init__(self, spec: AlgorithmSpec) -> None:
        self.spec, self._stack = spec, STACKS[spec.context.stack]
        self._users = UsersHooks(spec)
        self._episodes: dict[int, Episode] = {}  # by the env's index
        self._created: dict[int, Episode] = {}
        self._sampled: dict[str, Episode] = {}  # by id, those that the next sample may hold
        self.follows_steps = self._users.has("on_episode_step")

    def logger(self, keywords: Settings) -> Logger:
        return Logger(
            runner_state(runner_in(keywords)).stats.logged, keywords.get("metrics_logger")
        )

    def on_environment_created(self, **keywords: Any) -> None:
        if "sub_environment" in keywords:
            adapters = [keywords["sub_environment"]]
        else:
            adapters = self._stack.runner.envs_of(runner_in(keywords))
        for adapter in adapters:
            if adapter._is_first_copy and not isinstance(adapter.env, SpacesOnlyEnv):
                self._pass_on("on_environment_created", {**keywords, "env": adapter.env})

    def on_episode_created(self, **keywords: Any) -> None:
        index = keywords.get("env_index") or 0
        self._created[index] = whole = self._new_episode(keywords)
        self._stack.league.note_env(keywords["episode"], whole._adapter)
        self._call("on_episode_created", whole, keywords)

    def on_unseen_episode(self, adapter: Adapter, runner: EnvRunner) -> None:
        """One that scripted policies ended before RLlib had a move, and that RLlib therefore never sees."""
        adapters = self._stack.runner.envs_of(runner)
        index = next((index for index, each in enumerate(adapters) if each is adapter), None)
        if index is not None:  # or else the env runner is only seeding a new env
            self.record_whole(adapter, {"env_runner": runner, "env_index": index})

    def record_whole(self, adapter: Adapter, keywords: Settings) -> None:
        keywords = {**keywords, "episode": None}
        self._end(self.start_own(uuid.uuid4().hex, adapter, keywords), keywords)

    def start_own(self, id_: str, adapter: Adapter, keywords: Settings) -> Episode:
        """An episode that rlshim plays, and RLlib does not."""
        whole = Episode(id_, adapter)
        self._link_recording(whole, None)
        self._call("on_episode_created", whole, keywords)
        self._call("on_episode_start", whole, keywords)
        return whole

    def step_own(self, whole: Episode, keywords: Settings) -> None:
        self._call("on_episode_step", whole, keywords)
        if whole._totals.is_over:
            self._end(whole, keywords)

    def _link_recording(self, whole: Episode, native: RLlibEpisode) -> None:
        if whole._adapter._recording:
            key_of = functools.partial(self._stack.sampling.agent_key, native)
            whole._adapter._recording.link(whole.id_, key_of)

    def on_episode_start(self, **keywords: Any) -> None:
        index = keywords.get("env_index") or 0
        self._episodes[index] = whole = self._new_episode(keywords)
        earlier = self._created.pop(index, None)
        if self.spec.changes_rewards:
            self._sampled[whole.id_] = whole
        if earlier:
            whole.custom_data, whole._logged = earlier.custom_data, earlier._logged
            whole.custom_metrics = earlier.custom_metrics
            whole._hist_data, whole._media = earlier._hist_data, earlier._media
        elif self._users.has("on_episode_created"):  # this release has no such hook
            self._call("on_episode_created", whole, keywords)
        self._link_recording(whole, keywords["episode"])
        whole._adapter.before_next_reset(functools.partial(self._end_early, whole, keywords))
        self._call("on_episode_start", whole, keywords)

    def on_episode_step(self, **keywords: Any) -> None:
        whole = self._episodes[keywords.get("env_index") or 0]
        if self.spec.clips_rewards and whole._totals.is_over:
            self._stack.runner.report_returns(keywords["episode"], whole.agent_returns)
        if not whole._has_ended:
            self._call("on_episode_step", whole, keywords)

    def on_episode_end(self, **keywords: Any) -> None:
        if not isinstance(keywords["episode"], Exception):  # as when the env crashed
            self._end(self._episodes[keywords.get("env_index") or 0], keywords)

    def note_custom_metrics(self, *, episode: RLlibEpisode, env_index: int = 0, **_: Any) -> None:
        """What the user's native callbacks have left in their episode."""
        whole = self._episodes[env_index or 0]
        whole._log_all({**whole.custom_metrics, **getattr(episode, "custom_metrics", {})})

    def episode_at(self, env_index: int | None) -> Episode | None:
        return self._created.get(env_index or 0) or self._episodes.get(env_index or 0)

    def on_sample_end(self, **keywords: Any) -> None:
        under_way = {whole.id_: whole for whole in self._episodes.values()}
        for episode_id, policies in self._stack.league.policies_that_played(keywords["samples"]):
            if episode_id in under_way:
                under_way[episode_id]._policies.update(policies)
        runner = runner_in(keywords)
        self._stack.runner.after_sample(runner, keywords["samples"])
        self._stack.runner.check_corrections(runner)
        if runner_state(runner).writer:
            found = self._stack.sampling.log_probabilities(keywords["samples"])
            runner_state(runner).writer.end_sample(found, len(self._stack.runner.envs_of(runner)))
        if self.spec.adapter_config.clip_rewards:
            self._stack.runner.clip_rewards(
                keywords["samples"], self.spec.adapter_config.clip_rewards
            )
        if self.spec.changes_rewards:
            self._stack.runner.rewrite_sample(keywords["samples"], self.rewriter(runner))
            self._sampled = under_way
        self._pass_on("on_sample_end", keywords)
        _leave_in_store(runner_in(keywords))

    def rewriter(self, runner: EnvRunner) -> RewardRewriter | None:
        """Return what calls the user's `on_trajectory`, if this runner samples for training."""
        if not self._users.has(REWRITING) or self._stack.runner.setting(runner, "in_evaluation"):
            return None
        return functools.partial(self._rewriter, runner)

    @functools.cached_property
    def _rewriter(self) -> Any:
        from rlshim._algorithm.rewriting import Rewriter

        return Rewriter(self._stack, self._on_trajectory)

    def _on_trajectory(self, keywords: Settings) -> None:
        """Its episode may have ended, and the env may be in the next one."""
        whole = self._sampled.get(keywords["trajectory"].episode_id)
        self._pass_on(REWRITING, {**keywords, "episode": whole and whole._native}, whole)

    def _new_episode(self, keywords: Settings) -> Episode:
        runner = runner_in(keywords)
        adapter = self._stack.runner.envs_of(runner)[keywords.get("env_index") or 0]
        if adapter._runner_state is not runner_state(runner):
            raise missed(Correction.BINDING)
        return Episode(self._stack.league.episode_id(keywords["episode"]), adapter)

    def _end_early(self, whole: Episode, keywords: Settings) -> None:
        if whole._totals.is_over and not whole._has_ended:
            self._call("on_episode_step", whole, keywords)
            self._end(whole, keywords)

    def _end(self, whole: Episode, keywords: Settings) -> None:
        if whole._has_ended:
            return
        whole._has_ended = True
        self._call("on_episode_end", whole, keywords)
        whole._log_all(whole.custom_metrics)
        getattr(whole._native, "custom_metrics", {}).update(whole.custom_metrics)
        players, returns = whole._adapter.players(whole._totals), whole._totals.returns
        agent_returns = [(whole.policy_of(agent), returns.get(agent, 0.0)) for agent in players]
        notes = whole._logged, agent_returns, whole._hist_data, whole._media
        summary = EpisodeSummary(whole.length, whole.get_return(), *notes)
        runner_state(runner_in(keywords)).stats.episodes.append(summary)

    def _call(self, hook: str, whole: Episode, keywords: Settings) -> None:
        whole._native = native = keywords["episode"]
        if native is not None:
            whole._ask = functools.partial(
                self._stack.league.policy_of, runner_in(keywords), native
            )
        self._pass_on(hook, keywords, whole)

    def _pass_on(self, hook: str, keywords: Settings, whole: Episode | None = None) -> None:
        if not self._users.has(hook):
            return
        logged = {**with_todays_keywords(keywords), "metrics_logger": self.logger(keywords)}
        keywords = self.spec.keywords_for_users(logged, whole)
        if whole is not None:
            whole._native, index = keywords["episode"], keywords.get("env_index") or 0
            keywords.update(episode=whole, env=whole.env, env_index=index)
        self._users.call(hook, keywords)


def _leave_in_store(runner: EnvRunner) -> None:
    """The fragment that it has just sampled will be trained on even if the env runner then dies."""
    state = runner_state(runner)
    if state.channel and (state.stats.episodes or state.stats.steps >= _FEW_STEPS):
        key = f"{state.channel}/{time.time_ns()}-{uuid.uuid4().hex}"
        store._internal_kv_put(key, pickle.dumps(state.take_stats()))


def with_todays_keywords(keywords: Settings) -> Json:
    older = {
        name: keywords[old]
        for name, olds in KEYWORDS.items()
        for old in olds
        if keywords.get(name) is None and old in keywords
    }
    return {**keywords, **older}


class UsersHooks:
    """Each function gets the keywords that it names."""

    def __init__(self, spec: AlgorithmSpec) -> None:
        owners = [cls() for cls in spec.classes]
        self._hooks: dict[str, list[tuple[Callable[..., object], Parameters]]] = {}
        for name in spec.users_hooks():
            given = spec.functions.get(name) or ()
            functions = [getattr(o, name) for o in owners if name in own_hooks(type(o))]
            functions += given if isinstance(given, (list, tuple)) else [given]
            self._hooks[name] = [(function, Parameters(function)) for function in functions]

    def has(self, name: str) -> bool:
        return name in self._hooks

    def call(self, name: str, keywords: Settings) -> None:
        for function, parameters in self._hooks.get(name, ()):
            function(**parameters.accepted(keywords))
