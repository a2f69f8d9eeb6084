"""The new API stack: RLModule, Learner and EnvRunner."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Iterator

from rlshim.releases.installed import installed_profile
from rlshim.stacks.base import DEFAULT_POLICY, Brain, Row, Stack, unwrap_scalars

_PROFILE = installed_profile()
_STEPS = "num_env_steps_sampled_lifetime"
SPEC_MODEL_KEY = "model_config" if _PROFILE.default_model_config else "model_config_dict"
SPEC_PARTS_KEY = "rl_module_specs" if _PROFILE.default_model_config else "module_specs"


def spec_classes() -> tuple[Any, Any]:
    """The classes of the spec for one module, and for several."""
    single = importlib.import_module("ray.rllib.core.rl_module.rl_module")
    if _PROFILE.short_spec_names:
        multi = importlib.import_module("ray.rllib.core.rl_module.multi_rl_module")
        return single.RLModuleSpec, multi.MultiRLModuleSpec
    multi = importlib.import_module("ray.rllib.core.rl_module.marl_module")
    return single.SingleAgentRLModuleSpec, multi.MultiAgentRLModuleSpec


def modules_in(module: Any) -> dict[str, Any]:
    """By policy id, for a sampler's or a learner's module."""
    if hasattr(module, "_rl_modules"):
        return {name: module[name].unwrapped() for name in module.keys()}  # noqa: SIM118
    return {DEFAULT_POLICY: module}


def connector_named(sampler: Any, name: str) -> Any:
    return next((c for c in sampler._env_to_module.connectors if type(c).__name__ == name), None)


def agents_of(sampler: Any, policy_id: str, agents: Any) -> list[Any]:
    """Those of these agents that the policy serves. A single agent is None."""
    mapping = sampler.config.policy_mapping_fn
    return [agent for agent in agents if agent is None or mapping(agent, None) == policy_id]


class NewStack(Stack):
    name = "new"
    silent_hooks = (
        *("on_postprocess_trajectory", "on_learn_on_batch"),
        *("on_create_policy", "on_sub_environment_created"),
    )

    def envs_of(self, sampler: Any) -> list[Any]:
        if sampler.env is None:
            return []
        inner = sampler.env.unwrapped
        return (
            [env.unwrapped for env in inner.envs]
            if hasattr(type(inner), "close_extras")
            else [inner]
        )

    def episode_id(self, episode: Any) -> Any:
        return episode.id_

    def policy_of(self, sampler: Any, episode: Any, agent: Any) -> str:
        # Not by the episode: its last chunk has forgotten the agents that ended before it.
        return sampler.config.policy_mapping_fn(agent, episode)

    def policy_ids(self, algo: Any) -> list[str]:
        return list(modules_in(self.local_sampler(algo).module))

    def brain(self, algo: Any, policy_id: str) -> Brain:
        from rlshim.stacks.new_brain import ModuleBrain

        return ModuleBrain(self, self.local_sampler(algo), policy_id)

    def spaces(self, sampler: Any, policy_id: str) -> tuple[Any, Any, bool]:
        module = modules_in(sampler.module)[policy_id]
        described = module if getattr(module, "action_space", None) is not None else module.config
        flatten = connector_named(sampler, "FlattenObservations")
        first = flatten or connector_named(sampler, "MeanStdFilter")
        space = first.input_observation_space if first else described.observation_space
        if first and getattr(first, "_multi_agent", False):
            space = space[agents_of(sampler, policy_id, space.spaces)[0]]
        return space, described.action_space, flatten is not None

    def filters(self, sampler: Any, policy_id: str) -> dict[Any, Any]:
        connector = connector_named(sampler, "MeanStdFilter")
        if connector is None:
            return {}
        if connector._filters is None:
            connector._init_new_filters()
        return {a: connector._filters[a] for a in agents_of(sampler, policy_id, connector._filters)}

    def sampler_networks(self, sampler: Any, policy_id: str) -> list[Any]:
        return [modules_in(sampler.module)[policy_id]]

    def on_learners(self, algo: Any, policy_id: str, function: Callable[[Any], Any]) -> list[Any]:
        return _each_learner(algo, lambda learner: function(modules_in(learner.module)[policy_id]))

    def steps_sampled(self, algo: Any) -> int | None:
        return None  # its checkpoints have the count

    def resume(self, algo: Any, iteration: int | None, steps: int | None) -> None:
        super().resume(algo, iteration, steps)
        _each_learner(algo, _unwrap_optimizers)
        if _PROFILE.restore_miscounts_steps:
            self._settle_step_count(algo)

    def _settle_step_count(self, algo: Any) -> None:
        """Schedules read this count. Let the samplers report theirs now, and then undo the sum."""
        log, key = algo.metrics, ("env_runners", _STEPS)
        saved = log.peek(key, default=0)
        if saved:
            self.group(algo).sync_env_runner_states(config=algo.config, env_steps_sampled=saved)
            reports = self.on_samplers(algo, lambda sampler: sampler.get_metrics())
            take_in = log.aggregate if _PROFILE.aggregates_metrics else log.merge_and_log_n_dicts
            take_in([{_STEPS: r[_STEPS]} for r in reports if _STEPS in r], key=key[0])
            log.log_value(key, saved - log.peek(key), reduce="sum")

    def sample_rows(self, sampler: Any) -> Iterator[Row]:
        for episode in sampler.sample():
            for agent, part in getattr(episode, "agent_episodes", {None: episode}).items():
                for i in range(len(part)):
                    ends = part.is_done and i == len(part) - 1
                    yield Row(episode.id_, agent, float(part.get_rewards(i)), ends)


def _unwrap_optimizers(learner: Any) -> None:
    for optimizer in learner._named_optimizers.values():
        unwrap_scalars(optimizer)


def _each_learner(algo: Any, function: Callable[[Any], Any]) -> list[Any]:
    group = algo.learner_group
    if group.is_local:
        return [function(group._learner)]
    results = [answer.get() for answer in group.foreach_learner(function)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
