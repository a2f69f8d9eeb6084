"""What the checker found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

KINDS = (
    *("bad mask", "bad reward", "comeback", "crash", "endless episode", "late reward", "no space"),
    *("not finite", "not reproducible", "out of range", "respawn", "team reward"),
    *("unclaimed reward", "unknown agent", "wrong observation", "held ending", "uneven cut"),
)
_SHOWN = 25  # findings printed for each section


@dataclass(frozen=True)
class Finding:
    """The first time that something happened to one agent at one path. Step 0 is the reset."""

    kind: str
    agent: Any
    episode: int
    step: int
    path: str
    expected: str
    found: str
    fix: str

    def __str__(self) -> str:
        agent = "" if self.agent is None else f"agent {self.agent!r}, "
        where = f"{agent}episode {self.episode}, step {self.step}{self.path and ', '}{self.path}"
        return f"[{self.kind}] {where}: expected {self.expected}; found {self.found}. {self.fix}."


@dataclass
class Report:
    """`errors` would spoil training, `warnings` might, and `repairs` are rlshim's to handle."""

    env: str
    episodes: int = 0
    steps: int = 0
    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    repairs: list[Finding] = field(default_factory=list)
    ignored: list[Finding] = field(default_factory=list)  # errors and warnings that were waived
    # The value targets that this Ray gets wrong under RLlib's own config, for any env.
    wrong_targets: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{self.env}: {len(self.errors)} error(s) in {self.episodes} episode(s), "
            f"{self.steps} step(s)"
        ]
        sections = {
            "Errors": self.errors,
            "Warnings": self.warnings,
            "Repaired": self.repairs,
            "Ignored": self.ignored,
        }
        for title, findings in sections.items():
            if findings:
                lines += [f"{title}:", *(f"  {finding}" for finding in findings[:_SHOWN])]
            if len(findings) > _SHOWN:
                lines.append(f"  and {len(findings) - _SHOWN} more")
        if self.wrong_targets:
            lines.append(
                "Wrong value targets under RLlib's own config (rlshim's configs cure them):"
            )
        return "\n".join([*lines, *(f"  {text}" for text in self.wrong_targets)])
