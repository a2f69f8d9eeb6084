"""The one env that a config makes in order to learn its agents and spaces."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Callable

import ray
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.config.env_entry import creator_for
from rlshim.envs.adapt import adapt
from rlshim.envs.creation import create
from rlshim.envs.stand_in import Description, StandIn, describe
from rlshim.envs.view.base import View
from rlshim.errors import RlshimError
from rlshim.settings.context import BuildContext
from rlshim.spaces.library import gym, kind_of
from rlshim.spaces.roles import ROLES
from rlshim.stacks.records import DEFAULT_POLICY


def sample_view(settings: dict[str, Any], context: BuildContext) -> View:
    """Of a `StandIn`, if remote runners sample and this process need not or cannot make the env."""
    creator, env_config = creator_for(settings.get("env")), settings.get("env_config") or {}
    workers = settings.get("num_env_runners", context.default("num_env_runners"))
    if workers and _is_described(creator, settings):
        return _standing_in({f"{role}_space": settings[f"{role}_space"] for role in ROLES})
    try:
        env = create(creator, EnvContext(env_config, worker_index=0, num_workers=workers))
    except Exception as error:
        if not workers or isinstance(error, RlshimError):
            raise
        return _standing_in(_ask_a_runner(creator, env_config, workers, settings))
    return adapt(env)


def has_stated_spaces(settings: dict[str, Any]) -> bool:
    return all(None not in spaces for spaces in _stated_spaces(settings).values())


def _stated_spaces(settings: dict[str, Any]) -> dict[str | None, list[Any]]:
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


def without_env(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings for a config that only restores and acts. Each policy gets an agent of its name."""
    stated = _stated_spaces(settings)
    if list(stated) in ([None], [DEFAULT_POLICY]):
        description = dict(zip((f"{role}_space" for role in ROLES), *stated.values()))
    else:
        description = {
            f"{r}_spaces": {n: both[i] for n, both in stated.items()} for i, r in enumerate(ROLES)
        }
        description.update(possible_agents=list(stated), starters=list(stated))
    unused: dict[str, Any] = {"num_env_runners": 0, "policy_mapping_fn": None, "env_config": {}}
    return {"env": functools.partial(StandIn, description), **unused}


def _is_described(creator: Any, settings: dict[str, Any]) -> bool:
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


def _standing_in(description: Description) -> View:
    flattens = description.get("flattens", {})
    return adapt(
        StandIn(description),
        flatten_observations=flattens.get("observation", False),
        flatten_actions=flattens.get("action", False),
        multi_agent="possible_agents" in description,
    )


def _ask_a_runner(
    creator: Any, env_config: Any, workers: int, settings: dict[str, Any]
) -> Description:
    """A task with a runner's index and resources, in a process that ends with it."""
    needs = {
        "num_gpus": settings.get("num_gpus_per_env_runner") or 0,
        "resources": settings.get("custom_resources_per_env_runner") or None,
    }
    task = ray.remote(max_calls=1, max_retries=0, **{k: v for k, v in needs.items() if v})
    return ray.get(task(_describe).remote(creator, env_config, workers))


def _describe(creator: Callable[..., Any], env_config: Any, workers: int) -> Description:
    view = adapt(create(creator, EnvContext(env_config, worker_index=1, num_workers=workers)))
    try:
        return describe(view)
    finally:
        view.close()
