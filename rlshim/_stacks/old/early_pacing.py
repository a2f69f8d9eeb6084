"""Paces DQN and SAC on Ray 1.x, where no plain `training_intensity` can do it.

These releases divide the intensity by an estimate, and use the quotient as the number of updates
without rounding it. Ray 1.13 then fails on any float, and Ray 1.11 and 1.12 divide only once, at
build. So the intensity is an object here, which answers that division with what is wanted.
"""

from __future__ import annotations

from typing import Callable, ContextManager

from rlshim._helpers import replaced
from rlshim._hooks import Order, hook
from rlshim._learning.pace import Pace
from rlshim._releases.members import name_of
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.state import algorithm_state
from rlshim._stacks.steps import current_steps
from rlshim._types import Algorithm, Settings


class _GivesQuotient:
    """Takes the place of the intensity, and gives one quotient whatever it is divided by."""

    def __init__(self, quotient: object) -> None:
        self._quotient = quotient

    def __truediv__(self, estimate: float) -> object:
        return self._quotient


class _UpdatesOfEachRound:
    """Takes the place of an execution plan's weight, which RLlib turns into an int in each round."""

    def __init__(self, algo: Algorithm, pace: Pace) -> None:
        self._algo, self._pace, self._steps = algo, pace, 0

    def start_iteration(self, algo: Algorithm, step: Callable[[], object]) -> object:
        """A restore may have moved the count since the last one."""
        self._steps = current_steps(algo)
        return step()

    def __int__(self) -> int:
        note_run(self._algo, Correction.PACE)
        before, self._steps = self._steps, current_steps(self._algo)
        self._pace.note(self._steps - before)
        return self._pace.plan(must_update=False)[1]

    def __sub__(self, whole_part: int) -> float:
        """RLlib takes what is left for the chance of one more update."""
        return 0.0


def _asking_for(algo: Algorithm, updates: object) -> Settings:
    """With no remote runner, RLlib's estimate would divide by zero."""
    workers = algo.config["num_workers"] or 1
    return {"training_intensity": _GivesQuotient(updates), "num_workers": workers}


def round_by_quotient(algo: Algorithm, samples: int, updates: int) -> ContextManager[None]:
    return replaced(algo.config, **_asking_for(algo, updates))


def pace_execution_plan(algo: Algorithm, pace: Pace) -> None:
    algorithm_state(algo).is_paced = True
    weight = _UpdatesOfEachRound(algo, pace)
    hook(algo, name_of("Algorithm.training_step"), weight.start_iteration, Order.CORRECTION)
    config = {**algo.config, **_asking_for(algo, weight)}
    algo.train_exec_impl = algo.execution_plan(
        algo.workers, config, **algo._kwargs_for_execution_plan()
    )
