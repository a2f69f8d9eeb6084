"""Puts the adapter between RLlib and an env."""

from __future__ import annotations

import copy
import functools
from types import CodeType, FrameType
from typing import Any, Callable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.autowrap.callers import BETWEEN, RLLIB, owner_of, rllib_reads
from rlshim._env.autowrap.interception import OWN, Interceptor, interceptor_of, release
from rlshim._env.declarations import WrittenForRlshim, layers_of
from rlshim._env.env_apis import InstalledProtocol, MultiAgentApi, SingleAgentApi
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._releases.rllib_names import ENV_ATTRIBUTES, ENV_METHODS, MULTI_AGENT_ENV_ATTRIBUTES
from rlshim._stacks.handle import RunnerHandle
from rlshim._types import AnyEnv
from rlshim.errors import EnvError


class Wrapping:
    """One env, the gym wrappers around it, and the adapter that RLlib gets of the outermost.

    `is_late` says that `held` is already inside the reset() that RLlib called. The adapter then
    begins with the step after it.
    """

    def __init__(self, held: AnyEnv, handle: RunnerHandle, *, is_late: bool = False) -> None:
        env = layers_of(held)[-1]
        if handle.rules.refuses_wrappers and _hides_agents(held):
            raise EnvError(
                f"The {handle.stack.name} API stack takes the gym wrapper {type(held).__name__} "
                f"for a single-agent env, though {type(env).__name__} and the config have several "
                "agents. Register it with rlshim.register_env, or use rlshim's config."
            )
        earlier = wrapping_of(env)
        if earlier is not None:
            earlier.end()
        release(env)
        self.held, self.handle = held, handle
        self.is_calling, self.is_late = False, is_late
        self.calls = 0  # of the env runner
        self.reads: dict[CodeType, set[int]] = {}  # by reader of `unwrapped`, after which calls
        env_api = _env_api_of(held, env if handle.rules.looks_through_wrappers else held)
        self.adapter: Adapter
        attributes: tuple[str, ...] = ENV_ATTRIBUTES
        if isinstance(env_api, MultiAgentApi):
            self.adapter = MultiAgentAdapter(env_api, AdapterConfig(), handle)
            attributes += MULTI_AGENT_ENV_ATTRIBUTES
        else:
            self.adapter = SingleAgentAdapter(env_api, AdapterConfig(), handle)
        if earlier is not None and earlier.adapter.pending_seed is not None:
            self.adapter.seed(earlier.adapter.pending_seed)
        self._outer = _Adapted(self, held, attributes)
        self._inner = None
        if env is not held:  # the new stack reads agents and spaces from `unwrapped`
            shown = attributes if isinstance(env_api, MultiAgentApi) else ()
            self._inner = _UnderWrappers(self, env, shown)
            if is_late:
                self._inner.protocol.seed(self.adapter.seed_for_reset(None))

    def end(self) -> None:
        release(self._outer.target)
        if self._inner is not None:
            release(self._inner.target)

    def run(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Run a part of the adapter."""
        before, self.is_calling = self.is_calling, True
        try:
            return self._outer.as_own_class(function, *args, **kwargs)
        finally:
            self.is_calling = before

    def read(self, name: str, caller: FrameType) -> Any:
        if self.is_calling or not rllib_reads(caller):
            return OWN
        self.handle.stack.runner.wrap_env_factory(self.handle.runner, self._wrapping_factory)
        value = self.run(getattr, self.adapter, name)
        return functools.partial(self.run, value) if name.startswith("get_") else value

    def _wrapping_factory(self, factory: Callable[[int], Any]) -> WrappingFactory:
        if isinstance(factory, WrappingFactory):
            return factory
        return WrappingFactory(factory, self.handle)


class _Part(Interceptor):
    def __init__(self, wrapping: Wrapping, target: Any, attributes: tuple[str, ...]) -> None:
        self.wrapping = wrapping
        super().__init__(target, attributes, ENV_METHODS)

    def read(self, name: str, caller: FrameType) -> Any:
        return self.wrapping.read(name, caller)


class _Adapted(_Part):
    """The env runner's calls go to the adapter. The user's, as from a callback, go to the env."""

    def call(self, name: str, caller: FrameType, *args: Any, **kwargs: object) -> Any:
        wrapping = self.wrapping
        if not wrapping.is_calling and owner_of(caller) in (RLLIB, BETWEEN):
            if wrapping.is_late:  # no adapter has copied what the wrappers gave at reset
                wrapping.handle.stack.runner.own_first_observations(wrapping.handle.runner)
            wrapping.is_late = False
            wrapping.calls += 1
            return wrapping.run(getattr(wrapping.adapter, name), *args, **kwargs)
        return self.call_own(name, *args, **kwargs)


class _UnderWrappers(_Part):
    """The env under the wrappers. They get its own values, in the form of this Ray's gym."""

    def __init__(self, wrapping: Wrapping, target: Any, attributes: tuple[str, ...]) -> None:
        self.protocol = InstalledProtocol(_env_api_of(target, target))
        super().__init__(wrapping, target, attributes)

    def call(self, name: str, caller: FrameType, *args: Any, **kwargs: object) -> Any:
        wrapping = self.wrapping
        if not (wrapping.is_calling or wrapping.is_late):
            return self.call_own(name, *args, **kwargs)
        result = self.as_own_class(getattr(self.protocol, name), *args, **kwargs)
        return copy.deepcopy(result) if wrapping.is_late else result  # no adapter will copy it


class WrappingFactory:
    """Makes an env runner's further envs, which RLlib touches in no way before it resets them."""

    def __init__(self, factory: Callable[[int], Any], handle: RunnerHandle) -> None:
        self._factory, self._handle = factory, handle

    def __call__(self, index: int) -> AnyEnv:
        held = self._factory(index)
        env = layers_of(held)[-1]
        if isinstance(env, WrittenForRlshim):
            wrapping = wrapping_of(env)
            if wrapping is None or wrapping.held is not held or self._is_anothers(wrapping):
                Wrapping(held, self._handle)
        return held

    def _is_anothers(self, wrapping: Wrapping) -> bool:
        return self._handle.runner not in (None, wrapping.handle.runner)


def wrapping_of(env: object) -> Wrapping | None:
    interceptor = interceptor_of(env)
    return interceptor.wrapping if isinstance(interceptor, _Part) else None


def _hides_agents(held: AnyEnv) -> bool:
    outermost, env = (isinstance(layers_of(held)[i], RLlibMultiAgentEnv) for i in (0, -1))
    return env and not outermost


def _env_api_of(env: AnyEnv, deciding: AnyEnv) -> MultiAgentApi | SingleAgentApi:
    is_multi = isinstance(env, RLlibMultiAgentEnv) or isinstance(deciding, RLlibMultiAgentEnv)
    return MultiAgentApi(env) if is_multi else SingleAgentApi(env)
