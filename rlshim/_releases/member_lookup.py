"""Tells whether a class or module of the installed Ray has a member, without building anything."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
from types import CodeType, FunctionType
from typing import Any, Iterator

# As in "module:*", for a key that the module's code uses, or a name that it reads from an env.
ANY_WORD = "*"


def owner_at(path: str) -> Any:
    """Return the class or module at a path such as `package.module:Class`, or None if it is gone."""
    module, _, name = path.partition(":")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("ray."):
            raise
        return None
    return found if name in ("", ANY_WORD) else getattr(found, name, None)


def has_member(path: str, name: str) -> bool:
    """An attribute of the instances counts too, if one of the class's methods assigns it."""
    owner = owner_at(path)
    if owner is not None and path.endswith(ANY_WORD):
        return name in _words_in(owner.__loader__.get_code(owner.__name__))
    if not isinstance(owner, type):
        return owner is not None and name in vars(owner)
    for cls in owner.__mro__:
        if name in vars(cls) or name in vars(cls).get("__dataclass_fields__", ()):
            return True
    return any(assigning(owner, name))


def _words_in(code: CodeType) -> Iterator[object]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words_in(constant)
        else:
            yield from constant if isinstance(constant, tuple) else (constant,)


def assigning(owner: type, name: str) -> Iterator[CodeType]:
    """Yield the code of each method of the class and its bases that assigns this attribute."""
    for cls in owner.__mro__:
        for code in _code_of(cls):
            if name in code.co_names and name in _assigned_by(code):
                yield code


@functools.lru_cache(maxsize=None)
def _assigned_by(code: CodeType) -> frozenset[str]:
    return frozenset(x.argval for x in dis.get_instructions(code) if x.opname == "STORE_ATTR")


@functools.lru_cache(maxsize=None)
def _code_of(cls: type) -> list[CodeType]:
    functions = [x for x in vars(cls).values() if isinstance(x, FunctionType)]
    for function in functions:  # it grows, since a decorator keeps the method in its closure
        for inner in _enclosed_in(function):
            if isinstance(inner, FunctionType) and inner not in functions:
                functions.append(inner)
    return [function.__code__ for function in functions]


def _enclosed_in(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is empty
            yield cell.cell_contents


def found_at(path: str) -> list[Any]:
    """Return in a list what a path such as `package.module.name` leads to, if anything."""
    module, _, name = path.rpartition(".")
    try:
        return [getattr(importlib.import_module(module), name)]
    except ModuleNotFoundError as error:
        if not (error.name or "ray").startswith("ray"):
            raise
    except (
        AttributeError,
        ImportError,
        DeprecationWarning,
        ValueError,
    ):  # it is left there to raise
        pass
    return []
