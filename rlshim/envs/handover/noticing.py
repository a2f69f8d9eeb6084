"""Finds the moment at which RLlib takes an env, and what it holds: the env or a wrapper of it.

The decision is by identity. An env is handed over when a frame of RLlib's, under a sampler, holds
it. How the code between the two is written, and on which thread it runs, plays no part.
"""

from __future__ import annotations

import sys
import threading
import warnings
import weakref
from types import FrameType
from typing import Any, Iterator

from rlshim.envs.handover import callers, interception
from rlshim.envs.handover.callers import BETWEEN, RLLIB, RLSHIM, USER, owner_of
from rlshim.envs.handover.interception import OWN, Interceptor, interceptor_of, release
from rlshim.envs.handover.serving import Handover, handover_of
from rlshim.envs.source.layers import WrittenForRlshim, layers_of
from rlshim.envs.view.base import View
from rlshim.errors import DataLossWarning
from rlshim.releases.classes import ENV_ATTRIBUTES, ENV_METHODS, MULTI_AGENT_ENV_ATTRIBUTES
from rlshim.spaces.library import gym
from rlshim.stacks.sampler_handle import SamplerHandle, find_sampler, frames_from

_warned_samplers: weakref.WeakSet[Any] = weakref.WeakSet()


def prepare(env: Any) -> None:
    """For each new instance, before its constructor runs."""
    cls = type(env)
    if not isinstance(vars(cls).get("reset"), ResetHook):
        cls.reset = ResetHook(vars(cls).get("reset"))
    for start in _call_stacks(sys._getframe(1)):
        handle = None if _is_inside_view(start) else find_sampler(start)
        if handle is not None:
            _Watch(env)
            if getattr(handle.sampler, "env", None) is None:
                _SamplerWatch(handle)
            return


def notice(env: Any, caller: FrameType, *, is_call: bool = False) -> bool:
    """Hand the env over if RLlib holds it. Returns whether that happened just now.

    `is_call` says that its reset() or step() is about to run.
    """
    for start in _call_stacks(caller):
        frames = _frames_up_to_rllib(start)
        if frames and owner_of(frames[-1]) == RLSHIM:  # a view is at work, so all is served
            _stop_watching(env)
            return False
        handle = find_sampler(frames[-1]) if frames else None
        if handle is not None:
            is_direct = start is caller and all(owner_of(frame) != USER for frame in frames)
            held = _outermost(env, _held_in(frames), env if is_direct else None)
            if held is not None:
                return _serve(env, held, handle, is_late=is_call and held is not env)
            if is_call:
                _warn_if_unserved(env, handle)
            return False
    return False


def notice_in_subprocess(env: Any, maker: FrameType, handle: SamplerHandle) -> None:
    """For a process that an async vector env spawned: gym makes the env with no sampler above."""
    _serve(env, _outermost(env, iter(maker.f_locals.values()), env), handle, is_late=False)


class ResetHook:
    """Stands in the env's class in place of its reset(), and gives that same method.

    An env that was made in advance, as for a pool, may show no earlier sign that RLlib has it.
    """

    def __init__(self, own: Any) -> None:
        self._own = own  # None if the class inherits it

    def __get__(self, env: Any, owner: type) -> Any:
        is_open = env is not None and interceptor_of(env) is None
        if is_open and notice(env, sys._getframe(1), is_call=True):
            return env.reset
        own = self._own
        if own is None:
            holder = next(cls for cls in owner.__mro__ if vars(cls).get("reset") is self)
            return super(holder, owner if env is None else env).reset  # type: ignore[arg-type]
        return own.__get__(env, owner) if hasattr(own, "__get__") else own


