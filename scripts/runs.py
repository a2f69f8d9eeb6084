"""The record of one tox environment's run: on which commit it ran, and how it ended.

A record stays in `results/` until a later whole run of that environment replaces it.
"""

from __future__ import annotations

import datetime
import json
import subprocess
from pathlib import Path
from typing import Any

from rlshim._cli import records
from rlshim._releases.table import NEWEST

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
_RUN = "rlshim-run.json"  # in the environment's folder
_TESTED = ("rlshim", "tests", "examples", "scripts")


def commit(root: Path = ROOT) -> str:
    """Return the checkout's commit, with a `+` if what is tested differs from it."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True)
        return done.stdout.strip()

    has_changes = bool(git("status", "--porcelain", "--", *_TESTED))
    return (git("rev-parse", "--short=7", "HEAD") or "unknown") + ("+" if has_changes else "")


def start(env_dir: Path, python: str, *, is_whole: bool) -> None:
    today = datetime.date.today().isoformat()
    run = {"commit": commit(), "date": today, "python": python, "whole": is_whole}
    records.write(env_dir / _RUN, run)


def finish(env_dir: Path, *, has_passed: bool) -> None:
    if (env_dir / _RUN).exists():
        records.write(env_dir / _RUN, {**read(env_dir / _RUN), "passed": has_passed})


def read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes())


def keep(env_dir: Path, results: Path = RESULTS) -> None:
    """Copy the environment's last run to `results`, if it was whole and has ended."""
    run = read(env_dir / _RUN)
    if "passed" not in run or not run["whole"]:
        return
    outcomes = read(env_dir / records.NAME) if (env_dir / records.NAME).exists() else {}
    name = env_dir.name
    if "raynewest" in name:  # the record is of the release, which will not stay the newest
        minor = ".".join(outcomes.get("ray", NEWEST.version).split(".")[:2])
        name = name.replace("raynewest", f"ray{minor}")
    record = {**outcomes, **run, "env": name}
    del record["whole"]
    records.write(results / f"{name}.json", record)
    (env_dir / _RUN).unlink()  # or it could later replace a newer record


def keep_all(work_dir: Path, results: Path = RESULTS) -> None:
    for file in sorted(work_dir.glob(f"*/{_RUN}"), key=lambda each: each.stat().st_mtime):
        keep(file.parent, results)


def kept(results: Path = RESULTS) -> dict[str, dict[str, Any]]:
    return {file.stem: read(file) for file in sorted(results.glob("*.json"))}
