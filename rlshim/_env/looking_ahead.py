"""Steps an env on after all its agents have ended, while it says that the episode is not over."""

from __future__ import annotations

import contextlib
import copy
import enum
from typing import Callable, Container

import numpy as np

from rlshim._env.buffer import PATIENCE
from rlshim._env.lives import Lives
from rlshim._types import ALL, AgentID, ByAgent, Step

LONGEST_WAIT = 100  # steps in a row in which nothing happens


class Finding(enum.Enum):
    COMEBACK = enum.auto()  # an agent comes back
    PAYOUT = enum.auto()  # rewards follow, and then the episode ends
    NOTHING = enum.auto()  # the episode ends, and another may go on otherwise
    FORGETS = enum.auto()  # the env never says that an episode is over


def steps_ahead(
    step_env: Callable[[ByAgent], Step], lives: Lives | None, ended: Container[AgentID]
) -> tuple[list[Step], Finding]:
    """Return the steps that still belong to the episode. Without `lives`, nobody can come back."""
    steps: list[Step] = []
    paid, has_ended = 0, False  # the steps up to the latest reward
    with contextlib.suppress(Exception):  # it may refuse to step on
        while not has_ended and len(steps) < min(paid + LONGEST_WAIT, PATIENCE):
            steps.append(step := copy.deepcopy(step_env({})))
            if lives and lives.returning(step, ended):
                return steps, Finding.COMEBACK
            if any(np.any(reward) for reward in step[1].values()):
                paid = len(steps)
            has_ended = bool(step[2].get(ALL) or step[3].get(ALL))
    if not paid:
        return [], Finding.NOTHING if has_ended else Finding.FORGETS
    if has_ended:
        return steps, Finding.PAYOUT
    if len(steps) == PATIENCE:  # it pays in every step, whether or not anyone plays
        return [], Finding.FORGETS
    steps[paid - 1][2][ALL] = True
    return steps[:paid], Finding.PAYOUT
