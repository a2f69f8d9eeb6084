"""Record the last tox runs in results/, and regenerate compat_matrix.md: `tox -e matrix`."""

from __future__ import annotations

import itertools
import json
import re
import sys
from pathlib import Path
from typing import Any

from rlshim._cli import records
from rlshim._releases.profile import Profile
from rlshim._releases.support import STACK_NAMES, stacks_of, support_in
from rlshim._releases.table import RELEASES, Release, describe
from scripts import findings
from scripts.digest import source_digest

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
FEATURES = {
    "Envs": (
        *("declarations", "spaces", "import_alone", "autowrap", "adapter", "foreign_envs"),
        *("env_apis", "env_runners", "rewards", "check_env"),
    ),
    "Training": (
        "config",
        "config_api",
        "settings",
        "algorithms",
        "results",
        "callbacks",
        "actor",
        "asked_for",
        "gpu",
    ),
    "Value targets": ("targets", "updates"),
    "Any space": ("any_space", "varying_spaces", "reported_faults"),
    "Batched, respawning": ("batched", "respawning"),
    "Datasets": ("recording", "datasets"),
    "Masks, networks": ("masks", "networks", "default_network", "rllibs_models"),
    "Self-play": ("league",),
    "Checkpoints": (
        "checkpoints",
        "exact_restores",
        "weights",
        "stored_projects",
        "storage",
        "deploy",
        "onnx",
        "cluster",
    ),
    "Tune, examples": ("examples", "tune", "saved_configs", "train_command"),
    "Old scripts": ("old_api",),
    "Table": ("table_probes", "table_trials", "audit", "findings"),
}
PASSED = ("passed", "passed, with earlier tests")
ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
FINDINGS = RESULTS / "findings" / "by_release.json"
INTRODUCTION = """\
# What RLlib gets wrong, and where rlshim has been tested

Each cell comes from [a probe](#how-the-probes-work) that ran on the real release.
"""
SUITE = """\
## The test suite

Each record in `results/` is a run on that real release, with real torch, on Linux x86-64. This page is
generated from them by `tox -e matrix`, for the source with the digest `{digest}`. That covers the
library, its locks, the tests and the examples. A run on an earlier library does not count.
"""


def reason_of(skip: str) -> str:
    text = re.sub(r"Ray \d[\d.]*\d (has|does)", r"this Ray \1", skip.replace("Skipped: ", ""))
    text = re.sub(r"; found \d[\d.]*\d", "", text)
    return text if text.startswith(("refused", "not run")) else f"not run: {text}"


def cell(record: dict[str, Any] | None, files: tuple[str, ...], notes: list[str]) -> str:
    outcomes: dict[str, int] = {}
    for name in files:
        for outcome, count in (record or {}).get("files", {}).get(f"test_{name}", {}).items():
            outcomes[outcome] = outcomes.get(outcome, 0) + count
    if "failed" in outcomes:
        return "**FAILED**"
    reasons = sorted({reason_of(o) for o in outcomes if o != "passed"})
    notes.extend(reason for reason in reasons if reason not in notes)
    marks = ",".join(map(str, sorted(notes.index(reason) + 1 for reason in reasons)))
    return ("passed" if "passed" in outcomes else "not run") + (
        f" <sup>{marks}</sup>" * bool(marks)
    )


def with_age(found: dict[str, dict[str, Any]], digest: str) -> dict[str, dict[str, Any]]:
    """Each record with what has changed since its run: "library", "tests" or nothing."""
    libraries = {r.get("library") for r in found.values() if r.get("digest") == digest} - {None}

    def changed(record: dict[str, Any]) -> str | None:
        if record.get("digest") == digest:
            return None
        return "tests" if record.get("library") in libraries else "library"

    return {name: {**record, "changed": changed(record)} for name, record in found.items()}


def verdict(record: dict[str, Any] | None) -> str:
    if record is None:
        return "not run"
    outcome = "passed" if record["passed"] else "**FAILED**"
    if record["changed"] == "library":
        return f"{outcome} on an earlier library"
    if record["changed"]:
        outcome += ", with earlier tests"
    files = {f"test_{name}" for names in FEATURES.values() for name in names}
    files.remove("test_onnx")  # only some environments install onnx
    return outcome if files <= set(record["files"]) else "not run"


