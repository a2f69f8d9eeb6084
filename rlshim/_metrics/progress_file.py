"""Writes `progress.csv`. In Ray's own, the first result fixes the columns for ever."""

from __future__ import annotations

import csv
import shutil
from pathlib import Path

from rlshim._types import Json

_TEXT: Json = {"newline": "", "encoding": "utf-8"}


def add_row(folder: str, result: Json) -> None:
    from ray.tune.utils import flatten_dict

    file = Path(folder, "progress.csv")
    row = flatten_dict({name: x for name, x in result.items() if name != "config"}, delimiter="/")
    with file.open("a+", **_TEXT) as stream:
        stream.seek(0)
        columns = next(csv.reader(stream), [])
    known = set(columns)
    new = [name for name in row if name not in known]
    if new:
        _write_header(file, [*columns, *new])
    with file.open("a", **_TEXT) as stream:
        csv.DictWriter(stream, [*columns, *new]).writerow(row)


def _write_header(file: Path, columns: list[str]) -> None:
    """Earlier rows stay shorter, which readers take for empty cells."""
    partial = file.with_suffix(".partial")
    with file.open(**_TEXT) as old, partial.open("w", **_TEXT) as new:
        next(csv.reader(old), None)
        csv.writer(new).writerow(columns)
        shutil.copyfileobj(old, new)
    partial.replace(file)
