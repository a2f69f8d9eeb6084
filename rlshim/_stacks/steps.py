"""Keeps an algorithm's one count of env steps. Metrics, schedules, the pace and checkpoints read it.

The env runners count their steps, and the count is settled from theirs after each iteration. Within
an iteration it moves on by the steps that have arrived at RLlib's algorithm since.
"""

from __future__ import annotations

from rlshim._stacks.choice import stack_of
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm


def settle_steps(algo: Algorithm, steps: int) -> None:
    state = algorithm_state(algo)
    state.settled_steps = steps
    state.arrived_when_settled = stack_of(algo).learner.steps_arrived(algo)


def settled_steps(algo: Algorithm) -> int:
    """Return the count as the last result or the restored checkpoint has it."""
    settled = algorithm_state(algo).settled_steps
    if settled is None:  # RLlib's own config has built it, so RLlib's count is the only one
        return stack_of(algo).learner.rllibs_steps(algo)
    return settled


def current_steps(algo: Algorithm) -> int:
    state = algorithm_state(algo)
    if state.settled_steps is None:
        return settled_steps(algo)
    since = stack_of(algo).learner.steps_arrived(algo) - state.arrived_when_settled
    return state.settled_steps + max(since, 0)  # RLlib's may start anew when a runner has failed
