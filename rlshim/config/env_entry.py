"""What rlshim's configs give RLlib as its `env`: a class whose instances are views."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.util import find_spec
from typing import Any, Callable

from ray.tune import registry

from rlshim.envs.adapt import own_context, view_of
from rlshim.envs.creation import create
from rlshim.envs.stand_in import Description, StandIn, is_standing_in
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import ConfigError
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.settings import texts
from rlshim.spaces.library import gym
from rlshim.spaces.roles import ROLES
from rlshim.stacks.sampler_handle import find_sampler


class EnvEntry:
    """A class, unlike a registered name, travels in checkpoints and needs no registry."""

    source: tuple[Callable[..., Any], TrainingViewConfig]

    @classmethod
    def lower(cls) -> str:
        """RLlib's recording runner takes the env for a name, and calls its folder by this."""
        return cls.__name__.lower()

    def __new__(cls, env_config: Any = None) -> Any:
        # In format 1, a function `make` returns the same pair.
        creator, view_config = cls.make() if hasattr(cls, "make") else cls.source
        handle = find_sampler()
        if handle and handle.evaluates:
            view_config = view_config.evaluation or view_config
        if is_standing_in.get() and view_config.multi_agent is not None:
            return view_of(
                StandIn(view_config.spaces_alone()), view_config, view_config.multi_agent
            )
        is_main = not (handle and (handle.worker_index or handle.evaluates))
        if view_config.stand_in and is_main and not getattr(env_config, "worker_index", 0):
            return view_of(StandIn(view_config.stand_in), view_config, view_config.multi_agent)
        env = create(creator, own_context({} if env_config is None else env_config))
        view = view_of(env, view_config, view_config.multi_agent)
        if view_config.stand_in and isinstance(view, SingleAgentView):
            _check_stated_spaces(view, view_config.stand_in)
        return view


def _check_stated_spaces(view: SingleAgentView, stated: Description) -> None:
    for role in ROLES:
        if view.own_space(role) != stated[f"{role}_space"]:
            raise ConfigError(
                f"The config has the {role} space {stated[f'{role}_space']!r:.200}, but this "
                f"runner's env has {view.own_space(role)!r:.200}. Make them the same."
            )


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
    return functools.partial(make_gym_env, env, registered=_registration(env))


def _specs_of(library: Any) -> Any:
    return getattr(library.envs.registry, "env_specs", library.envs.registry)


def _registration(name: str) -> tuple[str, Any] | None:
    """The library that knows this id here, and its spec. Another process need not know it."""
    for library in filter(None, map(sys.modules.get, (gym.__name__, "gymnasium", "gym"))):
        if name in _specs_of(library):
            return library.__name__, _specs_of(library)[name]
    return None


def make_gym_env(name: str, env_config: Any, registered: tuple[str, Any] | None = None) -> Any:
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
