"""Views of envs from any library."""

from __future__ import annotations

import functools
from typing import Any, Callable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.source.dialects import MultiAgentDialect, SingleAgentDialect
from rlshim.envs.source.pettingzoo import AecDialect, ParallelDialect
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import EnvError
from rlshim.helpers.signatures import Parameters
from rlshim.stacks.sampler_handle import find_sampler


def adapt(env: Any, *, flatten_observations: bool = False, flatten_actions: bool = False) -> Any:
    """An env that the installed RLlib samples without loss. The original stays at `.env`.

    Takes RLlib's MultiAgentEnv of any era, gym and gymnasium envs, and PettingZoo's Parallel and
    AEC envs. Adapting twice changes nothing. The flags show RLlib one float32 vector for each
    observation, and one Discrete, MultiDiscrete or Box for each action.
    """
    if isinstance(env, View):
        if not (flatten_observations or flatten_actions):
            return env
        flatten_observations |= env._view_config.flattens["observation"]
        flatten_actions |= env._view_config.flattens["action"]
        env = env.env
    return view_of(
        env, ViewConfig({"observation": flatten_observations, "action": flatten_actions})
    )


def register_env(name: str, env_creator: Callable[..., Any]) -> None:
    """Like `ray.tune.register_env`, with `adapt` applied to each env that is made."""
    from ray import tune

    if not callable(env_creator):
        raise EnvError(
            f"register_env got {env_creator!r} for {name!r}. It needs an env class, or a function "
            "that makes a new env from the env config."
        )
    tune.register_env(name, functools.partial(create_adapted, env_creator))


def create_adapted(creator: Callable[..., Any], env_config: Any) -> View:
    return adapt(create(creator, env_config))


def create(creator: Callable[..., Any], env_config: Any) -> Any:
    """Call a class or function with the env config, or without if it takes none."""
    parameters = Parameters(creator)
    takes_one = bool(parameters.positional) or parameters.takes_any_positional
    if takes_one and set(parameters.required) <= {p.name for p in parameters.positional[:1]}:
        return creator(env_config)
    return creator(**env_config)


def view_of(env: Any, config: ViewConfig | None = None) -> MultiAgentView | SingleAgentView:
    dialect, config = dialect_of(env), config or ViewConfig()
    if isinstance(dialect, MultiAgentDialect):
        return MultiAgentView(dialect, config, find_sampler())
    return SingleAgentView(dialect, config, find_sampler())


def dialect_of(env: Any) -> MultiAgentDialect | SingleAgentDialect:
    if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
        raise EnvError(
            f"{env!r} is not an env instance with reset() and step(). To hand RLlib a class or a "
            "function, use rlshim.register_env."
        )
    # By name, so that PettingZoo need not be installed.
    bases = {
        base.__name__ for base in type(env).__mro__ if base.__module__.startswith("pettingzoo")
    }
    if "ParallelEnv" in bases:
        return ParallelDialect(env)
    if "AECEnv" in bases:
        return AecDialect(env)
    inner = getattr(env, "unwrapped", env)
    if isinstance(env, RLlibMultiAgentEnv) or isinstance(inner, RLlibMultiAgentEnv):
        return MultiAgentDialect(env)
    if not hasattr(env, "unwrapped") and any(
        hasattr(env, n) for n in ("possible_agents", "_agent_ids")
    ):
        return MultiAgentDialect(env)
    return SingleAgentDialect(env)