class _Watch(Interceptor):
    """On an env that is made under a sampler, which reads its spaces before anything else."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, (*ENV_ATTRIBUTES, *MULTI_AGENT_ENV_ATTRIBUTES, *ENV_METHODS))

    def read(self, name: str, caller: FrameType) -> Any:
        is_call = name in ENV_METHODS
        is_sign = is_call or owner_of(caller) == RLSHIM or callers.rllib_reads(caller)
        if not (is_sign and notice(self.target, caller, is_call=is_call)):
            return OWN
        handover: Any = handover_of(self.target)
        return getattr(self.target, name) if is_call else handover.read(name, caller)


class _SamplerWatch(Interceptor):
    """On a sampler, until it has its first env. A wrapper with its own spaces shows no other sign."""

    def __init__(self, handle: SamplerHandle) -> None:
        self._handle = handle
        super().__init__(handle.sampler, ["env"])

    def read(self, name: str, caller: FrameType) -> Any:
        held = vars(self.target).get("env")
        if held is not None:
            release(self.target)
            env = layers_of(held)[-1]
            if isinstance(env, WrittenForRlshim):
                _serve(env, held, self._handle, is_late=False)
        return OWN


def _stop_watching(env: object) -> None:
    if isinstance(interceptor_of(env), _Watch):
        release(env)


def _call_stacks(frame: FrameType) -> Iterator[FrameType]:
    """This thread's; on a helper thread also the others, since one of them waits for it."""
    yield frame
    if threading.current_thread() is not threading.main_thread():
        mine = threading.get_ident()
        yield from (top for thread, top in sys._current_frames().items() if thread != mine)


def _is_inside_view(start: FrameType) -> bool:
    modules = (frame.f_globals.get("__name__") or "" for frame in frames_from(start))
    return any(module.startswith("rlshim.envs.view") for module in modules)


def _frames_up_to_rllib(start: FrameType) -> list[FrameType]:
    """Up to and with the first that is RLlib's or rlshim's. Empty if there is none."""
    frames = []
    for frame in frames_from(start):
        if frame.f_globals is vars(interception):  # it only passes the access on
            continue
        frames.append(frame)
        if owner_of(frame) in (RLLIB, RLSHIM):
            return frames
    return []


def _held_in(frames: list[FrameType]) -> Iterator[object]:
    """What RLlib's frame holds, itself or in its object, and the frames of gym's that it called."""
    for frame in reversed(frames):
        if owner_of(frame) == USER:
            break
        yield from list(frame.f_locals.values())
    for value in list(getattr(frames[-1].f_locals.get("self"), "__dict__", {}).values()):
        yield from value if type(value) is list else (value,)


def _outermost(env: Any, candidates: Iterator[object], default: Any) -> Any:
    stacks = [layers_of(each) for each in candidates if issubclass(type(each), gym.Env)]
    return max((layers for layers in stacks if layers[-1] is env), key=len, default=[default])[0]


def _serve(env: Any, held: Any, handle: SamplerHandle, *, is_late: bool) -> bool:
    earlier = handover_of(env)
    if earlier is not None and _still_stands(earlier, held, handle):
        return False
    Handover(held, handle, is_late=is_late)
    return True


def _still_stands(handover: Handover, held: Any, handle: SamplerHandle) -> bool:
    """Not if the env has gone to a sampler that is being built, or into another of the user's wrappers."""
    if handle.sampler is not handover.handle.sampler and not handle.stack.held_envs(handle.sampler):
        return False
    known = {id(layer) for layer in layers_of(handover.held)}
    added = [type(layer).__module__ for layer in layers_of(held) if id(layer) not in known]
    return all(callers.owner_of_module(module) in (RLLIB, BETWEEN) for module in added)


def _warn_if_unserved(env: Any, handle: SamplerHandle) -> None:
    """The env runs in a sampler, and no view and no wrapper leads to it."""
    sampler = handle.sampler
    for held in handle.stack.held_envs(sampler):
        _stop_watching(env)
        core = layers_of(held)[-1]
        if not (isinstance(core, View) or handover_of(core) or sampler in _warned_samplers):
            _warned_samplers.add(sampler)
            warnings.warn(
                f"RLlib samples {type(core).__name__}, which uses the rlshim env "
                f"{type(env).__name__} but is neither an rlshim env nor a gym wrapper. The import "
                "alone cannot protect its rewards and observations. Register it with "
                "rlshim.register_env, or derive it from rlshim's class.",
                DataLossWarning,
                stacklevel=4,
            )
