"""What one tox environment's run leaves behind, and the table that such records make."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Iterable, Sequence

from packaging.version import Version

from rlshim._types import Json
from rlshim.errors import ToolingError

NAME = "rlshim-result.json"
VARIABLE = "RLSHIM_RESULT_FILE"  # tells the pytest plugin where the record is


def write(path: Path, record: Json) -> None:
    path.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


def read(path: Path) -> Json:
    try:
        record = json.loads(path.read_bytes())
        _require_shape(record)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ToolingError(f"{path} is not a whole record ({error!r}). Run tox again.") from error
    return record


def _require_shape(record: Any) -> None:
    Version(record["ray"])
    tallies = [*record.get("stacks", {}).values(), *record.get("files", {}).values()]
    if not (
        all(isinstance(record[name], str) for name in ("env", "python"))
        and isinstance(record.get("passed", False), bool)
        and all(isinstance(count, int) for tally in tallies for count in tally.values())
    ):
        raise ValueError("a field has the wrong type")


def update(path: Path, changes: Json) -> None:
    write(path, {**read(path), **changes})


def in_order(records: Iterable[Json]) -> list[Json]:
    return sorted(records, key=lambda record: (Version(record["ray"]), record["env"]))


def verdict(record: Json) -> str:
    return {True: "passed", False: "FAILED", None: "unfinished"}[record.get("passed")]


def as_text(value: str) -> str:
    """So that Markdown shows it as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>&~|$]", r"\\\g<0>", " ".join(value.split()))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown: `as_text` makes them from text."""

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def stack_cell(record: Json, stack: str) -> str:
    counts = record.get("stacks", {}).get(stack, {})
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "not run"


def table(records: Iterable[Json]) -> str:
    rows = (
        (r["env"], r["ray"], r["python"], verdict(r), stack_cell(r, "old"), stack_cell(r, "new"))
        for r in in_order(records)
    )
    header = ("Environment", "Ray", "Python", "Result", "Old API stack", "New API stack")
    return markdown(header, ([as_text(cell) for cell in row] for row in rows))
