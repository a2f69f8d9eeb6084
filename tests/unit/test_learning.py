"""The rule for targets and the pace of updates, beside sums that are written out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlshim._learning import targets
from rlshim._learning.pace import Pace
from rlshim._learning.priorities import Priorities

NUMBER, SHARE = st.floats(-3, 3, width=32), st.floats(0, 1)
ROWS = st.lists(st.tuples(NUMBER, NUMBER, NUMBER, st.booleans()), min_size=1, max_size=9)


def columns(rows):
    rewards, values, next_values, goes_on = map(np.array, zip(*rows))
    goes_on[-1] = False
    return rewards, values, np.where(goes_on, np.roll(values, -1), next_values), goes_on


def lambda_return(rewards, next_values, goes_on, gamma, lambda_, row):
    ahead = next_values[row]
    if goes_on[row]:
        further = lambda_return(rewards, next_values, goes_on, gamma, lambda_, row + 1)
        ahead = (1 - lambda_) * ahead + lambda_ * further
    return rewards[row] + gamma * ahead


@given(ROWS, SHARE, SHARE)
def test_advantages_and_vtrace_inputs_both_give_the_lambda_return(rows, gamma, lambda_):
    rewards, values, next_values, goes_on = columns(rows)
    wanted = [
        lambda_return(rewards, next_values, goes_on, gamma, lambda_, i) for i in range(len(rows))
    ]
    found = values + targets.advantages(rewards, values, next_values, goes_on, gamma, lambda_)
    assert found == pytest.approx(wanted, abs=1e-4)
    later, returns = 99.0, []  # whatever follows the last row must not count
    for reward, flag in reversed(
        list(zip(*targets.for_vtrace(rewards, next_values, goes_on, gamma, lambda_)))
    ):
        later = reward + gamma * (1 - flag) * later
        returns.insert(0, later)
    assert returns == pytest.approx(wanted, abs=1e-4)


def test_a_sum_that_is_cut_short_is_discounted_by_its_own_steps():
    flags = targets.flags_for_n_step(np.zeros(4, bool), 3, 0.5)
    assert 0.5**3 * (1 - flags) == pytest.approx([0.125, 0.125, 0.25, 0.5])
    assert targets.flags_for_n_step(np.ones(2, bool), 3, 0.5).tolist() == [1, 1]


@given(st.floats(0.02, 3), st.lists(st.integers(1, 9), min_size=1, max_size=30), st.booleans())
def test_updates_never_stray_from_their_ratio(rate, lengths, must_update):
    pace, steps, updates = Pace(rate, 4), 0, 0
    for length in lengths * 10:
        samples, planned = pace.plan(must_update=must_update)
        assert planned or not must_update
        pace.note(samples * length)
        steps, updates = steps + samples * length, updates + planned
    assert updates == pytest.approx(rate * steps, abs=20 + 9 * rate)


@pytest.mark.parametrize("capacity", [1, 2, 5, 64])
def test_priorities_agree_with_running_sums(capacity):
    rng, tree = np.random.default_rng(capacity), Priorities(capacity)
    plain = np.zeros(capacity)
    for _ in range(20):
        slots = rng.permutation(capacity)[: rng.integers(1, capacity + 1)]
        tree[slots] = plain[slots] = rng.random(len(slots)) + 0.01
        shares = rng.random(50)
        expected = np.searchsorted(plain.cumsum(), shares * plain.sum(), side="right")
        assert tree.slots_at(shares).tolist() == expected.tolist()
        assert tree.least() == plain[plain > 0].min()
