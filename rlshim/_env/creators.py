"""Finds the function that makes an env, and calls it with the env's config."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Callable

from ray.tune import registry

from rlshim._codecs.backports import gym
from rlshim._helpers import Parameters, imported
from rlshim._settings.saved import class_in_text, was_code
from rlshim._storing import stored
from rlshim._types import AnyEnv, Settings
from rlshim.errors import ConfigError

_RLLIBS_NAME = re.compile(r"(env_)?(config|context)|_+")
_WHOLE_CONFIG = re.compile(
    r"(\w*_|env)?(conf|config|configuration|cfg|context|ctx|param|parameter|opt|option|setting|"
    r"arg|kwarg|dict)s?",
    re.IGNORECASE,
)
_ONE_SETTING = re.compile(r"render|seed|size|(^|_)mode$|^(max|min|num|n)_")
_PLAIN_TYPE = re.compile(r"(typing\.)?(Optional\[|<class ')?(bool|float|int|str)\b")


def creator_for(env: AnyEnv) -> Callable[[Any], Any]:
    if env is None:
        raise ConfigError("The config has no env. Call .environment(YourEnvClass).")
    if was_code(env):
        path = class_in_text(env) or "__main__"
        if path.startswith("__main__") or "<" in path or not find_spec(path.partition(".")[0]):
            raise ConfigError(
                f"The saved config's env is the text {env!r}, where there was code. Call "
                ".environment(YourEnvClass)."
            )
        env = path
    if not isinstance(env, str):
        if hasattr(env, "step") and not isinstance(env, type):
            raise ConfigError(
                f"The config's env is the instance {env!r}, but each env runner needs its own. "
                "Pass its class, or a function that makes one."
            )
        return env
    if registry._global_registry.contains(registry.ENV_CREATOR, env):
        return registry._global_registry.get(registry.ENV_CREATOR, env)
    if "." in env and env.rpartition(".")[2].isidentifier():
        return imported(env)
    return functools.partial(make_gym_env, env, registered=_registration(env))


def _specs_of(library: Any) -> Any:
    return getattr(library.envs.registry, "env_specs", library.envs.registry)


def _registration(name: str) -> tuple[str, Any] | None:
    """The library that knows this id here, and its spec. Another process need not know it."""
    for library in filter(None, map(sys.modules.get, (gym.__name__, "gymnasium", "gym"))):
        if name in _specs_of(library):
            return library.__name__, _specs_of(library)[name]
    return None


@stored
def make_gym_env(name: str, env_config: Any, registered: tuple[str, Any] | None = None) -> AnyEnv:
    library = importlib.import_module(registered[0]) if registered else gym
    if registered and name not in _specs_of(library):
        _specs_of(library)[name] = registered[1]
    try:
        return library.make(name, **env_config)
    except library.error.Error as error:
        raise ConfigError(
            f"{name!r} is neither a name given to register_env nor an env that {library.__name__} "
            f"can make ({error}). Register it first, or pass the env's class."
        ) from error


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
