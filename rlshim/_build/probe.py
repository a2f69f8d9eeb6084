"""The first step of a build: what one env tells of its agents and spaces."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Callable

import ray
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._codecs.backports import gym
from rlshim._codecs.specs import ROLES, flat_state, kind_of
from rlshim._env.adapt import adapter_of
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.batched.copies import CopyAdapter
from rlshim._env.creators import create, creator_for
from rlshim._env.declarations import EnvInfo, SpacesOnlyEnv
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.scope import UNDER_CONFIG
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import BuildContext
from rlshim._types import ONLY_AGENT, AgentID, AnyEnv, ByAgent, Settings, Space
from rlshim.errors import RlshimError, SpaceError


def probe_env(settings: Settings, context: BuildContext) -> EnvInfo:
    with UNDER_CONFIG:
        return _probe_here_or_elsewhere(settings, context)


def _probe_here_or_elsewhere(settings: Settings, context: BuildContext) -> EnvInfo:
    """If remote runners sample, and this process need not or cannot make the env, it does not."""
    creator, env_config = creator_for(settings.get("env")), settings.get("env_config") or {}
    runners = settings.get("num_env_runners", context.default("num_env_runners"))
    probe = functools.partial(_probe, padding_of(settings))
    if runners and _is_described(creator, settings):
        return probe(SpacesOnlyEnv({f"{role}_space": settings[f"{role}_space"] for role in ROLES}))
    try:
        env = create(creator, EnvContext(env_config, worker_index=0, num_workers=runners))
    except Exception as error:
        if not runners or isinstance(error, RlshimError):
            raise
        # A task with a runner's index and resources, in a process that ends with it.
        needs = {
            "num_gpus": settings.get("num_gpus_per_env_runner"),
            "resources": settings.get("custom_resources_per_env_runner"),
        }
        task = ray.remote(max_calls=1, max_retries=0, **{k: v for k, v in needs.items() if v})
        return ray.get(task(_probe_elsewhere).remote(probe, creator, env_config, runners))
    return probe(env)


def _probe_elsewhere(
    probe: Callable[[AnyEnv], EnvInfo],
    creator: Callable[..., AnyEnv],
    env_config: Settings,
    runners: int,
) -> EnvInfo:
    with UNDER_CONFIG:
        env = create(creator, EnvContext(env_config, worker_index=1, num_workers=runners))
        return dataclasses.replace(probe(env), is_elsewhere=True)


def padding_of(settings: Settings) -> AdapterConfig:
    """A model or connector of the user's may take observations of varying size as they are."""
    model = settings.get("model_config") or {}
    is_users = any(map(settings.get, ("rl_module_spec", "env_to_module_connector")))
    sizes = settings.get("max_sizes")
    return AdapterConfig(
        pads=bool(sizes) or not (is_users or model.get("custom_model")), max_sizes=sizes
    )


def _probe(padding: AdapterConfig, env: AnyEnv) -> EnvInfo:
    flattens = env._adapter_config.flattens if isinstance(env, Adapter) else padding.flattens
    adapter = adapter_of(env, dataclasses.replace(padding, flattens=flattens))
    try:
        multi_agent = isinstance(adapter, MultiAgentAdapter)
        agents = adapter.possible_agents if multi_agent else [ONLY_AGENT]
        spaces = {
            agent: {role: _space_or_error(adapter, role, agent) for role in ROLES}
            for agent in agents
        }
        observations, infos, state_size = _first_step(adapter)
        declares_agents = multi_agent and adapter._agent_spaces.declares_agents
        return EnvInfo(
            multi_agent,
            spaces,
            adapter._adapter_config.flattens,
            declares_agents,
            all_start=declares_agents and spaces.keys() <= observations.keys(),
            info_keys={key for info in infos.values() if isinstance(info, Mapping) for key in info},
            state_size=state_size,
            first_agents=frozenset(observations),
            keys_spaces=multi_agent and adapter._agent_spaces.keys_spaces,
            unlisted=adapter._agent_spaces.unlisted if multi_agent else frozenset(),
            is_elsewhere=isinstance(adapter.env, SpacesOnlyEnv),
            copies=adapter._env_api.batch.size if isinstance(adapter, CopyAdapter) else 0,
        )
    finally:
        adapter.close()


def _space_or_error(
    adapter: MultiAgentAdapter | SingleAgentAdapter, role: str, agent: AgentID
) -> Space:
    try:
        return adapter.own_space(role, agent)
    except SpaceError as error:  # which is none if only a scripted policy plays the agent
        return error


def _first_step(
    adapter: MultiAgentAdapter | SingleAgentAdapter,
) -> tuple[ByAgent, ByAgent, int | None]:
    """Observations, infos, and the size of `state()` if the env has one."""
    try:
        observations, infos = adapter.first_step()
    except Exception:  # it may need what only a runner has; if it is broken, training will say so
        return {}, {}, None
    try:
        state = adapter.env.state() if callable(getattr(adapter.env, "state", None)) else None
    except (NotImplementedError, AttributeError, TypeError):  # such as PettingZoo's default
        state = None
    return observations, infos, None if state is None else flat_state(state).size


def has_stated_spaces(settings: Settings) -> bool:
    return all(None not in spaces for spaces in stated_spaces(settings).values())


def stated_spaces(settings: Settings) -> dict[str | None, list[Any]]:
    """By policy, or under None for a single agent."""
    policies, found = settings.get("policies") or {None: None}, {}
    for name in policies:
        spec = policies[name] if isinstance(policies, Mapping) else None
        if not callable(spec):
            own = (
                spec[1:3]
                if isinstance(spec, (tuple, list))
                else [getattr(spec, f"{r}_space", None) for r in ROLES]
            )
            found[name] = [
                settings.get(f"{r}_space") if space is None else space
                for r, space in zip(ROLES, own)
            ]
    return found


def without_env(settings: Settings) -> Settings:
    """The settings for a config that only restores and acts. Each policy gets an agent of its name."""
    stated = stated_spaces(settings)
    if list(stated) in ([None], [DEFAULT_POLICY]):
        description = dict(zip((f"{role}_space" for role in ROLES), *stated.values()))
    else:
        description = {
            f"{r}_spaces": {n: both[i] for n, both in stated.items()} for i, r in enumerate(ROLES)
        }
        description.update(possible_agents=list(stated))
    unused: Settings = {"num_env_runners": 0, "policy_mapping_fn": None, "env_config": {}}
    return {"env": functools.partial(SpacesOnlyEnv, description), **unused}


def _is_described(creator: Any, settings: Settings) -> bool:
    """A stated space may also be what a connector makes of the env's."""
    is_gyms = isinstance(creator, type) and issubclass(creator, gym.Env)
    kinds = [kind_of(settings.get(f"{role}_space")) for role in ROLES]
    has_one_agent = (
        is_gyms
        and not issubclass(creator, RLlibMultiAgentEnv)
        and kinds[1] not in ("Dict", "Tuple")
    )
    needs_env = ("env_to_module_connector", "create_env_on_local_worker", "policies")
    return has_one_agent and all(kinds) and not any(map(settings.get, needs_env))
