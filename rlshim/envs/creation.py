"""Calls an env's class or function with the env config, in the way that its signature asks for."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any, Callable

from rlshim.errors import ConfigWarning
from rlshim.helpers.signatures import Parameters

_WHOLE_CONFIG = re.compile(
    r"conf|cfg|context|ctx|param|option|setting|(^|_|kw)args$|dict|^_+$", re.IGNORECASE
)
_MAPPING_TYPE = re.compile(r"EnvContext|EnvConfig")
_ONE_SETTING = re.compile(r"render|seed|size|(^|_)mode$|^(max|min|num|n)_")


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
