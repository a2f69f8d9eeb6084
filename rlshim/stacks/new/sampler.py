"""An EnvRunner: its envs, modules and episodes, and what its view must do."""

from __future__ import annotations

import weakref
from typing import Any, Hashable, Iterable, Iterator

from ray.rllib.env.env_context import EnvContext

from rlshim.releases.settings import is_stock_buffer, native_key
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Sampler, Stack
from rlshim.stacks.records import DEFAULT_POLICY, Row, ViewRules

_envs_made: weakref.WeakKeyDictionary[Sampler, int] = weakref.WeakKeyDictionary()


class NewSampler(Stack):
    def silent_hooks(self, multi_agent: bool) -> tuple[str, ...]:
        return (
            *("on_postprocess_trajectory", "on_learn_on_batch"),
            *("on_create_policy", "on_sub_environment_created"),
            *["on_sample_end"] * (multi_agent and PROFILE.multi_agent_lacks_sample_end),
        )

    def setting(self, sampler: Sampler, name: str) -> Any:
        return getattr(getattr(sampler, "config", None), name, None)

    def view_rules(self, sampler: Sampler) -> ViewRules:
        is_single = any(base.__name__ == "SingleAgentEnvRunner" for base in type(sampler).__mro__)
        rules = ViewRules(
            needs_agent_spaces=True,
            looks_through_wrappers=not is_single,
            flags_truncation_once=True,  # with every agent flagged, it takes it for termination
        )
        if self.setting(sampler, "batch_mode") != "truncate_episodes":
            return rules
        # RLlib's replay buffers join the cut pieces of an episode again, and fail on uneven ones.
        buffer = self.setting(sampler, "replay_buffer_config")
        is_rlshims = hasattr(self.setting(sampler, "callbacks_class"), "rlshim_setup")
        replays = bool(buffer) and not (is_rlshims and is_stock_buffer(buffer.get("type")))
        replays &= not self.setting(sampler, "in_evaluation")
        takes_idling = PROFILE.replays_idle_agents if replays else PROFILE.cut_keeps_idle_agents
        return rules._replace(
            hold="idle" if PROFILE.cut_trips_on_idle_ending else None,
            idling_is_unsafe=not takes_idling,
            joining_is_unsafe=replays,
        )

    def held_envs(self, sampler: Sampler) -> list[Any]:
        env = getattr(sampler, "env", None)
        if env is None:
            return []
        is_vector = hasattr(type(env.unwrapped), "close_extras")
        return list(getattr(env.unwrapped, "envs", ())) if is_vector else [env]

    def env_context(self, sampler: Sampler, given: Any) -> Any:
        """RLlib gives all envs of a runner one and the same."""
        config = sampler.config
        made = _envs_made[sampler] = _envs_made.get(sampler, -1) + 1
        return EnvContext(
            given,
            worker_index=getattr(sampler, "worker_index", None) or 0,
            vector_index=made % getattr(config, native_key(PROFILE, "num_envs_per_env_runner")),
            num_workers=config["num_workers"],
            remote=getattr(given, "remote", False),
        )

    def admit_agent(self, sampler: Sampler, agent: Hashable, like: Hashable) -> None:
        """Connectors copy the agents' spaces into tables when built, and offer no way to add one."""
        for pipeline in ("_env_to_module", "_module_to_env"):
            for connector in getattr(getattr(sampler, pipeline, None), "connectors", ()):
                for name, table in vars(connector).items():
                    if name.endswith("struct") and isinstance(table, dict) and like in table:
                        table[agent] = table[like]

    def episode_id(self, episode: Any) -> str:
        return str(episode.id_)

    def policy_of(self, sampler: Sampler, episode: Any, agent: Hashable) -> str:
        known = policies_of(episode)  # without those that ended in an earlier piece
        return known.get(agent) or sampler.config.policy_mapping_fn(agent, episode)

    def spaces(self, sampler: Sampler, policy_id: str) -> tuple[Any, Any, bool]:
        module = modules_in(sampler.module)[policy_id]
        described = module if getattr(module, "action_space", None) is not None else module.config
        flatten = connector_named(sampler, "FlattenObservations")
        first = flatten or connector_named(sampler, "MeanStdFilter")
        space = first.input_observation_space if first else described.observation_space
        if first and getattr(first, "_multi_agent", False):
            space = space[_served_by(sampler, policy_id, space.spaces)[0]]
        return space, described.action_space, flatten is not None

    def filters(self, sampler: Sampler, policy_id: str) -> dict[Hashable, Any]:
        connector = connector_named(sampler, "MeanStdFilter")
        if connector is None:
            return {}
        if policy_id in getattr(connector, "frozen", ()):
            return connector.frozen[policy_id]
        if connector._filters is None:
            connector._init_new_filters()
        filters = connector._filters
        return {agent: filters[agent] for agent in _served_by(sampler, policy_id, filters)}

    def filters_of(self, sampler: Sampler, agent: Hashable, observation: Any) -> list[Any]:
        connector = getattr(sampler, "_env_to_module", None) and connector_named(
            sampler, "MeanStdFilter"
        )
        return [connector.filter_for(agent, observation)] if connector else []

    def sampler_networks(self, sampler: Sampler, policy_id: str) -> list[Any]:
        return [modules_in(sampler.module)[policy_id]]

    def sample_rows(self, sampler: Sampler) -> Iterator[Row]:
        for episode in sampler.sample():
            for agent, part in getattr(episode, "agent_episodes", {None: episode}).items():
                for i in range(len(part)):
                    ends = part.is_done and i == len(part) - 1
                    yield Row(episode.id_, agent, float(part.get_rewards(i)), ends)


def policies_of(episode: Any) -> dict[Hashable, str]:
    """By agent, for one piece of a multi-agent episode."""
    present = {
        agent: part.module_id for agent, part in getattr(episode, "agent_episodes", {}).items()
    }
    return {**getattr(episode, "_agent_to_module_mapping", {}), **present}


def modules_in(module: Any) -> dict[str, Any]:
    """By policy id, for a sampler's or a learner's module."""
    if hasattr(module, "_rl_modules"):
        return {name: module[name].unwrapped() for name in module.keys()}  # noqa: SIM118
    return {DEFAULT_POLICY: module}


def connector_named(sampler: Sampler, name: str) -> Any:
    connectors = reversed(sampler._env_to_module.connectors)  # rlshim's filter is the last
    return next((c for c in connectors if type(c).__name__ == name), None)


def _served_by(sampler: Sampler, policy_id: str, agents: Iterable[Hashable]) -> list[Hashable]:
    """A single agent is None. A policy that is seldom drawn, or never, may serve any."""
    mapping, everyone = sampler.config.policy_mapping_fn, list(agents)
    possible = getattr(mapping, "possible_answers", lambda agent: {mapping(agent, None)})
    return [
        agent for agent in everyone if agent is None or policy_id in possible(agent)
    ] or everyone
