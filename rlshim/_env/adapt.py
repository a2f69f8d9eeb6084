"""Making an env from its class and config, and adapting an env of any library."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Mapping
from typing import Any, Callable

from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.env_apis import MultiAgentApi
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._helpers import Parameters
from rlshim._stored import stored
from rlshim._types import AnyEnv
from rlshim.errors import ConfigWarning, EnvError

_WHOLE_CONFIG = re.compile(
    r"conf|cfg|context|ctx|param|option|setting|(^|_|kw)args$|dict|^_+$", re.IGNORECASE
)
_MAPPING_TYPE = re.compile(r"EnvContext|EnvConfig")
_ONE_SETTING = re.compile(r"render|seed|size|(^|_)mode$|^(max|min|num|n)_")


def adapt(
    env: AnyEnv,
    *,
    flatten_observations: bool = False,
    flatten_actions: bool = False,
    multi_agent: bool | None = None,
) -> Any:
    """An env that the installed RLlib samples without loss. The original stays at `.env`.

    Takes RLlib's MultiAgentEnv of any era, gym and gymnasium envs, and PettingZoo's Parallel and
    AEC envs. Adapting twice changes nothing. The flags show RLlib one float32 vector for each
    observation, and one Discrete, MultiDiscrete or Box for each action.

    A gym env has several agents if it returns a list or a dict of rewards. `multi_agent` says so
    where its spaces do not hint at it, or denies it.
    """
    if isinstance(env, Adapter):
        if not (flatten_observations or flatten_actions):
            return env
        flatten_observations |= env._adapter_config.flattens["observation"]
        flatten_actions |= env._adapter_config.flattens["action"]
    config = AdapterConfig({"observation": flatten_observations, "action": flatten_actions})
    return adapter_of(env, config, multi_agent)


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
    return adapt(create(creator, own_context(env_config)))


def own_context(env_config: Any) -> Any:
    """With the indices of the env that an env runner is making now."""
    handle = find_runner()
    return handle.stack.runner.env_context(handle.runner, env_config) if handle else env_config


def adapter_of(
    env: AnyEnv, config: AdapterConfig | None = None, multi_agent: bool | None = None
) -> MultiAgentAdapter | SingleAgentAdapter:
    """Of an env, or of the env behind an adapter."""
    if isinstance(env, Adapter):
        env, multi_agent = env.env, isinstance(env, MultiAgentAdapter)
    env_api, config = env_api_of(env, multi_agent), config or AdapterConfig()
    if isinstance(env_api, MultiAgentApi):
        return MultiAgentAdapter(env_api, config, find_runner())
    return SingleAgentAdapter(env_api, config, find_runner())


def create(creator: Callable[..., Any], env_config: Any) -> Any:
    parameters = Parameters(creator)
    first = parameters.positional[0] if parameters.positional else None
    if first is None:
        takes_one = parameters.takes_any_positional and not parameters.required
        return creator(env_config) if takes_one else creator(**env_config)
    if not set(parameters.required) <= {first.name}:
        return creator(**env_config)
    if _WHOLE_CONFIG.search(first.name) or _MAPPING_TYPE.search(str(first.annotation)):
        return creator(env_config)
    named = [key for key in env_config if key in parameters.names]
    others = [key for key in env_config if key not in parameters.names]
    has_default = first.default is not first.empty
    has_plain_default = has_default and not (
        first.default is None or isinstance(first.default, Mapping)
    )
    is_setting = has_plain_default or (has_default and bool(_ONE_SETTING.search(first.name)))
    if is_setting or first.name in named:
        if others and not parameters.takes_any_keyword:
            if not is_setting:
                _warn(
                    creator,
                    f"gets all of env_config as `{first.name}`, since it has no parameters {others}",
                    first.name,
                )
                return creator(env_config)
            _warn(
                creator,
                f"has no parameters {others}, so those entries of env_config are lost",
                first.name,
            )
        return creator(**parameters.accepted(env_config))
    if not named:
        return creator(env_config)
    spreads = has_default and not others
    how = f"gets {named} as keywords, and nothing" if spreads else "gets all of env_config"
    _warn(creator, f"{how} as `{first.name}`, which may not be what it means", first.name)
    return creator(**env_config) if spreads else creator(env_config)


def _warn(creator: Callable[..., Any], what: str, first: str) -> None:
    name = getattr(creator, "__name__", "Env")
    warnings.warn(
        f"{name} {what}. To be clear, pass `lambda config: {name}(**config)`, or rename `{first}` "
        "to `config` if it takes the whole.",
        ConfigWarning,
        stacklevel=3,
    )
