"""What rlshim's configs give RLlib as its `env`: a class whose instances are views."""

from __future__ import annotations

import functools
import importlib
from importlib.util import find_spec
from typing import Any, Callable

from ray.rllib.env.env_context import EnvContext
from ray.tune import registry

from rlshim.envs.adapt import create, view_of
from rlshim.envs.view.base import View
from rlshim.errors import ConfigError
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.settings import texts
from rlshim.spaces.library import gym
from rlshim.stacks.sampler_handle import find_sampler


class EnvEntry:
    """A class, unlike a registered name, travels in checkpoints and needs no registry."""

    source: tuple[Callable[..., Any], TrainingViewConfig]

    def __new__(cls, env_config: Any = None) -> Any:
        # In format 1, a function `make` returns the same pair.
        creator, view_config = cls.make() if hasattr(cls, "make") else cls.source
        handle = find_sampler()
        if handle and handle.evaluates:
            view_config = view_config.evaluation or view_config
        env = create(creator, {} if env_config is None else env_config)
        return view_of(env.env if isinstance(env, View) else env, view_config)


def entry_class(env: Any, view_config: TrainingViewConfig) -> type:
    creator = creator_for(env)
    is_named = isinstance(env, str) and not texts.was_code(env)
    name = env if is_named else getattr(creator, "__name__", type(env).__name__)
    return type(name, (EnvEntry,), {"source": (creator, view_config)})


def creator_for(env: Any) -> Callable[[Any], Any]:
    if env is None:
        raise ConfigError("The config has no env. Call .environment(YourEnvClass).")
    if texts.was_code(env):
        path = texts.class_path(env) or "__main__"
        if path.startswith("__main__") or "<" in path or not find_spec(path.partition(".")[0]):
            raise ConfigError(
                f"The saved config's env is the text {env!r}, where there was code. Call "
                ".environment(YourEnvClass)."
            )
        env = path
    if not isinstance(env, str):
        if hasattr(env, "step") and not isinstance(env, type):
            raise ConfigError(
                f"The config's env is the instance {env!r}, but each sampler needs its own. "
                "Pass its class, or a function that makes one."
            )
        return env
    if registry._global_registry.contains(registry.ENV_CREATOR, env):
        return registry._global_registry.get(registry.ENV_CREATOR, env)
    module, dot, name = env.rpartition(".")
    if dot and name.isidentifier():
        return getattr(importlib.import_module(module), name)
    return functools.partial(make_gym_env, env)


def make_gym_env(name: str, env_config: Any) -> Any:
    try:
        return gym.make(name, **env_config)
    except gym.error.Error as error:
        raise ConfigError(
            f"{name!r} is neither a name given to register_env nor an env that {gym.__name__} can "
            f"make ({error}). Register it first, or pass the env's class."
        ) from error


def make_sample_env(env: Any, env_config: Any, workers: int) -> Any:
    """One env in this process, to learn its agents and spaces from."""
    return create(
        creator_for(env), EnvContext(env_config or {}, worker_index=0, num_workers=workers)
    )