def overview(own: dict[Release, dict[str, Any] | None]) -> str:
    """One row for each run of releases that are alike."""

    def facts(release: Release) -> tuple[str, ...]:
        profile, record = Profile(release.version), own[release]
        old, new = (
            ", ".join(name for name in ALGORITHMS if support_in(profile, name, stack)) or "none"
            for stack in STACK_NAMES
        )
        python = record["python"] if record else ""
        return verdict(record), python, profile.space_library, old, new

    header = ("Ray", "Suite", "Python", "Spaces", "Old API stack", "New API stack")
    runs = itertools.groupby(own, facts)
    return records.markdown(header, [(describe(list(run)), *alike) for alike, run in runs])


def release_row(version: str, record: dict[str, Any] | None, notes: list[str]) -> list[str]:
    if record and record["changed"] == "library":
        record = None
    profile, files = Profile(version), (record or {}).get("files", {})
    tests = str(sum(outcomes.get("passed", 0) for outcomes in files.values()))
    cells = [cell(record, names, notes) for names in FEATURES.values()]
    python = record["python"] if record else ""
    return [version, python, profile.space_library, ", ".join(stacks_of(profile)), tests, *cells]


def render(digest: str) -> str:
    found = with_age({path.stem: records.read(path) for path in RESULTS.glob("*.json")}, digest)
    probed = json.loads(FINDINGS.read_text())
    notes: list[str] = []
    own = {release: found.pop(f"ray{release.name}", None) for release in RELEASES}
    rows = [release_row(release.version, record, notes) for release, record in own.items()]
    others = records.in_order(found.values())
    suites = [r for r in others if "test_table_probes" in r.get("files", {})]
    rows += [release_row(record["ray"], record, notes) for record in suites]
    passed = [release for release, record in own.items() if verdict(record) in PASSED]
    special = [
        (
            r["env"],
            r["ray"],
            r["python"],
            cell(r, tuple(n[5:] for n in r.get("files", {})), notes),
            f"earlier {r['changed']}" if r["changed"] else "this one",
        )
        for r in others
        if r not in suites
    ]
    parts = [
        INTRODUCTION,
        findings.table(probed, briefly=True),
        findings.coverage(probed),
        findings.METHOD,
        findings.table(probed, briefly=False),
        SUITE.format(digest=digest),
        f"**On this library, the suite passed on {len(passed)} of {len(RELEASES)} releases"
        + (f": {describe(passed)}.**\n" if passed else ".**\n"),
        overview(own) + "\n",
        *(f"With Python {r['python']} on Ray {r['ray']}: {verdict(r)}.\n" for r in suites),
        "### Each release\n",
        "A number leads to what was refused or not run there. Such tests count as no pass.\n",
        records.markdown(("Ray", "Python", "Spaces", "API stacks", "Tests", *FEATURES), rows)
        + "\n",
        "### Weights across releases, and reported set-ups and published envs with their packages\n",
        "[Contributing](docs/contributing.md#tests) says what these environments run.\n",
        records.markdown(("tox environment", "Ray", "Python", "Result", "Source"), special) + "\n",
        "### Notes\n",
        "".join(f"{number}. {note}\n" for number, note in enumerate(notes, 1)),
    ]
    return "\n".join(parts)


def copy_records(work_dir: Path) -> None:
    probed = json.loads(FINDINGS.read_text())
    for record in map(records.read, work_dir.glob(f"*/{records.NAME}")):
        found = record.pop("findings", None)
        if found and record["env"].startswith("ray"):
            probed[record["env"].removeprefix("ray")] = found
        if "passed" in record and record.get("whole"):
            records.write(RESULTS / f"{record['env']}.json", record)
    records.write(FINDINGS, probed)


if __name__ == "__main__":
    copy_records(Path(sys.argv[1]))
    (ROOT / "compat_matrix.md").write_text(render(source_digest()))
