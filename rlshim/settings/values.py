"""Values as people write them, in YAML, on a command line or with NumPy, made plain."""

from __future__ import annotations

import ast
import contextlib
import math
from typing import Any

import numpy as np

from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases import setting_types as types

_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_NOTHING = ("none", "null", "~")


def is_search_space(value: object) -> bool:
    if isinstance(value, dict):
        return list(value) == ["grid_search"]
    return type(value).__module__.startswith("ray.tune") and hasattr(value, "sample")


def cleaned(path: str, value: Any, default: object) -> Any:
    """`path` is today's name of a setting, with a dot before the key of one that is a dict."""
    name = path.rpartition(".")[2]
    kind = types.kind_of_setting(name, default)
    if isinstance(value, str) and (path in types.OPEN_CHOICES or name in types.OPEN_CHOICES):
        return _open_choice(path, value, types.OPEN_CHOICES.get(path) or types.OPEN_CHOICES[name])
    if kind in (None, types.OBJECT):
        return value
    value = _plain(path, name, kind, value)
    return tuple(value) if name in types.TUPLES and isinstance(value, list) else value


def _plain(path: str, name: str, kind: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if isinstance(value, np.generic):
        # By its text, or a float32 0.0003 would become 0.0003000000142492354.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, str):
        value = _from_text(path, name, kind, value)
    if type(value) in (list, tuple) and kind != types.TEXT:
        return type(value)(_plain(path, name, kind, part) for part in value)
    if kind == types.WHOLE and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _from_text(path: str, name: str, kind: str, text: str) -> Any:
    choices, word = types.CHOICES.get(name, ()), text.strip().lower()
    if text in choices or (kind == types.TEXT and not choices):
        return text
    for choice in choices:
        if choice.lower() == word:
            return choice
    if word in _NOTHING:
        return None
    is_flag = kind == types.FLAG or (name in types.FLAG_OR_NUMBER and not word.isdigit())
    if is_flag and word in _FLAGS:
        return _FLAGS[word]
    if kind in (types.WHOLE, types.REAL):
        for read in (int, float, _sequence):
            with contextlib.suppress(ValueError, SyntaxError):
                number = read(text.strip())
                if not (isinstance(number, float) and math.isnan(number)):
                    return number
    if name in types.FREE_TEXT:
        return text
    wanted = [kind] * (kind != types.TEXT) + [repr(choice) for choice in choices]
    raise ConfigError(
        f"{path} is {text!r:.200}, and must be {' or '.join(wanted)}.{did_you_mean(text, choices)}"
    )


def _sequence(text: str) -> Any:
    if not text.startswith(("[", "(")):
        raise ValueError(text)
    return ast.literal_eval(text)


def _open_choice(path: str, text: str, known: tuple[str, ...]) -> str:
    hint = "" if text.lower() in map(str.lower, known) or "." in text else did_you_mean(text, known)
    if hint:
        raise ConfigError(f"{path} is {text!r}, which RLlib does not know.{hint}")
    return text
