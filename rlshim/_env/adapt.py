"""Puts an adapter around an env of any library."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.batched.apis import FirstCopyApi
from rlshim._env.batched.copies import CopyAdapter
from rlshim._env.batched.sampler import serve
from rlshim._env.creators import create
from rlshim._env.env_apis import MultiAgentApi
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._stacks.handle import RunnerHandle
from rlshim._storing import stored
from rlshim._types import AnyEnv
from rlshim.errors import EnvError


def adapt(
    env: AnyEnv,
    *,
    flatten_observations: bool = False,
    flatten_actions: bool = False,
    multi_agent: bool | None = None,
) -> Any:
    """An env that the installed RLlib samples without loss. The original stays at `.env`.

    Takes RLlib's MultiAgentEnv of any era, gym and gymnasium envs, and PettingZoo's Parallel and AEC
    envs. Adapting twice changes nothing.
    """
    if isinstance(env, Adapter):
        if not (flatten_observations or flatten_actions):
            return env
        flatten_observations |= env._adapter_config.flattens["observation"]
        flatten_actions |= env._adapter_config.flattens["action"]
    config = AdapterConfig({"observation": flatten_observations, "action": flatten_actions})
    return adapter_of(env, config, multi_agent, find_runner())


def register_env(name: str, env_creator: Callable[..., Any]) -> None:
    """Like `ray.tune.register_env`, with `adapt` applied to each env that is made."""
    from ray import tune

    if not callable(env_creator):
        raise EnvError(
            f"register_env got {env_creator!r} for {name!r}. It needs an env class, or a function "
            "that makes a new env from the env config."
        )
    tune.register_env(name, functools.partial(create_adapted, env_creator))


@stored
def create_adapted(creator: Callable[..., Any], env_config: object) -> Adapter:
    return adapt(create(creator, own_context(env_config, find_runner())))


def own_context(env_config: Any, handle: RunnerHandle | None) -> Any:
    """Return the env config with the indices of the env that this runner is making now."""
    if handle is None:
        return env_config
    return handle.stack.runner.env_context(handle.runner, handle.state, env_config)


def adapter_of(
    env: AnyEnv,
    config: AdapterConfig | None = None,
    multi_agent: bool | None = None,
    handle: RunnerHandle | None = None,
) -> MultiAgentAdapter | SingleAgentAdapter:
    """Return a new adapter of an env, or of the env behind an adapter."""
    if isinstance(env, Adapter):
        env, multi_agent = env.env, isinstance(env, MultiAgentAdapter)
    env_api, config = env_api_of(env, multi_agent), config or AdapterConfig()
    if isinstance(env_api, MultiAgentApi):
        return MultiAgentAdapter(env_api, config, handle)
    if not isinstance(env_api, FirstCopyApi):
        return SingleAgentAdapter(env_api, config, handle)
    if handle and config.is_rlshims:
        return serve(env_api, config, handle)
    return CopyAdapter(env_api, config, handle)
