"""What one tox environment's run leaves behind, and the table that such records make."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterable, Sequence

from packaging.version import Version

from rlshim.errors import ToolingError

NAME = "rlshim-result.json"
VARIABLE = "RLSHIM_RESULT_FILE"  # tells the pytest plugin where the record is


def write(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


def read(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        Version(record["ray"]), record["env"], record["python"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ToolingError(f"{path} is not a whole record ({error!r}). Run tox again.") from error
    return record


def update(path: Path, changes: dict[str, Any]) -> None:
    write(path, {**read(path), **changes})


def in_order(records: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(records, key=lambda record: (Version(record["ray"]), record["env"]))


def verdict(record: dict[str, Any]) -> str:
    return {True: "passed", False: "FAILED", None: "unfinished"}[record.get("passed")]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])


def stack_cell(record: dict[str, Any], stack: str) -> str:
    counts = record.get("stacks", {}).get(stack, {})
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "not run"


def table(records: Iterable[dict[str, Any]]) -> str:
    return markdown(
        ("Environment", "Ray", "Python", "Result", "Old API stack", "New API stack"),
        (
            (
                r["env"],
                r["ray"],
                r["python"],
                verdict(r),
                stack_cell(r, "old"),
                stack_cell(r, "new"),
            )
            for r in in_order(records)
        ),
    )
