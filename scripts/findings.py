"""The first part of compat_matrix.md: what the probes of tests/releases/test_findings.py found."""

from __future__ import annotations

from typing import Any, Iterator

from rlshim._cli import records
from rlshim._releases.support import STACK_NAMES
from rlshim._releases.table import RELEASES, Release, describe

TOPICS = {"transitions": "Transitions", "targets": "Value targets", "restores": "Restores"}
METHOD = """\
## How the probes work

Each runs plain RLlib and rlshim on the real release, in `tests/releases/test_findings.py`.

- **Transitions.** PPO samples four small envs with one habit each, and the rows are compared with
  the env's own log. A crash counts as wrong. A fifth env with no such habit must be right.
- **Value targets.** PPO, APPO, IMPALA, DQN and SAC teach a critic that never changes, in episodes
  that terminate or are truncated, with `lambda_=0.6` or `n_step=3`. Each row's target is compared
  with the true one. Plain RLlib is here its own Policy, Learner and replay buffer.
- **Restores.** All that PPO's learner holds is compared before a save and after a restore.
"""
Findings = dict[str, dict[str, Any]]  # by release, what its run recorded


def rows_of(findings: Findings) -> Iterator[tuple[Release, str, dict[str, dict[str, list[str]]]]]:
    for stack in STACK_NAMES:
        for release in RELEASES:
            found = findings.get(release.name, {}).get(stack, {})
            if found.keys() == TOPICS.keys():
                yield release, stack, found


def in_words(topic: str, faults: list[str], *, briefly: bool) -> str:
    if not faults:
        return "right"
    if topic == "restores":
        return "crash" if faults == ["a crash"] else f"lose {', '.join(faults)}"
    if briefly and topic == "transitions":
        return f"wrong in {len(faults)} of 4 envs"
    if briefly and len(faults) == 5:
        return "wrong in all five algorithms"
    return f"wrong {'with' if topic == 'transitions' else 'in'} {', '.join(faults)}"


def cells(found: dict[str, dict[str, list[str]]], *, briefly: bool) -> tuple[str, ...]:
    plain = [in_words(topic, found[topic]["plain"], briefly=briefly) for topic in TOPICS]
    wrong = [title for topic, title in TOPICS.items() if found[topic]["rlshim"]]
    return *plain, f"**WRONG: {', '.join(wrong)}**" if wrong else "all right"


def table(findings: Findings, *, briefly: bool) -> str:
    """One row for all the releases that are alike."""
    groups: dict[tuple[str, ...], list[Release]] = {}
    for release, stack, found in rows_of(findings):
        groups.setdefault((stack, *cells(found, briefly=briefly)), []).append(release)
    header = ("Ray", "API stack", *(f"Plain RLlib's {x.lower()}" for x in TOPICS.values()))
    rows = [(describe(releases), *alike) for alike, releases in groups.items()]
    return records.markdown((*header, "With rlshim"), rows) + "\n"


def coverage(findings: Findings) -> str:
    probed = {release for release, _, _ in rows_of(findings)}
    missing = [release for release in RELEASES if release not in probed]
    return f"Not probed: {describe(missing)}.\n" if missing else "All releases were probed.\n"
