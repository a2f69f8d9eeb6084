"""A Policy of another algorithm reads settings that the config which holds it lacks."""

from __future__ import annotations

from rlshim._releases.rllib_names import defaults_of
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import PolicyRequest
from rlshim._stacks.mixing import algorithm_of
from rlshim._types import RLlibConfig, Settings

# They travel under one key, since RLlib hands some of them to methods of the host's config.
_KEY = "rlshim_guest"


def guests_keys(request: PolicyRequest, host: str) -> Settings:
    algorithm = request.policy_class and algorithm_of(request.policy_class)
    if not algorithm or algorithm == host:
        return {}
    defaults, hosts = defaults_of(algorithm), defaults_of(host)
    own = {key: x for key, x in defaults.items() if key not in hosts and not key.startswith("_")}
    for name, value in request.foreign.items():
        key = native_key(PROFILE, name)
        own[key] = {**own[key], **value} if isinstance(own.get(key), dict) else value
    return {_KEY: own}


def with_guests_keys(config: RLlibConfig) -> RLlibConfig:
    return {**dict(config.items()), **config[_KEY]} if config.get(_KEY) else config
