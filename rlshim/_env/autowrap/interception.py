"""Takes over some attributes of one object, through a subclass that its own code does not see."""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType, MethodType
from typing import Any, Callable, Iterable

OWN = object()  # the answer that leaves an attribute to the object
_KEY = "__rlshim_interceptor__"
_set_class = vars(object)["__class__"].__set__  # past any __setattr__


class Interceptor:
    """Subclasses answer the reads of `attributes`, and the calls of `methods`."""

    def __init__(self, target: Any, attributes: Iterable[str], methods: Iterable[str] = ()) -> None:
        release(target)
        self.target, self.own_class = target, type(target)
        self._attributes, self._methods = frozenset(attributes), frozenset(methods)
        self._subclass: type = self._make_subclass()
        _set_class(target, self._subclass)

    def read(self, name: str, caller: FrameType) -> Any:
        return OWN

    def call(self, name: str, caller: FrameType, *args: Any, **kwargs: object) -> Any:
        return self.call_own(name, *args, **kwargs)

    def call_own(self, name: str, /, *args: Any, **kwargs: object) -> Any:
        return self.as_own_class(lambda: getattr(self.target, name)(*args, **kwargs))

    def as_own_class(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Run a function while the object is just what the user made. Its copies then are too."""
        target = self.target
        before = type(target)
        _set_class(target, self.own_class)
        try:
            return function(*args, **kwargs)
        finally:
            _set_class(target, before)

    def _make_subclass(self) -> type:
        own_class: Any = self.own_class
        target, attributes = self.target, self._attributes
        methods = {name: self._dispatcher(name) for name in self._methods}

        def get_attribute(instance: Any, name: str) -> Any:
            if instance is not target:  # made with `object.__new__(type(self))`
                _set_class(instance, own_class)
            elif name in methods:
                return MethodType(methods[name], instance)
            elif name in attributes:
                answer = self.read(name, sys._getframe(1))
                if answer is not OWN:
                    return answer
            elif name == "__class__":
                return own_class
            return own_class.__getattribute__(instance, name)

        def get_missing(instance: Any, name: str) -> Any:
            answer = self.read(name, sys._getframe(1)) if name in attributes else OWN
            return own_class.__getattr__(instance, name) if answer is OWN else answer

        def with_own_class(name: str) -> Callable[..., Any]:
            return lambda _, /, *args, **kwargs: self.call_own(name, *args, **kwargs)

        body = {
            name: getattr(own_class, name) for name in ("__module__", "__qualname__", "__doc__")
        }
        body.update({name: with_own_class(name) for name in ("__init__", "__reduce_ex__")})
        body.update({_KEY: self, "__slots__": (), "__getattribute__": get_attribute})
        if hasattr(own_class, "__getattr__"):
            body["__getattr__"] = get_missing
        # Not by calling the metaclass, which would run the user's own once more.
        return type.__new__(_metaclass(own_class.__class__), own_class.__name__, (own_class,), body)

    def _dispatcher(self, name: str) -> Callable[..., Any]:
        def dispatch(instance: Any, /, *args: object, **kwargs: object) -> Any:
            if instance is not self.target:  # a deep copy rebinds the methods that it holds
                return getattr(instance, name)(*args, **kwargs)
            return self.call(name, sys._getframe(1), *args, **kwargs)

        own = getattr(self.own_class, name, None)
        return functools.wraps(own)(dispatch) if inspect.isfunction(own) else dispatch


def interceptor_of(target: object) -> Interceptor | None:
    return vars(type(target)).get(_KEY)


def release(target: object) -> None:
    """Give the object its own class back."""
    interceptor = interceptor_of(target)
    if interceptor is not None:
        _set_class(target, interceptor.own_class)


class _NoSubclassHook:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Comes before the user's in the subclass's order of lookup, and does not call it."""


@functools.lru_cache(maxsize=None)
def _metaclass(users: type) -> Any:
    class StandsForBase(users):
        def mro(cls) -> list[Any]:
            return [cls, _NoSubclassHook, *cls.__bases__[0].__mro__]

        def __call__(cls, *args: Any, **kwargs: object) -> Any:
            return cls.__bases__[0](*args, **kwargs)

        def __setattr__(cls, name: str, value: Any) -> None:
            setattr(cls.__bases__[0], name, value)  # so `type(self).count += 1` counts there

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, cls.__bases__[0])

        def __subclasscheck__(cls, other: type) -> bool:
            return other is cls  # an ABC would share its base's cache

    return StandsForBase
