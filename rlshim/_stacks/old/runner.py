"""Reaches a RolloutWorker's envs, policies and batches, and says what its adapter must do."""

from __future__ import annotations

import contextlib
import copy
import functools
import weakref
from typing import Any, Callable, ContextManager, Iterator, Mapping

import numpy as np

from rlshim._filters.filter import filter_for
from rlshim._filters.statistics import load_rllib_filter
from rlshim._helpers import replaced
from rlshim._hooks import Order, hook, is_hooked
from rlshim._releases.members import has, owner_named
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction
from rlshim._stacks.interface import AdapterRules, Row, RunnerApi
from rlshim._stacks.old.rewards import drop_marks, following_rewards
from rlshim._stacks.state import runner_state
from rlshim._types import (
    AgentID,
    AnyEnv,
    Batch,
    EnvRunner,
    Filter,
    Json,
    Module,
    RLlibConfig,
    RLlibEpisode,
    Settings,
    Space,
)


class OldRunner(RunnerApi):
    def setting(self, runner: EnvRunner, name: str) -> Any:
        if runner is None:
            return None
        if PROFILE.config_objects:
            return getattr(vars(runner).get("config"), name, None)
        config = vars(runner).get("policy_config", {})  # the actor of a remote env has none
        return config.get("multiagent", {}).get(name, config.get(name))

    def config_of(self, runner: EnvRunner) -> RLlibConfig:
        return runner.config if PROFILE.config_objects else runner.policy_config

    def attach(self, runner: EnvRunner, *, has_agents: bool) -> None:
        runner_state(runner).counts_sampled_steps = True

    def runner_being_built(self) -> EnvRunner:
        worker = owner_named("rollout_worker").get_global_worker()
        return worker if worker is not None and _is_being_built(worker) else None

    def may_be_making_envs(self, runner: EnvRunner) -> bool:
        if runner is None:
            return False
        return _is_being_built(runner) or runner_state(runner).is_remaking_envs

    def hook_env_making(self, runner: EnvRunner, scope: Callable[[], ContextManager[None]]) -> None:
        if has("RolloutWorker._get_make_sub_env_fn"):  # before, a worker never replaces an env
            scoped = functools.partial(_scoped_env_factory, scope)
            hook(runner, "_get_make_sub_env_fn", scoped, Order.CORRECTION)

    def after_sample(self, runner: EnvRunner, samples: Batch) -> None:
        state = runner_state(runner)
        by_policy = getattr(samples, "policy_batches", {DEFAULT_POLICY: samples})
        state.stats.count(int(samples.count), sum(map(len, by_policy.values())))
        was_played = state.clock.own_steps > 0  # or else RLlib's own reader has read it
        if was_played and Correction.TARGETS not in state.needed:
            names = [
                name for name, rows in by_policy.items() if len(rows) and name in runner.policy_map
            ]
            if any(has_true_targets(runner.policy_map[name]) for name in names):
                state.needed.add(Correction.TARGETS)

    def correctors(self, runner: EnvRunner) -> Iterator[object]:
        for name in list(runner.policy_map.keys()):
            yield runner.policy_map[name]
            model = self.runner_networks(runner, name)[0]
            if hasattr(model, "modules"):
                yield from model.modules()

    def adapter_rules(self, runner: EnvRunner) -> AdapterRules:
        policies = self.setting(runner, "policies") or ()
        return AdapterRules(
            refuses_wrappers=any(name != DEFAULT_POLICY for name in policies),
            holds_endings=True,
            takes_early_endings=False,  # it sends an ended agent's rows again at each later cut
            cuts_episodes=self.setting(runner, "batch_mode") != "complete_episodes",
            horizon=None if PROFILE.five_value_step else self.setting(runner, "horizon"),
            horizon_is_soft=self.setting(runner, "soft_horizon") is True,
            wraps_tuple_ids=PROFILE.floats_agent_ids,
            fragments_can_trip=PROFILE.trips_on_empty_fragment,
        )

    def held_envs(self, runner: EnvRunner) -> list[AnyEnv]:
        vector = getattr(runner, "async_env", None)
        # Some releases start remote envs only with the first sample.
        return list(vector.get_sub_environments() or ()) if vector else []

    def own_first_observations(self, runner: EnvRunner) -> None:
        collectors = []
        # RLlib's checker steps the env before there is a sampler.
        sample_collector = getattr(getattr(runner, "sampler", None), "sample_collector", None)
        if sample_collector is not None:
            collectors += sample_collector.agent_collectors.values()
        loop = _connector_loop(runner)
        if loop is not None:
            for episode in loop._active_episodes.values():
                collectors += episode._agent_collectors.values()
        for collector in collectors:
            collector.buffers["obs"] = copy.deepcopy(collector.buffers["obs"])

    def batch_builder(self, runner: EnvRunner, env_index: int) -> object:
        loop = _connector_loop(runner)
        return loop and loop._batch_builders.get(env_index)

    @contextlib.contextmanager
    def following_rewards(self, runner: EnvRunner, hook_keywords: Settings) -> Iterator[None]:
        samples = hook_keywords.get("samples")
        if samples is None:
            batches = {hook_keywords["policy_id"]: hook_keywords["postprocessed_batch"]}
            policies = hook_keywords["policies"]  # `worker` may be another one of this process
        else:
            batches = getattr(samples, "policy_batches", {DEFAULT_POLICY: samples})
            policies = runner.policy_map
        pairs = [(policies[k], x) for k, x in batches.items() if k in policies and "rewards" in x]
        with contextlib.ExitStack() as followers:
            for policy, rows in pairs:
                if samples is not None:
                    followers.callback(drop_marks, policy, rows)
                followers.enter_context(following_rewards(policy, rows))
            yield

    def report_returns(self, episode: RLlibEpisode, returns: dict[AgentID, float]) -> None:
        episode.agent_rewards.update(
            {key: returns.get(key[0], 0.0) for key in episode.agent_rewards}
        )
        episode.total_reward = sum(episode.agent_rewards.values())

    def wrap_env_factory(self, runner: EnvRunner, wrap: Callable[[Any], Any]) -> None:
        if getattr(runner, "make_sub_env_fn", None):
            runner.make_sub_env_fn = wrap(runner.make_sub_env_fn)

    def get_past_empty_fragment(self, runner: EnvRunner) -> None:
        """If it has just filled a fragment with no transition, its next step would crash.

        It is safe from then on if it measures fragments in agent steps, so it is switched to that.
        """
        loop = _connector_loop(runner)
        if loop is not None and loop._multiple_episodes_in_batch:
            builders = filter(None, loop._batch_builders.values())
            if any(builder.env_steps >= loop._rollout_fragment_length for builder in builders):
                loop._count_steps_by = "agent_steps"

    def take_early_endings(self, runner: EnvRunner) -> None:
        forget = functools.partial(_forget_ended_agent, weakref.ref(runner))
        hook(runner.callbacks, "on_postprocess_trajectory", forget, Order.GUARD)

    def callbacks_in(self, runner: EnvRunner) -> list[Any]:
        return [getattr(runner, "callbacks", None)]

    def spaces(self, runner: EnvRunner, policy_id: str) -> tuple[Space, Space, bool]:
        policy = runner.policy_map[policy_id]
        flat = policy.observation_space
        return getattr(flat, "original_space", flat), policy.action_space, False

    def filters(self, runner: EnvRunner, policy_id: str) -> Mapping[str | None, Filter]:
        found = runner.filters.get(policy_id)
        return {} if found is None or type(found).__name__ == "NoFilter" else {None: found}

    def set_filters(
        self, runner: EnvRunner, policy_id: str, statistics: dict[str | None, Json]
    ) -> None:
        # A restore may change the filter's.
        shape = runner.policy_map[policy_id].observation_space.shape
        load_rllib_filter(runner.filters[policy_id], filter_for(statistics, None), shape)

    def filters_of_shape(self, runner: EnvRunner, shape: tuple[int, ...]) -> list[Filter]:
        found = getattr(runner, "filters", {}).values()
        return [each for each in found if np.array_equal(getattr(each, "shape", ()), shape)]

    def runner_networks(self, runner: EnvRunner, policy_id: str) -> list[Module]:
        policy = runner.policy_map[policy_id]
        targets = getattr(policy, "target_models", {}).values()
        return [getattr(policy, "model", None), *getattr(policy, "model_gpu_towers", ()), *targets]

    def runner_optimizers(self, runner: EnvRunner, policy_id: str) -> list[Any]:
        return list(getattr(runner.policy_map[policy_id], "_optimizers", ()))

    def sample_rows(self, runner: EnvRunner) -> Iterator[Row]:
        batch = runner.sample()
        for part in getattr(batch, "policy_batches", {None: batch}).values():
            flags = ("terminateds", "truncateds") if PROFILE.five_value_step else ("dones",)
            for i, reward in enumerate(part["rewards"]):
                ends = any(part[flag][i] for flag in flags)
                yield Row(str(part["eps_id"][i]), int(part["agent_index"][i]), float(reward), ends)


