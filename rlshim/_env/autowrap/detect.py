"""Finds the moment at which RLlib takes an env, and what it holds: the env or a wrapper of it.

The decision is by identity. An env is handed over when a frame of RLlib's, under an env runner, holds
it. How the code between the two is written, and on which thread it runs, plays no part.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Iterator

from rlshim._codecs.backports import gym
from rlshim._env.adapter import Adapter
from rlshim._env.autowrap import callers, interception
from rlshim._env.autowrap.callers import (
    BETWEEN,
    RLLIB,
    RLSHIM,
    USER,
    find_runner,
    frames_from,
    owner_of,
)
from rlshim._env.autowrap.interception import OWN, Interceptor, interceptor_of, release
from rlshim._env.autowrap.threads import call_stacks
from rlshim._env.autowrap.wrap import Wrapping, wrapping_of
from rlshim._env.declarations import WrittenForRlshim, layers_of
from rlshim._env.scope import UNDER_CONFIG
from rlshim._releases.rllib_names import (
    ENV_ATTRIBUTES,
    ENV_METHODS,
    GYM_ID_PREFIX,
    MULTI_AGENT_ENV_ATTRIBUTES,
)
from rlshim._stacks.handle import RunnerHandle, caller_of_gym_make, caller_of_to_base_env
from rlshim._storing import stored
from rlshim._types import AnyEnv
from rlshim.errors import EnvError

_READS_OF_A_ROUTINE = 5  # in as many different steps


class Detectable(WrittenForRlshim):
    """The members by which RLlib shows that it has taken an env."""

    _spec: Any = None

    def __new__(cls, *args: Any, **kwargs: object) -> Any:
        env = super().__new__(cls)
        _prepare(env)
        return env

    @property
    def unwrapped(self) -> AnyEnv:
        if not (UNDER_CONFIG.is_open or _is_routine(self, sys._getframe(1))):
            detect(self, sys._getframe(1))
        return super().unwrapped  # type: ignore[misc]

    @property
    def spec(self) -> Any:
        if not UNDER_CONFIG.is_open:
            detect(self, sys._getframe(1))
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec
        is_rllibs = str(getattr(spec, "id", "")).startswith(GYM_ID_PREFIX)
        if UNDER_CONFIG.is_open and not is_rllibs:
            return
        maker = sys._getframe(1)
        if is_rllibs and find_runner(maker) is None:
            _detect_in_subprocess(self, maker, caller_of_gym_make())
        else:
            detect(self, maker)


class DetectableWithAgents:
    def to_base_env(self, *args: object, **kwargs: object) -> AnyEnv:
        detect(self, sys._getframe(1))
        if wrapping_of(self) is None:  # called by hand
            Wrapping(self, caller_of_to_base_env())
        return super().to_base_env(*args, **kwargs)  # type: ignore[misc]


def _prepare(env: AnyEnv) -> None:
    """For each new instance, before its constructor runs."""
    cls = type(env)
    if not isinstance(vars(cls).get("reset"), ResetHook):
        cls.reset = ResetHook(vars(cls).get("reset"))
    if UNDER_CONFIG.is_open:
        return
    with call_stacks(sys._getframe(1)) as starts:
        for start in starts:
            handle = None if _is_inside_adapter(start) else find_runner(start)
            if handle is not None:
                _Watch(env)
                if getattr(handle.runner, "env", None) is None:
                    _RunnerWatch(handle)
                return


def detect(env: AnyEnv, caller: FrameType, *, is_call: bool = False) -> bool:
    """Hand the env over if RLlib holds it. Returns whether that happened just now.

    `is_call` says that its reset() or step() is about to run.
    """
    with call_stacks(caller) as starts:
        for start in starts:
            frames = _frames_up_to_rllib(start)
            if frames and owner_of(frames[-1]) == RLSHIM:  # an adapter at work has served all
                _stop_watching(env)
                return False
            handle = find_runner(frames[-1]) if frames else None
            if handle is None:
                continue
            is_direct = start is caller and all(owner_of(frame) != USER for frame in frames)
            held = _outermost(env, _held_in(frames), env if is_direct else None)
            if held is not None:
                return _wrap(env, held, handle, is_late=is_call and held is not env)
            if is_call:
                _refuse_if_unwrapped(env, handle, frames)
            return False
    return False


def _is_routine(env: AnyEnv, caller: FrameType) -> bool:
    """Whether the reader is a part of RLlib's sampling loop. Detecting there would cost a tenth of a step."""
    wrapping = wrapping_of(env)
    frames = _frames_up_to_rllib(caller) if wrapping else None
    if not (wrapping and frames):
        return False
    moments = wrapping.reads.setdefault(frames[-1].f_code, set())
    if len(moments) == _READS_OF_A_ROUTINE:
        return True
    moments.add(wrapping.calls)
    return False


