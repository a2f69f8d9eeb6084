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
    from libcst import ParserSyntaxError

    from rlshim._cli.migrate.imports import rewritten

    report: Json = {"diffs": {}, "leftovers": [], "unreadable": []}
    for file in _python_files(path):
        try:
            before = file.read_bytes()
            after = rewritten(before) if re.search(b"ray|gym|numpy|collections", before) else before
            left = leftovers_in(after if writes else before)
        except (ParserSyntaxError, SyntaxError, ValueError, OSError) as error:
            report["unreadable"].append(
                {"file": str(file), "why": " ".join(str(error).split())[:200]}
            )
            continue
        report["leftovers"] += [{"file": str(file), **each._asdict()} for each in left]
        if after != before:
            report["diffs"][str(file)] = _diff(file, before, after)
            if writes:
                _replace(file.resolve(), after)
    return report


def _python_files(path: Path) -> Iterator[Path]:
    """Without hidden folders and installed packages."""
    if path.is_file():
        yield path
    for folder, inner, names in os.walk(path):
        is_foreign = "pyvenv.cfg" in names or "conda-meta" in inner
        inner[:] = sorted(
            x for x in inner if not (is_foreign or x.startswith(".") or x == "site-packages")
        )
        yield from (Path(folder, x) for x in sorted(names) if x.endswith(".py") and not is_foreign)


def _diff(file: Path, before: bytes, after: bytes) -> str:
    old, new = (x.decode(errors="replace").splitlines() for x in (before, after))
    return "\n".join(difflib.unified_diff(old, new, str(file), str(file), lineterm=""))


def _replace(file: Path, data: bytes) -> None:
    """If it fails, the file stays whole."""
    partial = file.with_name(f".{file.name}.rlshim")
    partial.write_bytes(data)
    shutil.copymode(file, partial)
    partial.replace(file)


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


def as_text(report: Json, *, has_written: bool) -> str:
    count = len(report["diffs"])
    parts = [] if has_written else list(report["diffs"].values())
    lines = [f"{x['file']}:{x['line']}: {x['what']}. {x['route']}." for x in report["leftovers"]]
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