OLD_RUNNER = OldRunner()


def has_true_targets(policy: object) -> bool:
    """Tell whether rlshim corrects what this policy's postprocessing gives."""
    return hasattr(policy, "rlshim_algorithm") or is_hooked(policy, "postprocess_trajectory")


def _is_being_built(worker: EnvRunner) -> bool:
    return "input_reader" not in vars(worker)  # its constructor makes that last


def _scoped_env_factory(
    scope: Callable[[], ContextManager[None]],
    worker: EnvRunner,
    get_factory: Any,
    /,
    *args: object,
    **kwargs: object,
) -> Callable[[int], AnyEnv]:
    factory, state = get_factory(*args, **kwargs), runner_state(worker)

    def make_env(index: int) -> AnyEnv:
        with scope(), replaced(vars(state), is_remaking_envs=True):
            return factory(index)

    return make_env


def _forget_ended_agent(
    runner: Callable[[], EnvRunner], callbacks: object, proceed: Any, /, **keywords: Any
) -> None:
    """RLlib empties an agent's collector at a cut only if the agent lives on."""
    episode, agent = keywords["episode"], keywords["agent_id"]
    proceed(**keywords)
    if _connector_loop(runner()) is not None:
        collector = episode._agent_collectors[agent]
    else:
        whole = runner().sampler.sample_collector
        for key in [key for key in whole.agent_collectors if key[0] not in whole.episodes]:
            del whole.agent_collectors[key]
        collector = whole.agent_collectors[episode.episode_id, agent]
    if collector.agent_steps:  # which it has kept
        collector.agent_steps = 0


def _connector_loop(runner: EnvRunner) -> Any:
    """Return the sampler's loop, if the worker has a sampler yet and that uses connectors."""
    if not has("Sampler._env_runner_obj"):
        return None
    return getattr(getattr(runner, "sampler", None), "_env_runner_obj", None)
