"""Goes through a project's files, and reports."""

from __future__ import annotations

import difflib
import json
import os
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Iterator

from rlshim._cli.migrate.leftovers import leftovers_in
from rlshim._cli.migrate.notebooks import Notebook, place_in_cells
from rlshim._releases import audit
from rlshim._releases.settings import MODEL_KEYS
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._releases.table import NEWEST, Release
from rlshim._types import Json
from rlshim.errors import ToolingError


def migrate(path: Path, *, writes: bool) -> Json:
    """The diff of each file that changes, what is left to do, and the files that cannot be read."""
    if find_spec("libcst") is None:
        raise ToolingError('migrate needs libcst. Run: pip install "rlshim[migrate]"')
    if not path.exists():
        raise ToolingError(f"{path} does not exist. Give a project's folder, or one file.")
    report: Json = {"diffs": {}, "leftovers": [], "notes": [], "unreadable": []}
    for file in _python_files(path):
        try:
            _migrate_file(file, report, writes=writes)
        except Exception as error:  # whatever it is, it concerns this file alone
            why = " ".join(str(error).split())[:200]
            report["unreadable"].append({"file": str(file), "why": why})
    return report


def _migrate_file(file: Path, report: Json, *, writes: bool) -> None:
    from rlshim._cli.migrate.imports import rewritten

    data = file.read_bytes()
    notebook = Notebook(data) if file.suffix == ".ipynb" else None
    before = notebook.source if notebook else data
    after = rewritten(before) if re.search(b"ray|gym|numpy|collections", before) else before
    changed = notebook.with_source(after) if notebook else after
    kept = changed if writes else data
    source = Notebook(kept).source if notebook else kept
    left = leftovers_in(source)
    if changed != data:
        if writes:
            _overwrite(file.resolve(), data, changed)
        report["diffs"][str(file)] = _diff(file, data, changed)
    for each in left:
        place = place_in_cells(source, each.line) if notebook else {}
        entry = {"file": str(file), **each._asdict(), **place}
        report["notes" if each.is_note else "leftovers"].append(entry)
    if notebook:
        for cell in notebook.unreadable:
            report["unreadable"].append({"file": f"{file}, cell {cell},", "why": "it is no Python"})


def _python_files(path: Path) -> Iterator[Path]:
    """Without hidden folders and installed packages."""
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path):
        is_foreign = "pyvenv.cfg" in names or "conda-meta" in inner
        inner[:] = sorted(
            x for x in inner if not (is_foreign or x.startswith(".") or x == "site-packages")
        )
        yield from (
            Path(folder, x)
            for x in sorted(names)
            if x.endswith((".py", ".ipynb")) and not is_foreign
        )


def _diff(file: Path, before: bytes, after: bytes) -> str:
    old, new = (x.decode(errors="replace").splitlines() for x in (before, after))
    return "\n".join(difflib.unified_diff(old, new, str(file), str(file), lineterm=""))


def _overwrite(file: Path, before: bytes, after: bytes) -> None:
    """In place, so that it keeps its owner and its links. Until that is done, a copy lies beside it."""
    spare = file.with_name(f".{file.name}.rlshim")
    with file.open("r+b") as stream:
        shutil.copy(file, spare)
        try:
            stream.write(after)
            stream.truncate()
        except OSError:
            stream.seek(0)
            stream.write(before)
            stream.truncate()
            spare.unlink()
            raise
    spare.unlink()


def changed_defaults(release: Release) -> list[str]:
    """The hyperparameters that a script which states none of them had there, and has now."""
    lines = []
    for algorithm in MAIN_ALGORITHMS:
        then, now = (audit.defaults_in_effect(x.minor, algorithm) for x in (release, NEWEST))
        for path in sorted(then.keys() & now.keys()):
            name, _, key = path.partition(".")
            matters = audit.is_hyperparameter(release.minor, name) and (
                name != "model" or key in MODEL_KEYS
            )
            is_translated = name == "train_batch_size_per_learner" or "Prioritized" in str(
                then[path]
            )
            if then[path] != now[path] and (matters or name == "framework") and not is_translated:
                lines.append(
                    f"{algorithm}: {path} was {json.dumps(then[path])}, and is {json.dumps(now[path])}"
                )
    return lines


def _as_line(entry: Json) -> str:
    cell = f"cell {entry['cell']}:" if "cell" in entry else ""
    return f"{entry['file']}:{cell}{entry['line']}: {entry['what']}. {entry['route']}."


def as_text(report: Json, *, has_written: bool) -> str:
    count = len(report["diffs"])
    parts = [] if has_written else list(report["diffs"].values())
    if report["notes"]:
        parts.append("\n".join(["Good to know:", *map(_as_line, report["notes"])]))
    lines = list(map(_as_line, report["leftovers"]))
    lines += [
        f"{x['file']} was left as it is, since it cannot be read: {x['why']}"
        for x in report["unreadable"]
    ]
    parts += ["\n".join(["Left to do:", *lines])] if lines else []
    parts += (
        ["\n".join(["Defaults that differ:", *report["defaults"]])]
        if report.get("defaults")
        else []
    )
    done = (
        f"Rewrote {count} file(s)."
        if has_written
        else f"{count} file(s) would change. Add --write to change them."
    )
    return "\n\n".join([*parts, done if count else "No import has to change."])
