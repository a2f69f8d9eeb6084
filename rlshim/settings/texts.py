"""What JSON has left of the objects in a saved config: text, where there was code."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any, Iterator

_OBJECT = re.compile(
    r"<(class|function|bound method|[\w.<>]+ object) .*>|functools\.partial\(.*", re.DOTALL
)
_SPEC = re.compile(r"\w*(RLModuleSpec|ModelConfig)\(.*\)", re.DOTALL)
_CLASS = re.compile(r"<class '([\w.<>]+)'>")
_RLLIBS = re.compile(r"(<|<class ')?ray\.(?!rllib\.examples)|<function AlgorithmConfig\.")


def was_code(value: object) -> bool:
    return isinstance(value, str) and bool(_OBJECT.fullmatch(value) or _SPEC.fullmatch(value))


def code_in(value: object) -> Iterator[str]:
    """Each such text in a value, however deep."""
    if was_code(value):
        yield str(value)
    elif isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from code_in(part)


def class_path(value: object) -> str | None:
    """Of a class, or of the text that one became."""
    found = _CLASS.fullmatch(repr(value) if isinstance(value, type) else str(value))
    return found[1] if found else None


def is_rllibs(value: object) -> bool:
    """Whether it is, or was, one of RLlib's own classes or functions."""
    if isinstance(value, str):
        return bool(_RLLIBS.match(value))
    return callable(value) and bool(_RLLIBS.match(f"<{getattr(value, '__module__', '')}"))


def as_collection(value: Any) -> Any:
    """A set of ids was saved as its text."""
    if isinstance(value, str) and re.fullmatch(r"\{.*\}|dict_keys\(\[.*\]\)", value):
        return list(map(ast.literal_eval, re.findall(r"'[^'\\]*'", value)))
    return value
