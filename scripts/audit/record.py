"""Keeps what each release showed in `observed/`, and ships the verdicts on that."""

from __future__ import annotations

import json
from pathlib import Path

from rlshim._releases.audit import DEFAULTS, Audit, audit_of, file_of, read
from rlshim._releases.table import RELEASES, Release
from scripts.audit.judge import judged

OBSERVED = Path(__file__).with_name("observed")


def update(release: Release, observed: Audit, defaults: Audit) -> None:
    write(file_of(release, OBSERVED), observed)
    write(file_of(release), {**defaults, **verdicts(observed)})


def verdicts(observed: Audit) -> Audit:
    seen = {group: dict(keys) for group, keys in observed.items()}
    if ("new", "APPO") in seen:  # PPO ran with rlshim's runner, which gives way to `output`
        seen["new", "PPO"]["output"] = seen["new", "APPO"]["output"]
    return {
        (stack, algorithm): {key: judged(result, stack, key) for key, result in keys.items()}
        for (stack, algorithm), keys in seen.items()
    }


def write(file: Path, audit: Audit) -> None:
    """Each key gets one line, so that a diff of two releases shows what has changed."""
    sections: dict[str, dict[str, dict[str, str]]] = {}
    for (section, algorithm), keys in sorted(audit.items()):
        for key, result in keys.items():
            results = sections.setdefault(section, {}).setdefault(key, {})
            results[result] = f"{results.get(result, '')} {algorithm}".strip()
    blocks = []
    for section, keys_of_section in sections.items():
        rows = sorted(keys_of_section.items())
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(results)}" for key, results in rows)
        blocks.append(f'"{section}": {{\n{lines}\n}}')
    file.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def judge_again(release: Release) -> None:
    shipped = audit_of(release.minor)
    defaults = {group: keys for group, keys in shipped.items() if group[0] == DEFAULTS}
    update(release, read(file_of(release, OBSERVED)), defaults)


if __name__ == "__main__":  # after an edit of judge.py
    for each in RELEASES:
        judge_again(each)
