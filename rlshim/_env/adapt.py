"""Making an env from its class and config, and adapting an env of any library."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, Callable

from rlshim._batched.copies import CopyAdapter
from rlshim._batched.sampler import serve
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.batched_apis import FirstCopyApi
from rlshim._env.env_apis import MultiAgentApi
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._helpers import Parameters
from rlshim._stored import stored
from rlshim._types import AnyEnv, Settings
from rlshim.errors import ConfigError, EnvError

_RLLIBS_NAME = re.compile(r"(env_)?(config|context)|_+")
_WHOLE_CONFIG = re.compile(
    r"(\w*_|env)?(conf|config|configuration|cfg|context|ctx|param|parameter|opt|option|setting|"
    r"arg|kwarg|dict)s?",
    re.IGNORECASE,
)
_ONE_SETTING = re.compile(r"render|seed|size|(^|_)mode$|^(max|min|num|n)_")
_PLAIN_TYPE = re.compile(r"(typing\.)?(Optional\[|<class ')?(bool|float|int|str)\b")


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
    handle = find_runner()
    if not isinstance(env_api, FirstCopyApi):
        return SingleAgentAdapter(env_api, config, handle)
    if handle and config.keeps_totals:
        return serve(env_api, config, handle)
    return CopyAdapter(env_api, config, handle)


def create(creator: Callable[..., AnyEnv], env_config: Settings) -> AnyEnv:
    """The first parameter gets the whole config, as from RLlib, unless it is one of its entries."""
    parameters = Parameters(creator)
    if not parameters.positional:
        takes_one = parameters.takes_any_positional and not parameters.required
        return creator(env_config) if takes_one else creator(**env_config)
    if _takes_whole(parameters, env_config):
        return creator(env_config)
    unknown = [key for key in env_config if key not in parameters.accepted(env_config)]
    if unknown:
        name, first = getattr(creator, "__name__", "Env"), parameters.positional[0].name
        raise ConfigError(
            f"env_config has {unknown}, and {name} has no such parameters. Remove them, or, if "
            f"`{first}` takes the whole of env_config, pass `lambda config: {name}(config)`."
        )
    return creator(**env_config)


def _takes_whole(parameters: Parameters, env_config: Settings) -> bool:
    first = parameters.positional[0]
    if not set(parameters.required) <= {first.name}:
        return False
    if _RLLIBS_NAME.fullmatch(first.name) or re.search("EnvCon(text|fig)", str(first.annotation)):
        return True
    if first.name in env_config:
        return False
    if first.default is first.empty:
        return True
    if not (first.default is None or isinstance(first.default, Mapping)):
        return False
    if _PLAIN_TYPE.match(str(first.annotation)):
        return False
    if _WHOLE_CONFIG.fullmatch(first.name) and not re.match("(max|min|num|n)_", first.name):
        return True
    return not (_ONE_SETTING.search(first.name) or env_config.keys() & set(parameters.names))
