"""Lets the installed Ray pose, in memory and for a while, as one that has renamed a member."""

import contextlib
import copy
import functools
import gc
import sys
from types import CodeType, FunctionType
from unittest import mock

from rlshim._releases import member_lookup, members


def _is_rays(thing):
    return str(getattr(thing, "__module__", "")).startswith("ray.")


@functools.lru_cache(maxsize=None)
def _rays_code():
    """Return each function of RLlib and Tune with the words in it, and each of their classes."""
    functions, classes = [], []
    for each in gc.get_objects():
        if type(each) is FunctionType and "/ray/" in each.__code__.co_filename:
            functions.append((each, set(_words(each.__code__))))
        elif issubclass(type(each), type) and _is_rays(each):
            classes.append(each)
    return functions, classes


def _words(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, (str, tuple)):
            yield from constant if isinstance(constant, tuple) else [constant]


def _renamed_in(code, old, new, *, in_tuples=False):
    def change(value):
        if isinstance(value, CodeType):
            return _renamed_in(value, old, new, in_tuples=in_tuples)
        if isinstance(value, tuple) and in_tuples:
            return tuple(map(change, value))
        return new if isinstance(value, str) and value == old else value

    names, constants = (tuple(map(change, each)) for each in (code.co_names, code.co_consts))
    return code.replace(co_names=names, co_consts=constants)


@contextlib.contextmanager
def _moved(holder, old, new):
    value = vars(holder)[old]
    setattr(holder, new, value)
    delattr(holder, old)
    try:
        yield
    finally:
        setattr(holder, old, value)
        delattr(holder, new)


@contextlib.contextmanager
def _recoded(function, old, new):
    code = function.__code__
    is_keyword = old in code.co_varnames or not old.startswith("_")  # a call has those in a tuple
    function.__code__ = _renamed_in(code, old, new, in_tuples=not is_keyword)
    try:
        yield
    finally:
        function.__code__ = code


def _forget_lookups():
    for cached in (members.require_members, member_lookup._code_of):
        cached.cache_clear()


def _places(owner, name):
    """Return the functions, and the classes and modules, in which the name is to change.

    A private name changes throughout Ray. A public one may also be that of another library's
    method, such as `sample`, so it changes only in its owner's family.
    """
    functions, classes = _rays_code()
    using = [function for function, words in functions if name in words]
    if name.startswith("_"):
        modules = [x for key, x in list(sys.modules.items()) if key.startswith("ray.") and x]
        return using, [*classes, *modules]
    if not isinstance(owner, type):
        return [x for x in using if x.__module__ == owner.__name__], [owner]
    # An attribute that a base class assigns changes for all that derive from that base.
    bases = [x for x in owner.__mro__ if x is owner or any(member_lookup.assigning(x, name))]
    family = [x for x in classes if x in owner.__mro__ or any(base in x.__mro__ for base in bases)]
    names = {cls.__name__ for cls in family}
    methods = [x for x in using if x.__code__.co_qualname.partition(".")[0] in names]
    generated = [cls.__init__ for cls in family if "__dataclass_fields__" in vars(cls)]
    return [*methods, *generated], family


@contextlib.contextmanager
def renamed(path, name):
    owner, new = member_lookup.owner_at(path), f"{name}_v2"
    functions, holders = _places(owner, name)
    with contextlib.ExitStack() as changes:
        changes.callback(_forget_lookups)
        for function in functions:
            changes.enter_context(_recoded(function, name, new))
        for holder in holders:
            if name in vars(holder):
                changes.enter_context(_moved(holder, name, new))
            if name in vars(holder).get("__dataclass_fields__", ()):
                changes.enter_context(mock.patch.dict(holder.__dataclass_fields__))
                field = copy.copy(holder.__dataclass_fields__.pop(name))
                holder.__dataclass_fields__[new], field.name = field, new
        if path.endswith(member_lookup.ANY_WORD):
            code = owner.__loader__.get_code(owner.__name__)
            changed = _renamed_in(code, name, new, in_tuples=True)
            changes.enter_context(
                mock.patch.object(owner.__loader__, "get_code", lambda _: changed)
            )
        _forget_lookups()
        yield
