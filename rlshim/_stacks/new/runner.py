"""Reaches an EnvRunner's envs, modules and filters, and says what its adapter must do."""

from __future__ import annotations

import functools
from typing import Any, Callable, ContextManager, Hashable, Iterable, Iterator, Mapping

import numpy as np
from ray.rllib.env.env_context import EnvContext

from rlshim._filters.filter import filter_for
from rlshim._filters.statistics import agent_key, load_rllib_filter
from rlshim._hooks import Order, hook
from rlshim._releases.members import has, owner_named
from rlshim._releases.settings import DEFAULT_POLICY, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import AdapterRules, RewardRewriter, Row, RunnerApi
from rlshim._stacks.new.agent_ids import admit
from rlshim._stacks.new.cuts import cut_safely, uses_rllibs_buffer
from rlshim._stacks.new.rewards import rewrite_episode, twin_of, with_rewards
from rlshim._stacks.state import RunnerState, runner_state
from rlshim._types import (
    AnyEnv,
    Batch,
    EnvRunner,
    Filter,
    Json,
    Module,
    Settings,
    Space,
)


class NewRunner(RunnerApi):
    can_filter_by_agent = True
    can_replace_stand_ins = has("MultiAgentEnvRunner.make_env")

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

    def attach(self, runner: EnvRunner, *, has_agents: bool) -> None:
        if has_agents and isinstance(runner, owner_named("MultiAgentEnvRunner")):
            cut_safely(runner)
        if has("MultiAgentEnvRunner.make_env"):
            hook(runner, "make_env", _forget_envs, Order.GUARD)
        if has("MultiAgentEnvRunner._try_env_step"):
            hook(runner, "_try_env_step", _with_own_errors, Order.GUARD)

    def may_be_making_envs(self, runner: EnvRunner) -> bool:
        return True

    def hook_env_making(self, runner: EnvRunner, scope: Callable[[], ContextManager[None]]) -> None:
        if has("MultiAgentEnvRunner.make_env"):
            hook(runner, "make_env", functools.partial(_make_envs, scope), Order.CORRECTION)

    def remake_envs(self, runner: EnvRunner) -> None:
        if has("MultiAgentEnvRunner.make_env"):
            runner.make_env()

    def after_sample(self, runner: EnvRunner, samples: Batch) -> None:
        """The runner counts a cut piece when its episode ends, after a learner has appended a step."""
        samples[:] = [episode if episode.is_done else twin_of(episode) for episode in samples]

    def correctors(self, runner: EnvRunner) -> Iterator[object]:
        for module in modules_in(runner.module).values():
            yield from module.modules()

    def clip_rewards(self, samples: Batch, limit: float) -> None:
        clip = np.sign if limit is True else lambda given: np.clip(given, -limit, limit)
        samples[:] = [with_rewards(episode, clip) for episode in samples]

    def rewrite_sample(self, samples: Batch, rewrite: RewardRewriter | None) -> None:
        samples[:] = [with_rewards(episode, _own_floats) for episode in samples]
        if rewrite:
            for episode in samples:
                rewrite_episode(episode, rewrite)

    def held_envs(self, runner: EnvRunner) -> list[AnyEnv]:
        env = getattr(runner, "env", None)
        if env is None:
            return []
        is_vector = hasattr(type(env.unwrapped), "close_extras")
        return list(getattr(env.unwrapped, "envs", ())) if is_vector else [env]

    def env_context(self, runner: EnvRunner, state: RunnerState, given: Any) -> Any:
        """RLlib gives all envs of a runner one and the same, so each gets its own index here."""
        index = state.envs_made
        state.envs_made += 1
        if runner is not None:  # which may have made its envs before
            index %= self.setting(runner, native_key(PROFILE, "num_envs_per_env_runner"))
        return EnvContext(
            given,
            worker_index=getattr(given, "worker_index", None) or 0,
            vector_index=index,
            num_workers=getattr(given, "num_workers", None),
            remote=getattr(given, "remote", False),
        )

    def admit_agent(self, runner: EnvRunner, agent: Hashable, spaces: dict[str, Space]) -> None:
        admit(runner, agent, spaces)

    def callbacks_in(self, runner: EnvRunner) -> list[Any]:
        found = getattr(runner, "_callbacks", None)
        return found if isinstance(found, list) else [found]

    def spaces(self, runner: EnvRunner, policy_id: str) -> tuple[Space, Space, bool]:
        described = with_spaces(modules_in(runner.module)[policy_id])
        flatten = connector_named(runner, "FlattenObservations")
        first = flatten or connector_named(runner, "MeanStdFilter")
        space = first.input_observation_space if first else described.observation_space
        if first and first._multi_agent:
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
            if name not in frozen and with_spaces(module).observation_space.shape == shape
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


def _forget_envs(runner: EnvRunner, make_envs: Callable[[], None]) -> None:
    runner_state(runner).buffers.clear()
    make_envs()


def _make_envs(
    scope: Callable[[], ContextManager[None]], runner: EnvRunner, make_envs: Callable[[], None]
) -> None:
    runner_state(runner).envs_made = 0
    with scope():
        make_envs()


def _with_own_errors(
    runner: EnvRunner, step: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    """RLlib would hide the env's error behind a RuntimeError with no words."""
    try:
        return step(*args, **kwargs)
    except RuntimeError as error:
        if error.args or error.__cause__ is None:
            raise
        own = error.__cause__
    raise own


def _own_floats(rewards: Any) -> Any:
    return np.array(rewards, float)


def modules_in(module: Module) -> Settings:
    """Return the modules by policy id, for an env runner's or a learner's whole module."""
    if hasattr(module, "_rl_modules"):
        return {name: module[name].unwrapped() for name in module.keys()}  # noqa: SIM118
    return {DEFAULT_POLICY: module}


def stop_training_mode(runner: EnvRunner) -> None:
    """Some releases sample in that mode, with dropout on and BatchNorm moving."""
    if runner.module is not None:
        for module in modules_in(runner.module).values():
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


def with_spaces(module: Module) -> Module:
    """Return what holds the module's spaces: the module itself, or its config."""
    is_own = has("RLModule.action_space") and module.action_space is not None
    return module if is_own else module.config


def _served_by(runner: EnvRunner, policy_id: str, agents: Iterable[Hashable]) -> list[Hashable]:
    """A single agent is None. A policy that is seldom drawn, or never, may serve any."""
    mapping, everyone = runner.config.policy_mapping_fn, list(agents)
    possible = getattr(mapping, "possible_answers", lambda agent: {mapping(agent, None)})
    return [
        agent for agent in everyone if agent is None or policy_id in possible(agent)
    ] or everyone


NEW_RUNNER = NewRunner()
