"""Ranges of minor versions, written as people write them."""

from __future__ import annotations

from typing import Tuple

from packaging.version import Version

Minor = Tuple[int, int]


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
            self._runs.append((minor_of(first or "0"), minor_of((last or "999") if dash else first)))

    def __contains__(self, minor: Minor) -> bool:
        return any(first <= minor <= last for first, last in self._runs)
