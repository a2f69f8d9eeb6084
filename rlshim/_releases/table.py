"""The Ray releases that rlshim knows, one row for each minor release, and ranges of them."""

from __future__ import annotations

import functools
import re
from typing import Mapping, NamedTuple, Tuple, TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from rlshim.errors import ConfigError, UnsupportedError

Minor = Tuple[int, int]
_Value = TypeVar("_Value")


@functools.lru_cache(maxsize=None)
def minor_of(version: str) -> Minor:
    """Return `(2, 40)` for `2.40`, `2.40.1`, `2.40.0rc0` and `2.40.0+local` alike."""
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
    """Return the value whose span holds this release."""
    return next(value for span, value in choices.items() if minor in Span(span))


def user_span(text: str) -> Span:
    """Return a span that a user typed, also with comparisons: `">=2.10"`, `">=2.10,<=2.40"`."""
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


class Release(NamedTuple):
    version: str
    date: str
    pythons: str  # those with a Linux wheel

    @property
    def minor(self) -> Minor:
        return minor_of(self.version)

    @property
    def name(self) -> str:
        return "{}.{}".format(*self.minor)


RELEASES = (
    Release("1.11.1", "2022-04-29", "3.6-3.9"),
    Release("1.12.1", "2022-05-16", "3.6-3.9"),
    Release("1.13.0", "2022-06-09", "3.6-3.10"),
    Release("2.0.1", "2022-10-22", "3.6-3.10"),
    Release("2.1.0", "2022-11-08", "3.6-3.10"),
    Release("2.2.0", "2022-12-13", "3.6-3.10"),
    Release("2.3.1", "2023-03-25", "3.6-3.11"),
    Release("2.4.0", "2023-04-25", "3.6-3.11"),
    Release("2.5.1", "2023-06-21", "3.7-3.11"),
    Release("2.6.3", "2023-08-15", "3.7-3.11"),
    Release("2.7.2", "2023-12-04", "3.7-3.11"),
    Release("2.8.1", "2023-12-01", "3.8-3.11"),
    Release("2.9.3", "2024-02-22", "3.8-3.11"),
    Release("2.10.0", "2024-03-21", "3.8-3.11"),
    Release("2.11.0", "2024-04-17", "3.9-3.11"),
    Release("2.12.0", "2024-04-25", "3.9-3.11"),
    Release("2.20.0", "2024-05-01", "3.9-3.11"),
    Release("2.21.0", "2024-05-08", "3.9-3.11"),
    Release("2.22.0", "2024-05-14", "3.9-3.11"),
    Release("2.23.0", "2024-05-22", "3.9-3.11"),
    Release("2.24.0", "2024-06-06", "3.9-3.11"),
    Release("2.30.0", "2024-06-20", "3.9-3.11"),
    Release("2.31.0", "2024-06-26", "3.9-3.12"),
    Release("2.32.0", "2024-07-10", "3.9-3.12"),
    Release("2.33.0", "2024-07-25", "3.9-3.12"),
    Release("2.34.0", "2024-07-30", "3.9-3.12"),
    Release("2.35.0", "2024-08-27", "3.9-3.12"),
    Release("2.36.1", "2024-09-23", "3.9-3.12"),
    Release("2.37.0", "2024-09-24", "3.9-3.12"),
    Release("2.38.0", "2024-10-23", "3.9-3.12"),
    Release("2.39.0", "2024-11-12", "3.9-3.12"),
    Release("2.40.0", "2024-12-03", "3.9-3.12"),
    Release("2.41.0", "2025-01-23", "3.9-3.12"),
    Release("2.42.1", "2025-02-11", "3.9-3.12"),
    Release("2.43.0", "2025-02-27", "3.9-3.12"),
    Release("2.44.1", "2025-03-27", "3.9-3.12"),
    Release("2.45.0", "2025-04-29", "3.9-3.13"),
    Release("2.46.0", "2025-05-07", "3.9-3.13"),
    Release("2.47.1", "2025-06-17", "3.9-3.13"),
    Release("2.48.0", "2025-07-18", "3.9-3.13"),
    Release("2.49.2", "2025-09-19", "3.9-3.13"),
    Release("2.50.1", "2025-10-18", "3.9-3.13"),
    Release("2.51.2", "2025-11-29", "3.9-3.13"),
    Release("2.52.1", "2025-11-28", "3.10-3.13"),
    Release("2.53.0", "2025-12-20", "3.10-3.13"),
    Release("2.54.1", "2026-03-25", "3.10-3.13"),
    Release("2.55.1", "2026-04-22", "3.10-3.14"),
    Release("2.56.1", "2026-07-17", "3.10-3.14"),
    Release("2.57.1", "2026-10-21", "3.10-3.14"),
    Release("2.58.2", "2026-11-18", "3.10-3.14"),
    Release("2.59.0", "2026-10-02", "3.10-3.14"),
    Release("2.60.1", "2026-11-23", "3.10-3.14"),
    Release("2.61.0", "2026-12-05", "3.11-3.14"),
)
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]

