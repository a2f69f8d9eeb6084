"""Says what is wrong with the installed Ray. It reads metadata, so Ray need not import."""

from __future__ import annotations

import platform
import shlex
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement

from rlshim._releases import dependencies
from rlshim._releases.profile import Profile
from rlshim._releases.support import FEATURES, stacks_of, support_in, target_faults
from rlshim._releases.table import NEWEST, Release
from rlshim._types import Json
from rlshim.errors import UnsupportedError

_IMPORT_TIMEOUT = 300


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _problem(package: str, found: str | None, needed: str, symptom: str) -> Json:
    fix = f"pip install {shlex.quote(needed)}"
    if needed == dependencies.MALFORMED_GYM:
        fix = f"rlshim constraints {_version('ray')} -o constraints.txt && {fix} -c constraints.txt"
    return {"package": package, "found": found, "needed": needed, "symptom": symptom, "fix": fix}


def _problems(release: Release) -> list[Json]:
    """At most one for each package. A known bound goes first, since it names the symptom."""
    wanted = [(b.requirement, b.symptom, b.undeclared) for b in dependencies.bounds_for(release)]
    bounds = {Requirement(text).name: Requirement(text).specifier for text, _, _ in wanted}
    for requirement in dependencies.declared_for_rllib(metadata.requires("ray")):
        both = requirement.specifier & bounds.get(requirement.name, "")
        wanted.append((f"{requirement.name}{both}", "ray[rllib] requires it", True))
    problems: dict[str, Json] = {}
    for text, symptom, is_required in wanted:
        needed = Requirement(text)
        found = _version(needed.name)
        if not needed.specifier.contains(found, prereleases=True) if found else is_required:
            problems.setdefault(needed.name, _problem(needed.name, found, text, symptom))
    return list(problems.values())


def _import_error() -> str | None:
    command = [sys.executable, "-c", "import ray.rllib"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_IMPORT_TIMEOUT)
    except subprocess.TimeoutExpired:
        return f"it did not finish in {_IMPORT_TIMEOUT} s"
    lines = [line for line in done.stderr.splitlines() if "Error" in line and line[:1].isalpha()]
    return (lines or [f"exit code {done.returncode}"])[-1] if done.returncode else None


def _quirks(profile: Profile) -> list[str]:
    common = [name for name in FEATURES if name.islower()] + ["APPO", "IMPALA", "DQN", "SAC"]
    answers = (
        support_in(profile, feature, stack) for stack in stacks_of(profile) for feature in common
    )
    quirks = list(dict.fromkeys(answer.reason for answer in answers if not answer))
    if profile.is_newer_than_known:
        quirks.append(
            f"It is newer than any release that rlshim knows, and is treated as {NEWEST.name}."
        )
    return quirks


def diagnose() -> Json:
    ray = _version("ray")
    report: Json = {
        "python": platform.python_version(),
        "ray": ray,
        "torch": _version("torch"),
    }
    report.update(stacks=[], quirks=[], wrong_targets=[], import_error=None)
    try:
        profile = Profile(ray or "0")
    except UnsupportedError:
        problem = _problem(
            "ray",
            ray,
            "ray[rllib]>=1.11",
            "rlshim needs Ray 1.11 or later. If an old one fails to install, see `rlshim constraints`",
        )
        return {**report, "problems": [problem], "ok": False}
    problems = _problems(profile.release)
    error = _import_error()
    return {
        **report,
        "stacks": stacks_of(profile),
        "quirks": _quirks(profile),
        "wrong_targets": list(target_faults(profile)),
        "problems": problems,
        "import_error": error,
        "ok": not problems and error is None,
    }


def as_text(report: Json) -> str:
    lines = [f"Ray {report['ray'] or 'is not installed'}, Python {report['python']}"]
    if report["stacks"]:
        lines.append(f"API stacks: {', '.join(report['stacks'])}")
        lines.append(f"torch: {report['torch'] or 'not installed; training needs it'}")
        lines.append(f"import ray.rllib: {report['import_error'] or 'works'}")
    lines += [f"Quirk: {quirk}" for quirk in report["quirks"]]
    lines += [f"Wrong target under RLlib's own config: {x}" for x in report["wrong_targets"]]
    for problem in report["problems"]:
        found = problem["found"] or "is missing"
        lines.append(f"Problem: {problem['package']} {found}; needs {problem['needed']}")
        lines += [f"  why: {problem['symptom']}", f"  fix: {problem['fix']}"]
    if report["import_error"] and not report["problems"]:
        lines.append(
            "No known cause fits. Reinstall under the constraints that "
            f"`rlshim constraints {report['ray']} --locked` prints."
        )
    return "\n".join([*lines, "OK" if report["ok"] else "Not OK"])
