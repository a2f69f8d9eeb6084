"""What a user's function takes, since RLlib has called each in several ways over the years."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Mapping


class Parameters:
    """Those of a function, or of a class's constructor."""

    def __init__(self, function: Callable[..., object]) -> None:
        every = list(inspect.signature(_constructor(function)).parameters.values())
        self.positional = [p for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.keyword_only = [p.name for p in every if p.kind == p.KEYWORD_ONLY]
        by_either = [p.name for p in self.positional if p.kind != p.POSITIONAL_ONLY]
        self.names = [*by_either, *self.keyword_only]
        self.takes_any_positional = any(p.kind == p.VAR_POSITIONAL for p in every)
        self.takes_any_keyword = any(p.kind == p.VAR_KEYWORD for p in every)
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self.required = [p.name for p in named if p.default is p.empty]

    def accepted(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        if self.takes_any_keyword:
            return dict(keywords)
        return {name: keywords[name] for name in self.names if name in keywords}


def _constructor(function: Any) -> Callable[..., object]:
    if isinstance(function, type):
        initialise = function.__init__  # type: ignore[misc]
        if initialise is not object.__init__:  # some Pythons would read the signature of __new__
            return functools.partial(initialise, None)
        if function.__new__.__module__ == "typing":  # Python 3.8's Generic only seems to take any
            return lambda: None
    return function
