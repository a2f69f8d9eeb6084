"""Calls the hooks of the user's `rlshim.Callbacks`, and the functions given for single hooks."""

from __future__ import annotations

from typing import Any, Callable

from rlshim.helpers.signatures import Parameters
from rlshim.releases.hooks import KEYWORDS
from rlshim.results.callbacks import own_hooks
from rlshim.results.setup import CallbackSetup


def with_todays_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    older = {
        name: keywords[old]
        for name, olds in KEYWORDS.items()
        for old in olds
        if keywords.get(name) is None and old in keywords
    }
    return {**keywords, **older}


class UsersHooks:
    """Each function gets the keywords that it names."""

    def __init__(self, setup: CallbackSetup) -> None:
        owners = [cls() for cls in setup.classes]
        self._hooks: dict[str, list[tuple[Callable[..., object], Parameters]]] = {}
        for name in setup.users_hooks():
            given = setup.functions.get(name) or ()
            functions = [getattr(o, name) for o in owners if name in own_hooks(type(o))]
            functions += given if isinstance(given, (list, tuple)) else [given]
            self._hooks[name] = [(function, Parameters(function)) for function in functions]

    def has(self, name: str) -> bool:
        return name in self._hooks

    def call(self, name: str, keywords: dict[str, Any]) -> None:
        for function, parameters in self._hooks.get(name, ()):
            function(**parameters.accepted(with_todays_keywords(keywords)))
