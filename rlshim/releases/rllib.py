"""The installed Ray's own classes and default settings. RLlib is imported on first use."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from rlshim.releases.classes import class_path
from rlshim.releases.installed import installed_profile
from rlshim.releases.settings import is_deprecation_mark


def rllib_class(role: str) -> Any:
    module, _, name = class_path(installed_profile(), role).partition(":")
    return getattr(importlib.import_module(module), name)


def algorithm_class(name: str) -> type[Any]:
    # Not through Tune's registry, which imports every algorithm and so needs their dependencies.
    return rllib_class("algorithms")[name]()[0]


def default_callbacks() -> type[Any]:
    return rllib_class("callbacks")


@functools.lru_cache(maxsize=None)
def defaults_of(name: str) -> dict[str, Any]:
    """The algorithm's settings by their native keys, without the deprecated ones."""
    config = algorithm_class(name).get_default_config()
    if isinstance(config, dict):
        defaults = {**config, **config["multiagent"]}
    else:
        defaults = {key: value for key, value in vars(config).items() if key != "algo_class"}
    return {key: value for key, value in defaults.items() if not is_deprecation_mark(value)}
