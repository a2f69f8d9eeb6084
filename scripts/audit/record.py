"""Keeps what all releases showed in `observed.json`, and ships the verdicts on that."""

from __future__ import annotations

import fcntl
import json
from pathlib import Path
from typing import Dict

from rlshim._releases.audit import FILE
from rlshim._releases.table import RELEASES, Release, Span, describe
from scripts.audit.judge import judged

OBSERVED = Path(__file__).with_name("observed.json")
Entries = Dict[str, Dict[str, str]]  # by "group key", then by result: the releases as a span


def update(release: Release, observed: Entries, defaults: Entries) -> None:
    """Both are by group, and then by key."""
    with OBSERVED.open("r+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)  # releases are audited in parallel
        merged = _merged(json.load(stream), release, observed)
        stream.seek(0)
        stream.write(as_text(merged) + "\n")
        stream.truncate()
        ship(merged, _merged(json.loads(FILE.read_bytes())["defaults"], release, defaults))


def ship(observed: Entries, defaults: Entries) -> None:
    FILE.write_text(
        f'{{\n"defaults": {as_text(defaults)},\n"verdicts": {as_text(verdicts(observed))}\n}}\n'
    )


def verdicts(observed: Entries) -> Entries:
    found = {}
    for name, spans in observed.items():
        _, stack, key = name.split()
        seen = _by_release(spans)
        if name == "PPO new output":  # it ran with rlshim's runner, which gives way to `output`
            seen.update(_by_release(observed["APPO new output"]))
        found[name] = _as_spans({release: judged(x, stack, key) for release, x in seen.items()})
    return found


def _by_release(spans: dict[str, str]) -> dict[Release, str]:
    parsed = {result: Span(text) for result, text in spans.items()}
    return {each: x for x, span in parsed.items() for each in RELEASES if each.minor in span}


def _as_spans(results: dict[Release, str | None]) -> dict[str, str]:
    in_order = dict.fromkeys(filter(None, map(results.get, RELEASES)))
    return {x: describe([each for each in RELEASES if results.get(each) == x]) for x in in_order}


def _merged(stored: Entries, release: Release, found: Entries) -> Entries:
    fresh = {f"{group} {key}": x for group, keys in found.items() for key, x in keys.items()}
    merged = {
        name: _as_spans({**_by_release(stored.get(name, {})), release: fresh.get(name)})
        for name in sorted({*stored, *fresh})
    }
    return {name: spans for name, spans in merged.items() if spans}


def as_text(entries: Entries) -> str:
    """One line for each entry, so that a change shows in a diff."""
    lines = (f" {json.dumps(name)}: {json.dumps(spans)}" for name, spans in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}"


if __name__ == "__main__":  # after an edit of judge.py
    ship(json.loads(OBSERVED.read_bytes()), json.loads(FILE.read_bytes())["defaults"])
