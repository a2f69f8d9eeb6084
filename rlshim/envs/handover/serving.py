"""Puts the view between RLlib and an env."""

from __future__ import annotations

import copy
import functools
from types import FrameType
from typing import Any, Callable

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.handover.callers import BETWEEN, RLLIB, owner_of, rllib_reads
from rlshim.envs.handover.interception import OWN, Interceptor, interceptor_of, release
from rlshim.envs.source.dialects import MultiAgentDialect, SingleAgentDialect
from rlshim.envs.source.layers import WrittenForRlshim, layers_of
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.older_forms import InstalledProtocol
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import EnvError
from rlshim.releases.classes import ENV_ATTRIBUTES, ENV_METHODS, MULTI_AGENT_ENV_ATTRIBUTES
from rlshim.stacks.sampler_handle import SamplerHandle


class Handover:
    """One env, the gym wrappers around it, and the view that RLlib gets of the outermost.

    `is_late` says that `held` is already inside the reset() that RLlib called. The view then
    begins with the step after it.
    """

    def __init__(self, held: Any, handle: SamplerHandle, *, is_late: bool = False) -> None:
        env = layers_of(held)[-1]
        if handle.rules.refuses_wrappers and _hides_agents(held):
            raise EnvError(
                f"The {handle.stack.name} API stack takes the gym wrapper {type(held).__name__} "
                f"for a single-agent env, though {type(env).__name__} and the config have several "
                "agents. Register it with rlshim.register_env, or use rlshim's config."
            )
        earlier = handover_of(env)
        if earlier is not None:
            earlier.end()
        release(env)
        self.held, self.handle = held, handle
        self.is_calling, self.is_late = False, is_late
        dialect = _dialect_of(held, env if handle.rules.looks_through_wrappers else held)
        self.view: View
        attributes: tuple[str, ...] = ENV_ATTRIBUTES
        if isinstance(dialect, MultiAgentDialect):
            self.view = MultiAgentView(dialect, ViewConfig(), handle)
            attributes += MULTI_AGENT_ENV_ATTRIBUTES
        else:
            self.view = SingleAgentView(dialect, ViewConfig(), handle)
        if earlier is not None and earlier.view.pending_seed is not None:
            self.view.seed(earlier.view.pending_seed)
        self._outer = _Viewed(self, held, attributes)
        self._inner = None
        if env is not held:  # the new stack reads agents and spaces from `unwrapped`
            shown = attributes if isinstance(dialect, MultiAgentDialect) else ()
            self._inner = _Wrapped(self, env, shown)
            if is_late:
                self._inner.protocol.seed(self.view.seed_for_reset(None))

    def end(self) -> None:
        release(self._outer.target)
        if self._inner is not None:
            release(self._inner.target)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a part of the view."""
        before, self.is_calling = self.is_calling, True
        try:
            return self._outer.as_own_class(function, *args, **kwargs)
        finally:
            self.is_calling = before

    def read(self, name: str, caller: FrameType) -> Any:
        if self.is_calling or not rllib_reads(caller):
            return OWN
        self.handle.stack.wrap_env_factory(self.handle.sampler, self._serving_factory)
        value = self.run(getattr, self.view, name)
        return functools.partial(self.run, value) if name.startswith("get_") else value

    def _serving_factory(self, factory: Callable[[int], Any]) -> ServingFactory:
        if isinstance(factory, ServingFactory):
            return factory
        return ServingFactory(factory, self.handle)


class _Part(Interceptor):
    def __init__(self, handover: Handover, target: Any, attributes: tuple[str, ...]) -> None:
        self.handover = handover
        super().__init__(target, attributes, ENV_METHODS)

    def read(self, name: str, caller: FrameType) -> Any:
        return self.handover.read(name, caller)


class _Viewed(_Part):
    """The sampler's calls go to the view. The user's, as from a callback, go to the env."""

    def call(self, name: str, caller: FrameType, *args: Any, **kwargs: Any) -> Any:
        handover = self.handover
        if not handover.is_calling and owner_of(caller) in (RLLIB, BETWEEN):
            handover.is_late = False
            return handover.run(getattr(handover.view, name), *args, **kwargs)
        return self.call_own(name, *args, **kwargs)


class _Wrapped(_Part):
    """The env under the wrappers. They get its own values, in the form of this Ray's gym."""

    def __init__(self, handover: Handover, target: Any, attributes: tuple[str, ...]) -> None:
        self.protocol = InstalledProtocol(_dialect_of(target, target))
        super().__init__(handover, target, attributes)

    def call(self, name: str, caller: FrameType, *args: Any, **kwargs: Any) -> Any:
        handover = self.handover
        if not (handover.is_calling or handover.is_late):
            return self.call_own(name, *args, **kwargs)
        result = self.as_own_class(getattr(self.protocol, name), *args, **kwargs)
        return copy.deepcopy(result) if handover.is_late else result  # no view will copy it


class ServingFactory:
    """Makes a sampler's further envs, which RLlib touches in no way before it resets them."""

    def __init__(self, factory: Callable[[int], Any], handle: SamplerHandle) -> None:
        self._factory, self._handle = factory, handle

    def __call__(self, index: int) -> Any:
        held = self._factory(index)
        env = layers_of(held)[-1]
        if isinstance(env, WrittenForRlshim):
            handover = handover_of(env)
            if handover is None or handover.held is not held or self._is_anothers(handover):
                Handover(held, self._handle)
        return held

    def _is_anothers(self, handover: Handover) -> bool:
        return self._handle.sampler not in (None, handover.handle.sampler)


def handover_of(env: object) -> Handover | None:
    interceptor = interceptor_of(env)
    return interceptor.handover if isinstance(interceptor, _Part) else None


def _hides_agents(held: Any) -> bool:
    outermost, env = (isinstance(layers_of(held)[i], RLlibMultiAgentEnv) for i in (0, -1))
    return env and not outermost


def _dialect_of(env: Any, deciding: Any) -> MultiAgentDialect | SingleAgentDialect:
    is_multi = isinstance(env, RLlibMultiAgentEnv) or isinstance(deciding, RLlibMultiAgentEnv)
    return MultiAgentDialect(env) if is_multi else SingleAgentDialect(env)
