"""Ranges of minor versions, written as people write them."""

from __future__ import annotations

import functools
import re
from typing import Mapping, Tuple, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rlshim.errors import ConfigError

Minor = Tuple[int, int]
_Value = TypeVar("_Value")


@functools.lru_cache(maxsize=None)
def minor_of(version: str) -> Minor:
    """`(2, 40)` for `2.40`, `2.40.1`, `2.40.0rc0` and `2.40.0+local` alike."""
    parsed = Version(version)
    return parsed.major, parsed.minor


class Span:
    """Minor versions such as `"-2.2, 2.6, 2.10-2.40, 2.56-"`. Both ends are included."""

    def __init__(self, text: str) -> None:
        self._runs: list[tuple[Minor, Minor]] = []
        for run in filter(None, text.replace(" ", "").split(",")):
            first, dash, last = run.partition("-")
            self._runs.append(
                (minor_of(first or "0"), minor_of((last or "999") if dash else first))
            )

    def __contains__(self, minor: Minor) -> bool:
        return any(first <= minor <= last for first, last in self._runs)


def pick(choices: Mapping[str, _Value], minor: Minor) -> _Value:
    """The value whose span holds this release."""
    return next(value for span, value in choices.items() if minor in Span(span))


def user_span(text: str) -> Span:
    """A span that a user typed, also with comparisons: `">=2.10"`, `">=2.10,<=2.40"`."""
    if not isinstance(text, str):
        raise ConfigError(f"Releases are given as {text!r}. Write text, or 2.10 would be 2.1.")
    try:
        return _Comparisons(text) if set(text) & set("<>=") else Span(re.sub("ray|v", "", text))
    except ValueError:
        raise ConfigError(
            f'{text!r} is no range of releases. Write "2.6", "2.10-2.40", "2.41-" or ">=2.41".'
        ) from None


class _Comparisons(Span):
    def __init__(self, text: str) -> None:
        self._specifiers = SpecifierSet(text)

    def __contains__(self, minor: Minor) -> bool:
        return "{}.{}".format(*minor) in self._specifiers
