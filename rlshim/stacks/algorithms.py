"""The installed Ray's own algorithm classes and configs."""

from __future__ import annotations

import copy
import functools
import importlib
from typing import Any

from rlshim.releases.installed import installed_profile

_PROFILE = installed_profile()
_PACKAGE = "ray.rllib.algorithms" if _PROFILE.algorithms_package else "ray.rllib.agents"
_MULTI_AGENT_KEYS = (
    *("policies", "policy_mapping_fn", "policies_to_train", "policy_map_capacity"),
    *("policy_map_cache", "observation_fn", "replay_mode", "count_steps_by"),
)


def algorithm_class(name: str) -> Any:
    # Not through Tune's registry, which imports every algorithm and so needs their dependencies.
    return importlib.import_module(f"{_PACKAGE}.registry").ALGORITHMS[name]()[0]


def default_callbacks() -> Any:
    return importlib.import_module(f"{_PACKAGE}.callbacks").DefaultCallbacks


@functools.lru_cache(maxsize=None)
def defaults_of(name: str) -> dict[str, Any]:
    """The algorithm's settings by their native keys, without the deprecated ones."""
    config = algorithm_class(name).get_default_config()
    if isinstance(config, dict):
        defaults = {**config, **config["multiagent"]}
    else:
        defaults = {key: value for key, value in vars(config).items() if key != "algo_class"}
    return {key: value for key, value in defaults.items() if not is_deprecated(value)}


def is_deprecated(value: Any) -> bool:
    return type(value) is int and value == -1


def native_config(name: str, stack: str, multi_agent: bool, keys: dict[str, Any]) -> Any:
    """The release's own config, on that stack, with these native keys set."""
    config = algorithm_class(name).get_default_config()
    if isinstance(config, dict):
        config = copy.deepcopy(config)
        for key, value in keys.items():
            (config["multiagent"] if key in _MULTI_AGENT_KEYS else config)[key] = value
        return config
    _switch_stack(config, stack == "new", multi_agent)
    for key, value in keys.items():
        setattr(config, key, value)
    return config


def _switch_stack(config: Any, new: bool, multi_agent: bool) -> None:
    if _PROFILE.api_stack_method:
        config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
    elif _PROFILE.hybrid_by_default:
        config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)
    elif new:
        kind = "multi" if multi_agent else "single"
        runners = importlib.import_module(f"ray.rllib.env.{kind}_agent_env_runner")
        config.experimental(_enable_new_api_stack=True)
        config.env_runner_cls = getattr(runners, f"{kind.title()}AgentEnvRunner")
