"""The one rule for value targets, in the form that each kind of loss takes.

A row is one transition of one agent. Its next value is that of the agent's own next observation,
or 0 if the agent has terminated. A row *goes on* if the row after it in the batch is the same
agent's next transition. Only then may a target look past the next value.

The functions that work row by row take NumPy arrays and torch tensors alike.
"""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_Array = TypeVar("_Array")


def advantages(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    goes_on: NDArray[np.bool_],
    gamma: float,
    lambda_: float,
) -> Floats:
    """Generalized advantage estimates. Add the values to get the value targets."""
    errors = (rewards + gamma * next_values - values).tolist()
    decays = (gamma * lambda_ * goes_on).tolist()
    later = 0.0
    for row in reversed(range(len(errors))):
        later = errors[row] = errors[row] + decays[row] * later
    return np.array(errors, np.float32)


def for_vtrace(
    rewards: _Array, next_values: _Array, goes_on: _Array, gamma: float, lambda_: float
) -> tuple[_Array, _Array]:
    """The rewards and termination flags under which RLlib's V-trace follows the rule.

    It discounts whichever row comes next by `gamma * (1 - flag)`. So the flag is 1 unless the row
    goes on, and the part of the next value that the flag cuts off moves into the reward.
    """
    flags = 1.0 - lambda_ * goes_on  # type: ignore[operator]
    return rewards + gamma * flags * next_values, flags  # type: ignore[operator, return-value]


def flags_for_n_step(terminateds: NDArray[np.bool_], n_step: int, gamma: float) -> Floats:
    """The termination flags for a loss that discounts every row by `gamma ** n_step * (1 - flag)`.

    The last rows of an agent's fragment span fewer steps, so their flags are below 0.
    """
    steps = np.minimum(n_step, np.arange(len(terminateds), 0, -1))
    surplus = float(gamma or 1.0) ** (steps - n_step)
    return np.where(terminateds, 1.0, 1.0 - surplus).astype(np.float32)


def n_step_sums(rewards: Floats, goes_on: NDArray[np.bool_], n_step: int, gamma: float) -> Floats:
    """For each row, the discounted sum over up to `n_step` of its agent's rows."""
    sums = rewards
    for _ in range(n_step - 1):
        sums = rewards + gamma * goes_on * np.roll(sums, -1)
    return np.array(sums, np.float32)