# The releases on either side of the largest changes, and those that wrote the stored checkpoints.
# CI runs these, and the newest.
BOUNDARIES = Span("1.11-1.13, 2.2, 2.6, 2.10, 2.34, 2.40, 2.61")


def release_for(version: str) -> Release:
    """Return the row that describes an installed Ray: its own, or the last one before it."""
    try:
        minor = minor_of(version)
    except InvalidVersion:
        raise UnsupportedError(
            f"Ray reports the version {version!r}, which is not a version number. "
            f"Install a release from {OLDEST.name} to {NEWEST.name}."
        ) from None
    if minor < OLDEST.minor:
        raise UnsupportedError(
            f"Found Ray {version}; rlshim needs {OLDEST.name} or later. "
            'Upgrade with: pip install --upgrade "ray[rllib]"'
        )
    return next(release for release in reversed(RELEASES) if release.minor <= minor)


def select(text: str) -> Release:
    """Return the release that a user named, as `2.6`, `2.6.1`, `ray2.6`, `v2.6.1` or `newest`.

    A patch number is kept; without one the last patch is meant.
    """
    number = text.strip().lower()
    if number.startswith("ray"):
        number = number[3:].lstrip("-=_ ")
    if number == "newest":
        return NEWEST
    try:
        wanted = Version(number)
    except InvalidVersion:
        wanted = Version("0")
    for release in RELEASES:
        if wanted.release[:2] == release.minor:
            if len(wanted.release) == 2:
                return release
            if wanted <= Version(release.version):
                return release._replace(version=str(wanted))
            raise UnsupportedError(
                f"{text!r} is past {release.version}, the last Ray {release.name} that rlshim "
                f"knows. Write {release.name} to get that one, or upgrade rlshim."
            )
    raise UnsupportedError(
        f"{text!r} names no Ray release that rlshim knows. Write one such as 2.6 or 2.6.3, from "
        f"{describe(RELEASES, skip_gaps=False)}."
    )


def describe(releases: tuple[Release, ...] | list[Release], *, skip_gaps: bool = True) -> str:
    """Return runs of releases in words, such as `1.11-2.2, 2.6`."""
    runs: list[list[Release]] = []
    for release in releases:
        if runs and _follows(release, runs[-1][-1], skip_gaps):
            runs[-1].append(release)
        else:
            runs.append([release])
    names = (run[0].name if len(run) == 1 else f"{run[0].name}-{run[-1].name}" for run in runs)
    return ", ".join(names) or "none"


def _follows(release: Release, earlier: Release, skip_gaps: bool) -> bool:
    if skip_gaps:  # Ray never published 2.13-2.19 or 2.25-2.29
        return RELEASES.index(release) == RELEASES.index(earlier) + 1
    return release.minor == (earlier.minor[0], earlier.minor[1] + 1)
