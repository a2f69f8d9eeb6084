"""Views of envs from any library."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim.envs.creation import create
from rlshim.envs.source.dialects import MultiAgentDialect
from rlshim.envs.source.recognition import dialect_of
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import EnvError
from rlshim.stacks.sampler_handle import find_sampler


def adapt(
    env: Any,
    *,
    flatten_observations: bool = False,
    flatten_actions: bool = False,
    multi_agent: bool | None = None,
) -> Any:
    """An env that the installed RLlib samples without loss. The original stays at `.env`.

    Takes RLlib's MultiAgentEnv of any era, gym and gymnasium envs, and PettingZoo's Parallel and
    AEC envs. Adapting twice changes nothing. The flags show RLlib one float32 vector for each
    observation, and one Discrete, MultiDiscrete or Box for each action.

    A gym env has several agents if it pays a list or a dict of rewards. `multi_agent` says so
    where its spaces do not hint at it, or denies it.
    """
    if isinstance(env, View):
        if not (flatten_observations or flatten_actions):
            return env
        flatten_observations |= env._view_config.flattens["observation"]
        flatten_actions |= env._view_config.flattens["action"]
    config = ViewConfig({"observation": flatten_observations, "action": flatten_actions})
    return view_of(env, config, multi_agent)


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
    return adapt(create(creator, own_context(env_config)))


def own_context(env_config: Any) -> Any:
    """With the indices of the env that a sampler is making now."""
    handle = find_sampler()
    return handle.stack.env_context(handle.sampler, env_config) if handle else env_config


def view_of(
    env: Any, config: ViewConfig | None = None, multi_agent: bool | None = None
) -> MultiAgentView | SingleAgentView:
    """Of an env, or of the env behind a view."""
    if isinstance(env, View):
        env, multi_agent = env.env, isinstance(env, MultiAgentView)
    dialect, config = dialect_of(env, multi_agent), config or ViewConfig()
    if isinstance(dialect, MultiAgentDialect):
        return MultiAgentView(dialect, config, find_sampler())
    return SingleAgentView(dialect, config, find_sampler())
