"""Holds what rlshim's configs give RLlib as its `env`: a class whose instances are adapters."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim._codecs.specs import ROLES
from rlshim._datasets.sampler import DatasetSampler
from rlshim._env.adapt import adapter_of, own_context
from rlshim._env.adapter import Adapter
from rlshim._env.autowrap.callers import find_runner
from rlshim._env.creators import create, creator_for
from rlshim._env.declarations import SpacesOnlyEnv, makes_no_env
from rlshim._env.scope import UNDER_CONFIG
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._hooks import Order, hook
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._settings.saved import was_code
from rlshim._stacks.handle import RunnerHandle, handle_for_new_env, making_envs
from rlshim._storing import stored
from rlshim._types import AnyEnv, Settings
from rlshim.errors import ConfigError


@stored
class EnvEntry:
    """A class, unlike a registered name, travels in checkpoints and needs no registry."""

    source: tuple[Callable[..., Any], TrainingAdapterConfig]
    # The name of the stack, if the envs run in processes of their own, where there is no runner.
    stack_elsewhere: str | None = None

    @classmethod
    def lower(cls) -> str:
        """RLlib's own recording runner takes the env for a name, and calls its folder by this."""
        return cls.__name__.lower()

    def __new__(cls, env_config: Any = None) -> Any:
        if hasattr(cls, "make"):  # of checkpoint format 1
            (creator, adapter_config), handle = cls.make(), _handle_in_format_1()
        else:
            (creator, adapter_config), handle = cls.source, handle_for_new_env()
        if handle is None and cls.stack_elsewhere:
            handle = RunnerHandle(cls.stack_elsewhere)
        spare = handle and next(handle.state.spare_envs, None)
        if spare is not None:
            return spare
        # The env's own code may build another algorithm, whose runners expect envs too.
        with UNDER_CONFIG, making_envs(None):
            return _adapter(
                creator, adapter_config, {} if env_config is None else env_config, handle
            )


def _handle_in_format_1() -> RunnerHandle | None:
    """Its callbacks are stored code, which announces no runner and passes on no sample."""
    handle = find_runner()
    if handle:
        for callbacks in filter(None, handle.stack.runner.callbacks_in(handle.runner)):
            hook(callbacks, "on_sample_end", _record_sample, Order.RESULTS)
    return handle


def _record_sample(callbacks: Any, proceed: Callable[..., None], /, **keywords: object) -> None:
    callbacks.rlshim_recorder.on_sample_end(**keywords)
    proceed(**keywords)


def _adapter(
    creator: Callable[..., Any],
    config: TrainingAdapterConfig,
    env_config: Any,
    handle: RunnerHandle | None,
) -> Adapter:
    evaluates = bool(handle and handle.evaluates)
    if handle and config.dataset and not evaluates:
        adapter = _stand_in(config.first_policys_env(), config, handle)
        handle.when_known(functools.partial(_serve_dataset, adapter, config, handle))
        return adapter
    if makes_no_env.get() and config.multi_agent is not None:
        return adapter_of(
            SpacesOnlyEnv(config.first_policys_env()), config, config.multi_agent, handle
        )
    worker_index = getattr(env_config, "worker_index", 0)
    is_main = not evaluates and not worker_index
    if is_main and config.spaces_only:
        return _stand_in(config.spaces_only, config, handle)
    env = create(creator, own_context(env_config, handle))
    adapter = adapter_of(env, config, config.multi_agent, handle)
    if config.spaces_only and isinstance(adapter, SingleAgentAdapter):
        _check_stated_spaces(adapter, config.spaces_only)
    return adapter


def _stand_in(
    spaces: Settings, config: TrainingAdapterConfig, handle: RunnerHandle | None
) -> Adapter:
    """Return an adapter with spaces alone. A runner that turns out to evaluate gets real envs."""
    adapter = adapter_of(SpacesOnlyEnv(spaces), config, config.multi_agent, handle)
    if handle:
        handle.when_known(functools.partial(_replace_stand_in, adapter, handle))
    return adapter


def _replace_stand_in(adapter: Adapter, handle: RunnerHandle) -> None:
    runners = handle.stack.runner
    if handle.evaluates and any(env is adapter for env in runners.envs_of(handle.runner)):
        runners.remake_envs(handle.runner)


def _serve_dataset(adapter: Adapter, config: TrainingAdapterConfig, handle: RunnerHandle) -> None:
    if not handle.evaluates:
        handle.stack.sampling.serve(handle.runner, DatasetSampler(config, handle, adapter._extras))


def _check_stated_spaces(adapter: SingleAgentAdapter, stated: Settings) -> None:
    for role in ROLES:
        if adapter.own_space(role) != stated[f"{role}_space"]:
            raise ConfigError(
                f"The config has the {role} space {stated[f'{role}_space']!r:.200}, but this "
                f"runner's env has {adapter.own_space(role)!r:.200}. Make them the same."
            )


def entry_class(
    env: AnyEnv, adapter_config: TrainingAdapterConfig, stack_elsewhere: str | None
) -> type:
    creator = creator_for(env)
    is_named = isinstance(env, str) and not was_code(env)
    name = env if is_named else getattr(creator, "__name__", type(env).__name__)
    body = {"source": (creator, adapter_config), "stack_elsewhere": stack_elsewhere}
    return type(name, (EnvEntry,), body)
