"""An EnvRunner: its envs, modules and episodes, and what its adapter must do."""

from __future__ import annotations

import copy
import weakref
from typing import Any, Callable, Hashable, Iterable, Iterator, Mapping

import numpy as np
from ray.rllib.env.env_context import EnvContext

from rlshim._checkpoints.descriptions import agent_key, load_rllib_filter
from rlshim._helpers import wrap_method
from rlshim._learning.filter import filter_for
from rlshim._releases.rllib_names import member_name
from rlshim._releases.settings import DEFAULT_POLICY, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import AdapterRules, LeagueApi, Row, RunnerApi
from rlshim._stacks.new.agent_ids import admit
from rlshim._stacks.new.cuts import sample_until_safe, uses_rllibs_buffer
from rlshim._stacks.state import runner_state
from rlshim._types import (
    AnyEnv,
    Batch,
    EnvRunner,
    Filter,
    Json,
    Module,
    RLlibEpisode,
    Settings,
    Space,
)
from rlshim.errors import RlshimError

# The mapping is given no env runner, and an episode does not know its env.
_envs_of_episodes: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class NewRunner(RunnerApi):
    can_filter_by_agent = True

    def silent_hooks(self) -> tuple[str, ...]:
        return (
            "on_postprocess_trajectory",
            "on_learn_on_batch",
            "on_create_policy",
            "on_sub_environment_created",
        )

    def setting(self, runner: EnvRunner, name: str) -> Any:
        return getattr(getattr(runner, "config", None), name, None)

    def adapter_rules(self, runner: EnvRunner) -> AdapterRules:
        is_single = any(base.__name__ == "SingleAgentEnvRunner" for base in type(runner).__mro__)
        replays = uses_rllibs_buffer(runner)
        return AdapterRules(
            holds_endings=not replays or PROFILE.replays_idle_agents,
            cuts_episodes=self.setting(runner, "batch_mode") != "complete_episodes",
            needs_agent_spaces=True,
            looks_through_wrappers=not is_single,
            flags_truncation_once=True,  # with every agent flagged, it takes it for termination
            joining_is_unsafe=replays,
        )

    def attach(self, runner: EnvRunner) -> None:
        runner_state(runner).buffers.clear()  # it makes all its envs at once
        wrap_method(runner, member_name(PROFILE, "sample_steps"), sample_until_safe)
        wrap_method(runner, "_try_env_step", _with_own_errors)

    def clip_rewards(self, samples: Batch, limit: float) -> None:
        samples[:] = [_clipped(episode, limit) for episode in samples]

    def held_envs(self, runner: EnvRunner) -> list[AnyEnv]:
        env = getattr(runner, "env", None)
        if env is None:
            return []
        is_vector = hasattr(type(env.unwrapped), "close_extras")
        return list(getattr(env.unwrapped, "envs", ())) if is_vector else [env]

    def env_context(self, runner: EnvRunner, given: Any) -> Any:
        """RLlib gives all envs of a runner one and the same."""
        config, state = runner.config, runner_state(runner)
        made, state.envs_made = state.envs_made, state.envs_made + 1
        return EnvContext(
            given,
            worker_index=getattr(runner, "worker_index", None) or 0,
            vector_index=made % getattr(config, native_key(PROFILE, "num_envs_per_env_runner")),
            num_workers=config["num_workers"],
            remote=getattr(given, "remote", False),
        )

    def admit_agent(self, runner: EnvRunner, agent: Hashable, spaces: dict[str, Space]) -> None:
        admit(runner, agent, spaces)

    def callbacks_in(self, runner: EnvRunner) -> list[Any]:
        found = getattr(runner, "_callbacks", None)
        return found if isinstance(found, list) else [found]

    def spaces(self, runner: EnvRunner, policy_id: str) -> tuple[Space, Space, bool]:
        described = _described(modules_in(runner.module)[policy_id])
        flatten = connector_named(runner, "FlattenObservations")
        first = flatten or connector_named(runner, "MeanStdFilter")
        space = first.input_observation_space if first else described.observation_space
        if first and getattr(first, "_multi_agent", False):
            space = space[_served_by(runner, policy_id, space.spaces)[0]]
        return space, described.action_space, flatten is not None

    def filters(self, runner: EnvRunner, policy_id: str) -> Mapping[str | None, Filter]:
        connector = connector_named(runner, "MeanStdFilter")
        if connector is None or hasattr(connector, "by_policy"):
            return connector.filters_of(policy_id) if connector else {}
        if connector._filters is None:  # it is RLlib's own
            connector._init_new_filters()
        filters = connector._filters
        return {
            agent_key(agent): filters[agent] for agent in _served_by(runner, policy_id, filters)
        }

    def set_filters(
        self, runner: EnvRunner, policy_id: str, statistics: dict[str | None, Json]
    ) -> None:
        connector = connector_named(runner, "MeanStdFilter")
        if hasattr(connector, "by_policy"):
            connector.load(policy_id, statistics)
        else:
            for agent, each in self.filters(runner, policy_id).items():
                load_rllib_filter(each, filter_for(statistics, agent), None)

    def filters_of_shape(self, runner: EnvRunner, shape: tuple[int, ...]) -> list[Filter]:
        if not (getattr(runner, "_env_to_module", None) and getattr(runner, "module", None)):
            return []
        frozen = getattr(connector_named(runner, "MeanStdFilter"), "frozen", ())
        return [
            each
            for name, module in modules_in(runner.module).items()
            if name not in frozen and _described(module).observation_space.shape == shape
            for each in self.filters(runner, name).values()
        ]

    def runner_networks(self, runner: EnvRunner, policy_id: str) -> list[Module]:
        return [modules_in(runner.module)[policy_id]]

    def sample_rows(self, runner: EnvRunner) -> Iterator[Row]:
        for episode in runner.sample():
            for agent, part in getattr(episode, "agent_episodes", {None: episode}).items():
                for i in range(len(part)):
                    ends = part.is_done and i == len(part) - 1
                    yield Row(episode.id_, agent, float(part.get_rewards(i)), ends)


