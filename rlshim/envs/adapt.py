"""Views of envs from any library."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.dialects import MultiAgentDialect, SingleAgentDialect
from rlshim.envs.multi_view import MultiAgentView
from rlshim.envs.pettingzoo import AecDialect, ParallelDialect
from rlshim.envs.plan import ViewPlan
from rlshim.envs.single_view import SingleAgentView
from rlshim.envs.view import View
from rlshim.errors import EnvError


def adapt(env: Any, *, flatten_observations: bool = False, flatten_actions: bool = False) -> Any:
    """An env that the installed RLlib samples without loss. The original stays at `.env`.

    Takes RLlib's MultiAgentEnv of any era, gym and gymnasium envs, and PettingZoo's Parallel and
    AEC envs. Adapting twice changes nothing. The flags show RLlib one float32 vector for each
    observation, and one Discrete, MultiDiscrete or Box for each action.
    """
    if isinstance(env, View):
        if not (flatten_observations or flatten_actions):
            return env
        flatten_observations |= env._plan.flattens["observation"]
        flatten_actions |= env._plan.flattens["action"]
        env = env.env
    return view_of(env, ViewPlan({"observation": flatten_observations, "action": flatten_actions}))


def register_env(name: str, env_creator: Callable[..., Any]) -> None:
    """Like `ray.tune.register_env`, with `adapt` applied to each env that is made."""
    from ray import tune

    if not callable(env_creator):
        raise EnvError(
            f"register_env got {env_creator!r} for {name!r}. It needs an env class, or a function "
            "that makes a new env from the env config."
        )
    tune.register_env(name, lambda env_config: adapt(create(env_creator, env_config)))


def create(creator: Callable[..., Any], env_config: Any) -> Any:
    """Call a class or function with the env config, or without if it takes none."""
    return creator(env_config) if _takes_config(creator) else creator(**env_config)


def _takes_config(creator: Any) -> bool:
    if isinstance(creator, type):
        initialise = creator.__init__  # type: ignore[misc]
        if initialise is not object.__init__:  # some Pythons would read the signature of __new__
            creator = functools.partial(initialise, None)
        elif creator.__new__.__module__ == "typing":  # Python 3.8's Generic only seems to take any
            return False
    try:
        inspect.signature(creator).bind(None)
    except TypeError:
        return False
    return True


def view_of(env: Any, plan: ViewPlan | None = None) -> Any:
    dialect = dialect_of(env)
    if isinstance(dialect, MultiAgentDialect):
        return MultiAgentView(dialect, plan or ViewPlan())
    return SingleAgentView(dialect, plan or ViewPlan())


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
