"""What the checker found: faults, and the habits of an env that rlshim's adapter repairs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator

import numpy as np

from rlshim._env.buffer import TransitionBuffer
from rlshim._types import ALL, COMMON, AgentID, Step

KINDS = (
    *("bad mask", "bad reward", "comeback", "crash", "endless episode", "late reward", "no space"),
    *("not finite", "not reproducible", "out of range", "respawn", "team reward"),
    *("unclaimed reward", "unknown agent", "wrong observation", "held ending", "uneven cut"),
)
_SHOWN = 25  # findings printed for each section
# kind: what RLlib expects, and what rlshim does
REPAIRS = {
    "dtype": ("the space's dtype", "rlshim casts it"),
    "reused array": ("a new array for each step", "rlshim copies it"),
    "old protocol": ("five values from step()", "rlshim translates them"),
    "undeclared agents": ("`possible_agents`", "rlshim learns the ids as they appear"),
    "reward type": ("a number", "rlshim converts it to a float"),
    "missing reward": ("a reward with each next observation", "rlshim gives 0"),
    "early reward": ("rewards only after a first action", "rlshim adds it to the first transition"),
    "late reward": ("no reward after an ending", "rlshim adds it to the last transition"),
    "team reward": ("rewards keyed by agent", "rlshim gives it to each living agent"),
    "listed after ending": ("silence about an ended agent", "rlshim drops the entries"),
    "no last observation": ("an observation with each ending", "rlshim repeats the one before"),
    "missing __all__": ('a "__all__" flag', "rlshim ends the episode with its last agent"),
    "stray info": ("infos for observed agents", "rlshim keeps it for the next observation"),
    "empty step": ("an agent to act", "rlshim plays on until one is asked"),
}


@dataclass(frozen=True)
class Finding:
    """The first time that something happened to one agent at one path. Step 0 is the reset."""

    kind: str
    agent: AgentID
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
    """What `check_env` found. Print it to read it.

    A finding has `kind`, `agent`, `episode`, `step`, `path`, `expected`, `found` and `fix`.
    """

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


def repairs_in(step: Step, buffer: TransitionBuffer) -> Iterator[tuple[str, AgentID, str]]:
    """Kind, agent and what was found, for a step that the transition buffer has not recorded yet."""
    observations, rewards, terminateds, truncateds, infos = step
    over = terminateds.get(ALL) or truncateds.get(ALL)
    if buffer.step >= 0 and ALL not in terminateds:
        yield "missing __all__", None, "none"
    if not observations and not over:
        yield "empty step", None, "no observations"
    for agent, reward in rewards.items():
        if reward is None or isinstance(reward, (np.ndarray, bool)):
            yield "reward type", agent, type(reward).__name__
        if agent not in buffer.living and agent not in buffer.ended and np.any(reward):
            yield "early reward", agent, f"a reward of {reward}"
    for agent in observations:
        if agent in buffer.ended:
            yield "listed after ending", agent, "an observation"
        elif agent in buffer.living and agent not in rewards:
            yield "missing reward", agent, "none"
    for agent in buffer.living:
        ends = over or terminateds.get(agent) or truncateds.get(agent)
        if ends and observations.get(agent) is None:
            yield "no last observation", agent, "none"
    for agent in infos:
        if agent not in observations and agent != COMMON:
            yield "stray info", agent, "an info and no observation"
