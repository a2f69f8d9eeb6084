"""Answers from the table of members, and checks that table against the installed Ray.

A member is named as `"Owner.name"`, under the name that the table has for it.
"""

from __future__ import annotations

import functools
from importlib.util import find_spec
from typing import Any, Iterator

from rlshim._releases.member_lookup import has_member, owner_at
from rlshim._releases.member_owners import OWNERS
from rlshim._releases.member_table import SECTIONS, Need, Section
from rlshim._releases.profile import installed_profile
from rlshim._releases.table import NEWEST, Minor, Span
from rlshim.errors import UnsupportedError

_ROWS = {member: row for section in SECTIONS for member, row in section.rows.items()}
_MOST_NAMED = 5


def path_on(minor: Minor, owner: str) -> str | None:
    """Return where that release keeps a class or module of the table, if it has it."""
    return next((path for span, path in OWNERS[owner].items() if minor in Span(span)), None)


def name_on(minor: Minor, member: str) -> str | None:
    """Return what that release calls a member, or None if it has none."""
    owner, _, name = member.partition(".")
    if path_on(minor, owner) is None:
        return None
    row = _ROWS[member]
    names = row if isinstance(row, dict) else {row: name}
    return next((own for span, own in names.items() if minor in Span(span)), None)


@functools.lru_cache(maxsize=None)
def _installed_name(member: str) -> str | None:
    return name_on(installed_profile().release.minor, member)


def has(member: str) -> bool:
    """Tell whether the installed release has a member, by the table."""
    return _installed_name(member) is not None


def name_of(member: str) -> str:
    """Return what the installed release calls a member that it has."""
    name = _installed_name(member)
    if name is None:
        raise LookupError(f"By rlshim's table, Ray {installed_profile().version} has no {member}.")
    return name


def names_of(*members: str) -> list[str]:
    """Return the names of those among these members that the installed release has."""
    return [name_of(member) for member in members if has(member)]


@functools.lru_cache(maxsize=None)
def owner_named(owner: str) -> Any:
    """Return a class or module of the table, as the installed Ray has it."""
    path = path_on(installed_profile().release.minor, owner)
    found = path and owner_at(path)
    if found is None:
        raise missing_member(path or owner)
    return found


def missing_member(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"Ray {installed_profile().version} has no {what}. rlshim relies on that, and could train "
        f"on wrong data without it. {way_back()}"
    )


def way_back() -> str:
    """Return the advice for an installed Ray that is not as rlshim knows it."""
    return (
        f"The newest Ray that is known to work is {NEWEST.version}. Upgrade rlshim, or run: "
        f'pip install "ray[rllib]=={NEWEST.version}"'
    )


def expected_members(section: Section) -> Iterator[tuple[str, str, str]]:
    """Yield each member that the installed Ray should have, with its owner's path and its own name."""
    minor = installed_profile().release.minor
    for member in section.rows:
        path, name = path_on(minor, member.partition(".")[0]), name_on(minor, member)
        if path and name:
            yield member, path, name


@functools.lru_cache(maxsize=None)
def require_members(need: Need, stack: str | None = None, algorithm: str | None = None) -> None:
    """Raise unless the installed Ray has each member that this use of it relies on."""
    missing = [
        f"{name} in {path.replace(':', '.').rstrip('.*')}"
        for section in SECTIONS
        if _is_needed(section, need, stack, algorithm)
        for _, path, name in expected_members(section)
        if not has_member(path, name)
    ]
    if len(missing) > _MOST_NAMED:
        missing[_MOST_NAMED:] = [f"{len(missing) - _MOST_NAMED} further members"]
    if missing:
        raise missing_member(", no ".join(missing))


def _is_needed(section: Section, need: Need, stack: str | None, algorithm: str | None) -> bool:
    if section.is_for_torch and not find_spec("torch"):
        return False
    is_for_algorithm = not section.algorithms or algorithm in section.algorithms
    return section.need in need and section.stack in (None, stack) and is_for_algorithm