def _with_own_errors(step: Callable[..., object], *args: object, **kwargs: object) -> object:
    try:
        return step(*args, **kwargs)
    except RuntimeError as error:
        if not isinstance(error.__cause__, RlshimError):
            raise
        own = error.__cause__
    raise own


def _clipped(episode: RLlibEpisode, limit: float) -> RLlibEpisode:
    """A copy that shares all but the rewards."""
    twin = copy.copy(episode)
    if hasattr(episode, "agent_episodes"):
        twin.agent_episodes = {a: _clipped(x, limit) for a, x in episode.agent_episodes.items()}
        return twin
    twin.rewards, given = copy.copy(episode.rewards), episode.rewards.data
    clipped = np.sign(given) if limit is True else np.clip(given, -limit, limit)
    twin.rewards.data = clipped.tolist() if isinstance(given, list) else clipped
    return twin


def policies_of(episode: RLlibEpisode) -> dict[Hashable, str]:
    """By agent, for one piece of a multi-agent episode."""
    present = {
        agent: part.module_id for agent, part in getattr(episode, "agent_episodes", {}).items()
    }
    return {**getattr(episode, "_agent_to_module_mapping", {}), **present}


def modules_in(module: Module) -> Settings:
    """By policy id, for an env runner's or a learner's module."""
    if hasattr(module, "_rl_modules"):
        return {name: module[name].unwrapped() for name in module.keys()}  # noqa: SIM118
    return {DEFAULT_POLICY: module}


def stop_training_mode(runner: EnvRunner) -> None:
    """Some releases sample in it, with dropout on and BatchNorm moving."""
    for module in modules_in(runner.module).values() if runner.module is not None else ():
        module.eval()


def connector_named(runner: EnvRunner, name: str) -> Any:
    connectors = reversed(runner._env_to_module.connectors)  # rlshim's filter is the last
    return next((c for c in connectors if type(c).__name__ == name), None)


def filter_state(runner: EnvRunner) -> Json:
    return connector_named(runner, "MeanStdFilter").get_state()


def set_filter_state(state: Json, updates: bool, runner: EnvRunner) -> None:
    connector = connector_named(runner, "MeanStdFilter")
    if connector is not None:  # evaluation may have been told to have none
        connector.set_state(state)
        connector._update_stats = updates


def _described(module: Module) -> Module:
    """What has the module's spaces."""
    return module if getattr(module, "action_space", None) is not None else module.config


def _served_by(runner: EnvRunner, policy_id: str, agents: Iterable[Hashable]) -> list[Hashable]:
    """A single agent is None. A policy that is seldom drawn, or never, may serve any."""
    mapping, everyone = runner.config.policy_mapping_fn, list(agents)
    possible = getattr(mapping, "possible_answers", lambda agent: {mapping(agent, None)})
    return [
        agent for agent in everyone if agent is None or policy_id in possible(agent)
    ] or everyone


NEW_RUNNER = NewRunner()


class NewLeague(LeagueApi):
    maps_after_each_cut = True

    def policies_in(self, runner: EnvRunner) -> list[str]:
        return list(modules_in(runner.module))

    def mapping_in(self, runner: EnvRunner) -> Any:
        return NEW_RUNNER.setting(runner, "policy_mapping_fn")

    def set_mapping(self, runner: EnvRunner, mapping: Callable[..., str]) -> None:
        if vars(runner.config).get("_is_frozen"):  # it may be the algorithm's own
            runner.config = copy.copy(runner.config)
        vars(runner.config)["policy_mapping_fn"] = mapping

    def note_env(self, episode: RLlibEpisode, env: AnyEnv) -> None:
        _envs_of_episodes[self.episode_id(episode)] = env

    def env_of(self, episode: RLlibEpisode, runner: EnvRunner) -> AnyEnv:
        return _envs_of_episodes.pop(self.episode_id(episode), None)

    def policies_that_played(self, samples: Batch) -> Iterator[tuple[str, dict[Hashable, str]]]:
        for piece in samples:
            yield str(piece.id_), policies_of(piece)

    def episode_id(self, episode: RLlibEpisode) -> str:
        return str(episode.id_)

    def policy_of(self, runner: EnvRunner, episode: RLlibEpisode, agent: Hashable) -> str:
        known = policies_of(episode)  # without those that ended in an earlier piece
        return known.get(agent) or runner.config.policy_mapping_fn(agent, episode)

    def add_to_runner(self, runner: EnvRunner, policy_id: str, template: str) -> None:
        runner.module.add_module(policy_id, copy.deepcopy(runner.module[template]))

    def freeze_filters(self, runner: EnvRunner, policy_id: str) -> None:
        connector = connector_named(runner, "MeanStdFilter")
        if hasattr(connector, "frozen"):
            connector.frozen.add(policy_id)

    def remove_from_runner(self, runner: EnvRunner, policy_id: str) -> None:
        runner.module.remove_module(policy_id)
        connector = connector_named(runner, "MeanStdFilter")
        if hasattr(connector, "by_policy"):
            connector.by_policy.pop(policy_id, None)
            connector.frozen.discard(policy_id)
