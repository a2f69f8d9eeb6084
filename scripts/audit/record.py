"""Keeps the results of all releases in one file, with the releases of each result as a span."""

from __future__ import annotations

import fcntl
import json
from typing import Dict

from rlshim.releases.audit import FILE
from rlshim.releases.span import Span
from rlshim.releases.table import RELEASES, Release, describe

Results = Dict[str, Dict[str, Dict[str, str]]]  # by section, group and key


def update(release: Release, results: Results) -> None:
    with FILE.open("r+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)  # releases are audited in parallel
        stored = json.load(stream)
        sections = [
            f"{json.dumps(name)}: {_as_text(_merged(stored[name], release, results[name]))}"
            for name in sorted(stored)
        ]
        stream.seek(0)
        stream.write("{\n" + ",\n".join(sections) + "\n}\n")
        stream.truncate()


def _merged(
    stored: dict[str, dict[str, str]], release: Release, found: dict[str, dict[str, str]]
) -> dict[str, dict[str, str]]:
    fresh = {f"{group} {key}": x for group, keys in found.items() for key, x in keys.items()}
    merged = {}
    for name in sorted({*stored, *fresh}):
        spans = {result: Span(text) for result, text in stored.get(name, {}).items()}
        releases: dict[str, list[Release]] = {}
        for each in RELEASES:
            earlier = next((x for x, span in spans.items() if each.minor in span), None)
            result = fresh.get(name) if each == release else earlier
            if result is not None:
                releases.setdefault(result, []).append(each)
        if releases:
            merged[name] = {result: describe(having) for result, having in releases.items()}
    return merged


def _as_text(entries: dict[str, dict[str, str]]) -> str:
    """One line for each entry, so that a change shows in a diff."""
    lines = (f" {json.dumps(name)}: {json.dumps(spans)}" for name, spans in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}"
