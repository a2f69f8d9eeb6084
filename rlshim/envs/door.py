"""How the import alone takes effect: RLlib gets the view's answers, everyone else the env's own.

RLlib builds the user's class itself and calls the result directly, so no wrapper can be put in
between. An instance that RLlib builds is therefore of a thin subclass. For the few names that RLlib
reads, the subclass looks at who is asking. The user's class is never changed.
"""

from __future__ import annotations

import copyreg
import functools
import inspect
import sys
import weakref
from types import FrameType
from typing import Any

from rlshim.envs.adapt import view_of
from rlshim.spaces.library import gym

_VIEW = "_rlshim_view"
_IDENTITY = ("__module__", "__qualname__", "__doc__")
_doors: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by the user's class


class _TwoFaced:
    def __init__(self, user_class: type, name: str) -> None:
        self._name = name
        inherited = inspect.getattr_static(user_class, name, None)
        self._property: Any = inherited if inspect.isdatadescriptor(inherited) else None

    def __set_name__(self, door: type, name: str) -> None:
        self._door = door

    def __get__(self, env: Any, owner: Any = None) -> Any:
        if env is None:
            return getattr(super(self._door, owner), self._name)
        if _rllib_asks(env, sys._getframe(1)):
            return getattr(view_behind(env), self._name)
        if self._property is None and self._name in vars(env):
            return vars(env)[self._name]
        return getattr(super(self._door, env), self._name)

    def __set__(self, env: Any, value: Any) -> None:
        if self._property is None:
            vars(env)[self._name] = value
        else:
            self._property.__set__(env, value)

    def __delete__(self, env: Any) -> None:
        if self._property is None:
            del vars(env)[self._name]
        else:
            self._property.__delete__(env)


@functools.lru_cache(maxsize=None)
def _side_of(module: str | None) -> str:
    package = (module or "").partition(".")[0]
    if package == "ray":
        return "example" if str(module).startswith("ray.rllib.examples") else "rllib"
    return "gym" if package == gym.__name__ else "user"


def _rllib_asks(env: Any, caller: FrameType | None) -> bool:
    """Whether the caller is RLlib, directly or through gym wrappers."""
    while caller is not None:
        side = _side_of(caller.f_globals.get("__name__"))
        if side in ("rllib", "example"):  # RLlib's examples are envs, like the user's
            return side == "rllib"
        if side == "user":
            # Cheap tests first: the env's own code passes here each time it reads `self.agents`.
            if caller.f_code.co_name not in ("step", "reset", "seed"):
                return False
            asker = caller.f_locals.get("self")
            if asker is env or not isinstance(asker, gym.Wrapper):
                return False
        caller = caller.f_back
    return False


class _ViewHolder:
    """Keeps the view out of the env's copies and pickles."""

    view: Any = None

    def __deepcopy__(self, memo: Any) -> _ViewHolder:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _ViewHolder, ()


def view_behind(env: Any) -> Any:
    holder = env.__dict__.get(_VIEW)
    if holder is None or holder.view is None or holder.view.env is not env:
        holder = vars(env)[_VIEW] = _ViewHolder()
        holder.view = view_of(env)
    return holder.view


def door_class(user_class: Any, names: tuple[str, ...]) -> Any:
    """The subclass for instances that RLlib holds. It gives RLlib the view's `names`."""
    if _doors.get(id(user_class.__base__)) is user_class:
        return user_class
    door = _doors.get(id(user_class))
    if door is None:
        door = _doors[id(user_class)] = _make_door(user_class, names)
    return door


def _make_door(user_class: Any, names: tuple[str, ...]) -> Any:
    class Meta(type(user_class)):  # type: ignore[misc]
        def __setattr__(cls, name: str, value: Any) -> None:
            if name.startswith(("__", "_abc_")):
                super().__setattr__(name, value)
            else:  # so that `type(self).count += 1` counts where the user looks
                setattr(user_class, name, value)

    def reduce_as_user_class(env: Any, protocol: int) -> Any:
        make, arguments, *rest = user_class.__reduce_ex__(env, protocol)
        if make is copyreg.__newobj__:  # type: ignore[attr-defined]
            make = _new  # pickle insists that __newobj__ gets the object's exact class
        make, *arguments = (user_class if x is type(env) else x for x in (make, *arguments))
        return (make, tuple(arguments), *rest)

    def forward_missing(env: Any, name: str) -> Any:
        if name in names and _rllib_asks(env, sys._getframe(1)):
            return getattr(view_behind(env), name)
        return user_class.__getattr__(env, name)

    body: dict[str, Any] = {name: _TwoFaced(user_class, name) for name in names}
    body.update({name: getattr(user_class, name) for name in _IDENTITY})
    body["__reduce_ex__"] = reduce_as_user_class
    if hasattr(user_class, "__getattr__"):
        body["__getattr__"] = forward_missing
    return Meta(user_class.__name__, (user_class,), body)


def _new(cls: Any, *arguments: Any) -> Any:
    return cls.__new__(cls, *arguments)
