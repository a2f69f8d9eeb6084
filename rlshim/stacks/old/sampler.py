"""A RolloutWorker: its envs, policies and batches, and what its view must do."""

from __future__ import annotations

from typing import Any, Callable, Hashable, Iterator

import numpy as np

from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Sampler, Stack
from rlshim.stacks.records import DEFAULT_POLICY, Row, ViewRules


class OldSampler(Stack):
    reads_steps_late = True

    def silent_hooks(self, multi_agent: bool) -> tuple[str, ...]:
        return ("on_environment_created",)

    def setting(self, sampler: Sampler, name: str) -> Any:
        if PROFILE.config_objects:
            return getattr(getattr(sampler, "config", None), name, None)
        config = getattr(sampler, "policy_config", {})
        return config.get("multiagent", {}).get(name, config.get(name))

    def view_rules(self, sampler: Sampler) -> ViewRules:
        policies = self.setting(sampler, "policies") or ()
        return ViewRules(
            refuses_wrappers=any(name != DEFAULT_POLICY for name in policies),
            hold="all",  # it sends an ended agent's rows again at each later cut
            disguises_tuples=PROFILE.floats_agent_ids,
            fragments_can_trip=PROFILE.trips_on_empty_fragment,
        )

    def held_envs(self, sampler: Sampler) -> list[Any]:
        vector = getattr(sampler, "async_env", None)
        return list(vector.get_sub_environments()) if vector else []

    def wrap_env_factory(self, sampler: Sampler, wrap: Callable[[Any], Any]) -> None:
        if getattr(sampler, "make_sub_env_fn", None):
            sampler.make_sub_env_fn = wrap(sampler.make_sub_env_fn)

    def get_past_empty_fragment(self, sampler: Sampler) -> None:
        """If it has just filled a fragment with no transition, its next step would crash.

        It is safe from then on if it measures fragments in agent steps, so it is switched to that.
        """
        runner = getattr(getattr(sampler, "sampler", None), "_env_runner_obj", None)
        if runner is not None and runner._multiple_episodes_in_batch:
            builders = filter(None, runner._batch_builders.values())
            if any(builder.env_steps >= runner._rollout_fragment_length for builder in builders):
                runner._count_steps_by = "agent_steps"

    def episode_id(self, episode: Any) -> str:
        return str(episode.episode_id)

    def policy_of(self, sampler: Sampler, episode: Any, agent: Hashable) -> str:
        return episode.policy_for(agent)

    def spaces(self, sampler: Sampler, policy_id: str) -> tuple[Any, Any, bool]:
        policy = sampler.policy_map[policy_id]
        flat = policy.observation_space
        return getattr(flat, "original_space", flat), policy.action_space, False

    def filters(self, sampler: Sampler, policy_id: str) -> dict[Hashable, Any]:
        found = sampler.filters.get(policy_id)
        return {} if found is None or type(found).__name__ == "NoFilter" else {None: found}

    def filters_of(self, sampler: Sampler, agent: Hashable, observation: Any) -> list[Any]:
        found = getattr(sampler, "filters", {}).values()
        return [
            each for each in found if np.array_equal(getattr(each, "shape", ()), observation.shape)
        ]

    def sampler_networks(self, sampler: Sampler, policy_id: str) -> list[Any]:
        policy = sampler.policy_map[policy_id]
        targets = getattr(policy, "target_models", {}).values()
        return [getattr(policy, "model", None), *getattr(policy, "model_gpu_towers", ()), *targets]

    def sample_rows(self, sampler: Sampler) -> Iterator[Row]:
        batch = sampler.sample()
        for part in getattr(batch, "policy_batches", {None: batch}).values():
            flags = ("terminateds", "truncateds") if PROFILE.five_value_step else ("dones",)
            for i, reward in enumerate(part["rewards"]):
                ends = any(part[flag][i] for flag in flags)
                yield Row(str(part["eps_id"][i]), int(part["agent_index"][i]), float(reward), ends)
