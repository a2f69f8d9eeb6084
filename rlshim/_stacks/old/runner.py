"""A RolloutWorker: its envs, policies and batches, and what its adapter must do."""

from __future__ import annotations

import copy
from typing import Any, Callable, Hashable, Iterator, Mapping

import numpy as np
from ray.rllib.utils.filter import MeanStdFilter, get_filter

from rlshim._checkpoints.descriptions import load_rllib_filter
from rlshim._learning.filter import filter_for
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import AdapterRules, LeagueApi, Row, RunnerApi
from rlshim._stacks.state import runner_state
from rlshim._types import AgentID, AnyEnv, EnvRunner, Filter, Json, Module, RLlibEpisode, Space


class OldRunner(RunnerApi):
    def silent_hooks(self) -> tuple[str, ...]:
        return ("on_environment_created",)

    def setting(self, runner: EnvRunner, name: str) -> Any:
        if PROFILE.config_objects:
            return getattr(getattr(runner, "config", None), name, None)
        config = getattr(runner, "policy_config", {})
        return config.get("multiagent", {}).get(name, config.get(name))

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
        return list(vector.get_sub_environments()) if vector else []

    def own_first_observations(self, runner: EnvRunner) -> None:
        sampler = getattr(
            runner, "sampler", None
        )  # RLlib's checker steps the env before there is one
        collectors = [
            *getattr(getattr(sampler, "sample_collector", None), "agent_collectors", {}).values()
        ]
        episodes = getattr(getattr(sampler, "_env_runner_obj", None), "_active_episodes", {})
        collectors += [
            x for episode in episodes.values() for x in episode._agent_collectors.values()
        ]
        for collector in collectors:
            collector.buffers["obs"] = copy.deepcopy(collector.buffers["obs"])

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
        runner = getattr(getattr(runner, "sampler", None), "_env_runner_obj", None)
        if runner is not None and runner._multiple_episodes_in_batch:
            builders = filter(None, runner._batch_builders.values())
            if any(builder.env_steps >= runner._rollout_fragment_length for builder in builders):
                runner._count_steps_by = "agent_steps"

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


class FrozenFilter(MeanStdFilter):
    def __call__(self, x: Any, update: bool = True) -> Any:
        return super().__call__(x, update=False)

    def apply_changes(self, *args: Any, **kwargs: object) -> None:
        """Its copies in other env runners have none."""


class OldLeague(LeagueApi):
    reads_steps_late = True

    def policies_in(self, runner: EnvRunner) -> list[str]:
        return list(runner.policy_map.keys())

    def mapping_in(self, runner: EnvRunner) -> Any:
        return getattr(runner, "policy_mapping_fn", None)

    def set_mapping(self, runner: EnvRunner, mapping: Callable[..., str]) -> None:
        runner.set_policy_mapping_fn(mapping)

    def env_of(self, episode: RLlibEpisode, runner: EnvRunner) -> AnyEnv:
        envs = OLD_RUNNER.envs_of(runner) if hasattr(episode, "env_id") else None
        return envs[episode.env_id] if envs else None

    def episode_id(self, episode: RLlibEpisode) -> str:
        return str(episode.episode_id)

    def policy_of(self, runner: EnvRunner, episode: RLlibEpisode, agent: Hashable) -> str:
        return episode.policy_for(agent)

    def add_to_runner(self, runner: EnvRunner, policy_id: str, template: str) -> None:
        spec, policy = runner.policy_dict[template], runner.policy_map[template]
        runner.add_policy(
            policy_id=policy_id,
            policy_cls=type(policy),
            observation_space=getattr(
                policy.observation_space, "original_space", policy.observation_space
            ),
            action_space=policy.action_space,
            config=spec.config,
        )
        if OLD_RUNNER.filters(runner, template) and not OLD_RUNNER.filters(runner, policy_id):
            # RLlib may look for the filter among the policy's own overrides alone.
            runner.filters[policy_id] = get_filter(
                policy.config["observation_filter"],
                getattr(runner.filters[template], "shape", None),
            )

    def freeze_filters(self, runner: EnvRunner, policy_id: str) -> None:
        if isinstance(runner.filters.get(policy_id), MeanStdFilter):
            runner.filters[policy_id].__class__ = FrozenFilter  # a connector holds this object too

    def remove_from_runner(self, runner: EnvRunner, policy_id: str) -> None:
        runner.preprocessors.setdefault(policy_id, None)
        runner.remove_policy(policy_id=policy_id)
        for leftovers in (runner.policy_dict, runner.filters, runner_state(runner).connectors):
            leftovers.pop(policy_id, None)
        recent = getattr(runner.policy_map, "deque", [])
        if policy_id in recent:
            recent.remove(policy_id)
        _forget_collectors(runner)


def _forget_collectors(runner: EnvRunner) -> None:
    """Episodes hand their collectors on to one another, and each holds its policy."""
    collector = getattr(getattr(runner, "sampler", None), "sample_collector", None)
    in_use = [episode.batch_builder for episode in getattr(collector, "episodes", {}).values()]
    for group in filter(None, [*getattr(collector, "policy_collector_groups", ()), *in_use]):
        for name, each in list(group.policy_collectors.items()):
            if name not in runner.policy_map and not each.agent_steps:
                del group.policy_collectors[name]
