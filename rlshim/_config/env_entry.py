"""What rlshim's configs give RLlib as its `env`: a class whose instances are adapters."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.util import find_spec
from typing import Any, Callable

from ray.tune import registry

from rlshim._codecs.backports import gym
from rlshim._codecs.specs import ROLES
from rlshim._env.adapt import adapter_of, create, own_context
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.declarations import SpacesOnlyEnv, makes_no_env
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._helpers import imported
from rlshim._offline.sampler import DatasetSampler
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._settings.saved import class_in_text, was_code
from rlshim._stacks.state import runner_state
from rlshim._stored import stored
from rlshim._types import AnyEnv, Settings
from rlshim.errors import ConfigError


@stored
class EnvEntry:
    """A class, unlike a registered name, travels in checkpoints and needs no registry."""

    source: tuple[Callable[..., Any], TrainingAdapterConfig]

    @classmethod
    def lower(cls) -> str:
        """RLlib's own recording runner takes the env for a name, and calls its folder by this."""
        return cls.__name__.lower()

    def __new__(cls, env_config: Any = None) -> Any:
        # In format 1, a function `make` returns the same pair.
        creator, adapter_config = cls.make() if hasattr(cls, "make") else cls.source
        handle = find_runner()
        spare = runner_state(handle and handle.runner).spare_envs
        if spare:
            return spare.pop()
        if handle and handle.evaluates:
            adapter_config = adapter_config.evaluation or adapter_config
        is_main = not (handle and (handle.worker_index or handle.evaluates))
        spaces = None
        if makes_no_env.get() and adapter_config.multi_agent is not None:
            spaces = adapter_config.first_policys_env()
        elif is_main and not getattr(env_config, "worker_index", 0):
            spaces = adapter_config.spaces_only
        if handle and adapter_config.dataset and not handle.evaluates:
            unplayed = SpacesOnlyEnv(adapter_config.first_policys_env())
            adapter = adapter_of(unplayed, adapter_config, adapter_config.multi_agent)
            sampler = DatasetSampler(adapter_config, handle, adapter._extras)
            handle.stack.sampling.serve(handle.runner, sampler)
            return adapter
        if spaces:
            return adapter_of(SpacesOnlyEnv(spaces), adapter_config, adapter_config.multi_agent)
        env = create(creator, own_context({} if env_config is None else env_config))
        adapter = adapter_of(env, adapter_config, adapter_config.multi_agent)
        if adapter_config.spaces_only and isinstance(adapter, SingleAgentAdapter):
            _check_stated_spaces(adapter, adapter_config.spaces_only)
        return adapter


def _check_stated_spaces(adapter: SingleAgentAdapter, stated: Settings) -> None:
    for role in ROLES:
        if adapter.own_space(role) != stated[f"{role}_space"]:
            raise ConfigError(
                f"The config has the {role} space {stated[f'{role}_space']!r:.200}, but this "
                f"runner's env has {adapter.own_space(role)!r:.200}. Make them the same."
            )


def entry_class(env: AnyEnv, adapter_config: TrainingAdapterConfig) -> type:
    creator = creator_for(env)
    is_named = isinstance(env, str) and not was_code(env)
    name = env if is_named else getattr(creator, "__name__", type(env).__name__)
    return type(name, (EnvEntry,), {"source": (creator, adapter_config)})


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
