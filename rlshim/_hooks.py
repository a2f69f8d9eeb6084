"""The one way in which rlshim changes what a method of a live object does.

A hook acts on one object, and never on its class. It is called as `function(target, proceed, ...)`
with the method's arguments, and `proceed` runs all that lies further inside.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from typing import Any, Callable, Iterator, NamedTuple

from rlshim._releases.members import missing_member

HookFunction = Callable[..., Any]


class Order(enum.IntEnum):
    """Hooks run from the first of these inwards. Those of one order run as they were added."""

    OLD_API = 1  # takes old arguments, and adds old keys to what comes back
    RESULTS = 2  # adds rlshim's figures to a result
    GUARD = 3  # keeps what RLlib's method would lose
    CORRECTION = 4  # changes what the method is given
    # The user's own override runs here. Its `super()` call leads on to the next.
    STAND_IN = 5  # does the work of RLlib's method, which comes last


class _Hook(NamedTuple):
    order: Order
    function: HookFunction

    @property
    def identity(self) -> object:
        """A partial or a bound method counts as its function, so that it can be renewed."""
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__func__", function)


def hook(target: object, name: str, function: HookFunction, order: Order) -> None:
    """Add a hook to a method, or raise if there is none. Adding a function again replaces it."""
    if not hasattr(target, name):
        raise missing_member(f"{type(target).__name__}.{name}")
    _add(target, name, _Hook(order, function))


def provide(target: object, name: str, method: Callable[..., Any]) -> None:
    """Give the object a method that RLlib may lack. It stands in for RLlib's, where there is one."""
    _add(target, name, _Hook(Order.STAND_IN, functools.partial(_call_provided, method)))


def unhook(target: object, name: str, function: HookFunction) -> None:
    """Take that hook off again, if it is there."""
    if is_hooked(target, name):
        vars(target)[name].remove(_Hook(Order.STAND_IN, function).identity)


@contextlib.contextmanager
def hooked(target: object, name: str, function: HookFunction, order: Order) -> Iterator[None]:
    """Hook the method for the length of a block."""
    hook(target, name, function, order)
    try:
        yield
    finally:
        unhook(target, name, function)


def is_hooked(target: object, name: str) -> bool:
    return isinstance(vars(target).get(name), _HookedMethod)


def rllibs_method(target: object, name: str) -> Callable[..., Any]:
    """Return RLlib's own method, bound, with no hook and no override of the user's."""
    return getattr(_rllibs_class(type(target)), name).__get__(target)


def change_class(target: object, cls: type) -> None:
    """Give a built object a subclass of its class, for what a hook on a method cannot do."""
    target.__class__ = cls


def _add(target: object, name: str, new: _Hook) -> None:
    if not is_hooked(target, name):
        vars(target)[name] = _HookedMethod(target, name)
    vars(target)[name].add(new)


def _call_provided(
    method: Callable[..., Any], target: object, proceed: object, /, *args: Any, **kwargs: Any
) -> Any:
    return method(*args, **kwargs)


class _HookedMethod:
    """It lies in the object's own dict, under the method's name. A copy of the object copies it."""

    def __init__(self, target: object, name: str) -> None:
        self._target, self._name = target, name
        self._assigned = vars(target).get(name)  # to the object itself, before any hook
        self._outer: list[_Hook] = []
        self._stand_ins: list[_Hook] = []

    def add(self, new: _Hook) -> None:
        hooks = self._stand_ins if new.order is Order.STAND_IN else self._outer
        hooks[:] = [each for each in hooks if each.identity is not new.identity]
        hooks.append(new)
        hooks.sort(key=lambda each: each.order)

    def remove(self, identity: object) -> None:
        for hooks in (self._outer, self._stand_ins):
            hooks[:] = [each for each in hooks if each.identity is not identity]
        if self._outer or self._stand_ins:
            return
        if self._assigned is None:
            del vars(self._target)[self._name]
        else:
            vars(self._target)[self._name] = self._assigned

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._chain(self._outer, self._method())(*args, **kwargs)

    def with_stand_ins(self, rllibs: Callable[..., Any] | None) -> Any:
        return self._chain(self._stand_ins, rllibs)

    def _chain(self, hooks: list[_Hook], innermost: Any) -> Any:
        for each in reversed(hooks):
            innermost = functools.partial(each.function, self._target, innermost)
        return innermost

    def _method(self) -> Any:
        """Return what lies inside the outer hooks: an override, the stand-ins, and RLlib's method."""
        if self._assigned is not None:
            return self.with_stand_ins(self._assigned)
        method = getattr(type(self._target), self._name, None)
        if method is None:
            return self.with_stand_ins(None)
        if self._stand_ins and not _is_rllibs(method):
            return self._call_override
        return self.with_stand_ins(method.__get__(self._target, type(self._target)))

    def _call_override(self, /, *args: Any, **kwargs: Any) -> Any:
        """The object gets its own class back afterwards, since a checkpoint would pickle this one."""
        target = self._target
        own_class: Any = type(target)
        change_class(target, _with_stand_ins_beneath(own_class, self._name))
        try:
            return getattr(own_class, self._name)(target, *args, **kwargs)
        finally:
            change_class(target, own_class)


def _is_rllibs(thing: object) -> bool:
    module = getattr(thing, "__module__", None) or ""
    is_library = module.startswith(("ray.", "torch."))
    return is_library and not module.startswith("ray.rllib.examples")


def _rllibs_class(cls: type) -> type:
    return next(filter(_is_rllibs, cls.__mro__), object)


@functools.lru_cache(maxsize=None)
def _with_stand_ins_beneath(cls: Any, name: str) -> type:
    """Return a subclass in which an override's `super()` call reaches the stand-ins."""

    def call_stand_ins(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        rllibs = getattr(super(beneath, self), name, None)
        return vars(self)[name].with_stand_ins(rllibs)(*args, **kwargs)

    if name in getattr(cls, "rlshim_stand_ins", ()):  # the method has called itself
        return cls
    beneath: Any = type(cls)("StandIns", (_rllibs_class(cls),), {name: call_stand_ins})
    names = (*getattr(cls, "rlshim_stand_ins", ()), name)
    return type(cls)(cls.__name__, (cls, beneath), {"rlshim_stand_ins": names})
