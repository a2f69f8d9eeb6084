"""Record the last tox runs in results/, and regenerate compat_matrix.md: `tox -e matrix`."""

from __future__ import annotations

import itertools
import re
import sys
from pathlib import Path
from typing import Any

from rlshim._cli import records
from rlshim._releases.profile import Profile
from rlshim._releases.support import STACK_NAMES, stacks_of, support_in
from rlshim._releases.table import RELEASES, Release, describe
from scripts import findings, runs

ROOT = Path(__file__).parents[1]
Record = dict[str, Any]
FEATURES = {
    "Envs": (
        *("declarations", "spaces", "import_alone", "autowrap", "adapter", "foreign_envs"),
        *("helper_threads", "env_apis", "env_runners", "rewards", "check_env"),
    ),
    "Training": (
        "config",
        "config_api",
        "settings",
        "algorithms",
        "results",
        "progress",
        "callbacks",
        "actor",
        "asked_for",
        "gpu",
    ),
    "Value targets": ("targets", "updates", "critics", "shortcuts"),
    "Any space": ("any_space", "varying_spaces", "reported_faults"),
    "Batched, respawning": ("batched", "respawning"),
    "Datasets": ("recording", "datasets"),
    "Masks, networks": ("masks", "networks", "default_network", "rllibs_models"),
    "Own ideas": ("extra_losses", "rewritten_rewards", "layers", "external_envs"),
    "Together": ("pairs", "between_features", "failures", "portability"),
    "Self-play": ("league",),
    "Checkpoints": (
        "checkpoints",
        "exact_restores",
        "saved_folders",
        "weights",
        "stored_projects",
        "storage",
        "deploy",
        "onnx",
        "cluster",
    ),
    "Tune, examples": ("examples", "tune", "saved_configs", "train_command"),
    "Old scripts": ("old_api", "old_projects", "answers"),
    "Table": ("table_probes", "table_trials", "members", "audit", "findings"),
    "A changed Ray": ("renamed_members", "corrections", "hooked_methods", "lazy_stacks"),
    "Step counts": ("step_count",),
}
ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
INTRODUCTION = """\
# What RLlib gets wrong, and where rlshim has been tested

Each cell comes from [a probe](#how-the-probes-work) that ran on the real release.
"""
SUITE = """\
## The test suite

Each record in `results/` is a run on that real release, with real torch, on Linux x86-64. It names the
commit that it ran on, with a `+` if there were uncommitted changes, and stands until that run is
repeated. The *short check* tests rlshim's tables against the release, and repeats the probes above.
`tox -e matrix` generates this page.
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


def verdict(record: Record | None) -> str:
    if record is None:
        return "not run"
    return f"{'passed' if record['passed'] else '**FAILED**'} on `{record['commit']}`"


def summary(what: str, own: dict[Release, Record | None]) -> str:
    passed = [release for release, record in own.items() if record and record["passed"]]
    return (
        f"**{what} has passed on {len(passed)} of {len(RELEASES)} releases: {describe(passed)}.**\n"
    )


def overview(suites: dict[Release, Record | None], shorts: dict[Release, Record | None]) -> str:
    """Return one row for each run of releases that are alike."""

    def facts(release: Release) -> tuple[str, ...]:
        profile, record = Profile(release.version), suites[release]
        old, new = (
            ", ".join(name for name in ALGORITHMS if support_in(profile, name, stack)) or "none"
            for stack in STACK_NAMES
        )
        python = record["python"] if record else ""
        return verdict(record), verdict(shorts[release]), python, profile.space_library, old, new

    header = ("Ray", "Suite", "Short check", "Python", "Spaces", "Old API stack", "New API stack")
    alike_releases = itertools.groupby(suites, facts)
    return records.markdown(
        header, [(describe(list(run)), *alike) for alike, run in alike_releases]
    )


def release_row(version: str, record: Record | None, notes: list[str]) -> list[str]:
    files = record["files"] if record else {}
    tests = str(sum(outcomes.get("passed", 0) for outcomes in files.values()))
    cells = [cell(record, names, notes) for names in FEATURES.values()]
    run = [f"`{record['commit']}`", record["python"]] if record else ["", ""]
    return [version, *run, ", ".join(stacks_of(Profile(version))), tests, *cells]


def other_row(record: Record, notes: list[str]) -> list[str]:
    files = tuple(name.removeprefix("test_") for name in record.get("files", {}))
    result = "passed" if record["passed"] else "**FAILED**"
    if record["passed"] and files:
        result = cell(record, files, notes)
    return [record["env"], record.get("ray", ""), record["python"], result, f"`{record['commit']}`"]


def latest_findings(*candidates: Record | None) -> Record:
    """The first of those from one day counts."""
    having = [record for record in candidates if record and "findings" in record]
    return max(having, key=lambda record: record["date"])["findings"] if having else {}


def render(kept: dict[str, Record]) -> str:
    found = dict(kept)
    suites = {release: found.pop(f"ray{release.name}", None) for release in RELEASES}
    shorts = {release: found.pop(f"short-ray{release.name}", None) for release in RELEASES}
    probed = {each.name: latest_findings(shorts[each], suites[each]) for each in RELEASES}
    on_other_pythons = [record for name, record in found.items() if re.match(r"py\d+-ray", name)]
    notes: list[str] = []
    rows = [release_row(release.version, record, notes) for release, record in suites.items()]
    rows += [release_row(record["ray"], record, notes) for record in on_other_pythons]
    others = [other_row(each, notes) for each in found.values() if each not in on_other_pythons]
    parts = [
        INTRODUCTION,
        findings.table(probed, briefly=True),
        findings.coverage(probed),
        findings.METHOD,
        findings.table(probed, briefly=False),
        SUITE,
        summary("The suite", suites),
        summary("The short check", shorts),
        overview(suites, shorts) + "\n",
        *(
            f"With Python {r['python']} on Ray {r['ray']}: {verdict(r)}.\n"
            for r in on_other_pythons
        ),
        "### Each release\n",
        "A number leads to what was refused or not run there. Such tests count as no pass.\n",
        records.markdown(("Ray", "Commit", "Python", "API stacks", "Tests", *FEATURES), rows)
        + "\n",
        "### The other labels\n",
        "[Contributing](docs/contributing.md#tests) says what these environments run.\n",
        records.markdown(("tox environment", "Ray", "Python", "Result", "Commit"), others) + "\n",
        "### Notes\n",
        "".join(f"{number}. {note}\n" for number, note in enumerate(notes, 1)),
    ]
    return "\n".join(parts)


if __name__ == "__main__":
    runs.keep_all(Path(sys.argv[1]))
    (ROOT / "compat_matrix.md").write_text(render(runs.kept()))
