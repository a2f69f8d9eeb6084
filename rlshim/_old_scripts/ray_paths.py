"""Serves `rlshim.old.ray.<path>`: what Ray has under that path, or else where that has moved."""

from __future__ import annotations

import functools
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from rlshim._helpers import Parameters
from rlshim._releases.member_lookup import found_at
from rlshim._releases.past_names import THROUGH_OLD
from rlshim._releases.ray_names import RENAMED_KEYWORDS, new_home
from rlshim._settings.context import PROFILE


def module_spec(name: str) -> ModuleSpec:
    loader: Any = SimpleNamespace(create_module=lambda spec: None, exec_module=_fill)
    return ModuleSpec(name, loader, is_package=True)


def _fill(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_find, module.__name__[len(THROUGH_OLD) :])


def _find(module: str, name: str) -> Any:
    path = f"{module}.{name}"
    if name.startswith("_") and not found_at(path):
        raise AttributeError(name)
    for each in filter(None, (path, new_home(path))):
        for found in found_at(each):
            renamed = RENAMED_KEYWORDS.get(name, {}) if each != path else {}
            return functools.partial(_with_todays_keywords, found, renamed) if renamed else found
    # Not an AttributeError, after which Python would import it as one more module.
    raise ImportError(f"Ray {PROFILE.version} has no {path}, and nothing in its place.")


def _with_todays_keywords(cls: Any, renamed: dict[str, str], /, *args: Any, **given: Any) -> Any:
    todays = {old: new for old, new in renamed.items() if new in Parameters(cls).names}
    return cls(*args, **{todays.get(name, name): value for name, value in given.items()})
