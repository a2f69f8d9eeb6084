"""Small tools that several packages need."""

from __future__ import annotations

import contextlib
import difflib
import functools
import importlib
import inspect
import random
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, MutableMapping

from rlshim._types import Settings
from rlshim.errors import ConfigError, RlshimWarning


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

    def accepted(self, keywords: Mapping[str, Any]) -> Settings:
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


def did_you_mean(
    given: object, known: Iterable[str], shown_as: Mapping[str, str] | None = None
) -> str:
    """A sentence with a leading space, or nothing if no name is near.

    `shown_as` leads from a spelling to the name that is suggested for it.
    """
    by_lower_case = {name.lower(): (shown_as or {}).get(name, name) for name in known}
    nearest = difflib.get_close_matches(str(given).lower(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def imported(path: str) -> Any:
    """What a path such as `package.module.Name` stands for."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


class Forwarding:
    def _forwarded(self, name: str) -> Any:
        raise NotImplementedError

    def _forwards(self, name: str) -> bool:
        """Private names are also asked for while an object is unpickled, and still empty."""
        return not name.startswith("_")

    if not TYPE_CHECKING:  # or an editor would accept any misspelt name

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property failed: let its own error through
                return object.__getattribute__(self, name)
            if not self._forwards(name):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._forwarded(name)


@contextlib.contextmanager
def replaced(entries: MutableMapping[str, Any], /, **changes: Any) -> Iterator[None]:
    before = {key: entries[key] for key in changes if key in entries}
    for key, value in changes.items():
        entries[key] = value  # not update(), which passes a SampleBatch's cache by
    try:
        yield
    finally:
        for key in changes:
            if key in before:
                entries[key] = before[key]
            else:
                del entries[key]


@contextlib.contextmanager
def isolated_rng(seed: int | None) -> Iterator[None]:
    """What is drawn in here leaves Python's and NumPy's generators as they were."""
    import numpy as np  # the command and the plugins load this module, and need none

    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(None if seed is None else seed % 2**32)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def warn(message: str | Warning, kind: type[Warning] = RlshimWarning) -> None:
    """Only for what leaves a run right. All else is cured, or is an error."""
    warnings.warn(message, kind, stacklevel=3)


class Refusals:
    """Gathers what is wrong with a config, so that one short error tells all of it."""

    _MOST_LINES = 8

    def __init__(self) -> None:
        self._found: dict[str, str] = {}

    @contextlib.contextmanager
    def of(self, name: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self._found.update(getattr(error, "by_setting", None) or {name: str(error)})

    def raise_all(self) -> None:
        names, lines = list(self._found), list(dict.fromkeys(self._found.values()))
        if len(lines) > self._MOST_LINES:
            rest = ", ".join(names[self._MOST_LINES :])
            lines[self._MOST_LINES :] = [f"These are refused too: {rest}."]
        if lines:
            error = ConfigError("\n".join(lines))
            vars(error)["by_setting"] = self._found
            raise error