def _detect_in_subprocess(env: AnyEnv, maker: FrameType, handle: RunnerHandle) -> None:
    """For a process that an async vector env spawned: gym makes the env with no env runner above."""
    _wrap(env, _outermost(env, iter(maker.f_locals.values()), env), handle, is_late=False)


@stored
class ResetHook:
    """Stands in the env's class in place of its reset(), and gives that same method.

    An env that was made in advance, as for a pool, may show no earlier sign that RLlib has it.
    """

    def __init__(self, own: Any) -> None:
        self._own = own  # None if the class inherits it

    def __get__(self, env: AnyEnv, owner: type) -> Any:
        is_free = env is not None and not UNDER_CONFIG.is_open and interceptor_of(env) is None
        if is_free and detect(env, sys._getframe(1), is_call=True):
            return env.reset
        own = self._own
        if own is None:
            holder = next(cls for cls in owner.__mro__ if vars(cls).get("reset") is self)
            return super(holder, owner if env is None else env).reset  # type: ignore[arg-type]
        return own.__get__(env, owner) if hasattr(own, "__get__") else own


class _Watch(Interceptor):
    """On an env that is made under an env runner, which reads its spaces before anything else."""

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env, (*ENV_ATTRIBUTES, *MULTI_AGENT_ENV_ATTRIBUTES, *ENV_METHODS))

    def read(self, name: str, caller: FrameType) -> Any:
        is_call = name in ENV_METHODS
        is_sign = is_call or owner_of(caller) == RLSHIM or callers.rllib_reads(caller)
        if not (is_sign and detect(self.target, caller, is_call=is_call)):
            return OWN
        wrapping: Any = wrapping_of(self.target)
        return getattr(self.target, name) if is_call else wrapping.read(name, caller)


class _RunnerWatch(Interceptor):
    """On an env runner, until it has its first env. A wrapper with its own spaces shows no other sign."""

    def __init__(self, handle: RunnerHandle) -> None:
        self._handle = handle
        super().__init__(handle.runner, ["env"])

    def read(self, name: str, caller: FrameType) -> Any:
        held = vars(self.target).get("env")
        if held is not None:
            release(self.target)
            env = layers_of(held)[-1]
            if isinstance(env, WrittenForRlshim):
                _wrap(env, held, self._handle, is_late=False)
        return OWN


def _stop_watching(env: object) -> None:
    if isinstance(interceptor_of(env), _Watch):
        release(env)


def _is_inside_adapter(start: FrameType) -> bool:
    ours = (frame for frame in frames_from(start) if owner_of(frame) == RLSHIM)
    return any(issubclass(type(frame.f_locals.get("self")), Adapter) for frame in ours)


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


def _outermost(env: AnyEnv, candidates: Iterator[object], default: Any) -> AnyEnv:
    stacks = [layers_of(each) for each in candidates if issubclass(type(each), gym.Env)]
    return max((layers for layers in stacks if layers[-1] is env), key=len, default=[default])[0]


def _wrap(env: AnyEnv, held: AnyEnv, handle: RunnerHandle, *, is_late: bool) -> bool:
    earlier = wrapping_of(env)
    if earlier is not None and _still_stands(earlier, held, handle):
        return False
    Wrapping(held, handle, is_late=is_late)
    return True


def _still_stands(wrapping: Wrapping, held: AnyEnv, handle: RunnerHandle) -> bool:
    """Not if the env has gone to an env runner that is being built, or into another of the user's wrappers."""
    if handle.runner is not wrapping.handle.runner and not handle.stack.runner.held_envs(
        handle.runner
    ):
        return False
    known = {id(layer) for layer in layers_of(wrapping.held)}
    added = [type(layer).__module__ for layer in layers_of(held) if id(layer) not in known]
    return all(callers.owner_of_module(module) in (RLLIB, BETWEEN) for module in added)


def _refuse_if_unwrapped(env: AnyEnv, handle: RunnerHandle, frames: list[FrameType]) -> None:
    """The env runs in an env runner, and no adapter and no wrapper leads to it."""
    for held in handle.stack.runner.held_envs(handle.runner):
        _stop_watching(env)
        core = layers_of(held)[-1]
        is_its_caller = any(frame.f_locals.get("self") is core for frame in frames)
        if is_its_caller and not (isinstance(core, Adapter) or wrapping_of(core)):
            raise EnvError(
                f"RLlib samples {type(core).__name__}, which uses the rlshim env "
                f"{type(env).__name__} but is neither an rlshim env nor a gym wrapper. The import "
                "alone cannot protect its rewards and observations. Register it with "
                "rlshim.register_env, or derive it from rlshim's class."
            )
