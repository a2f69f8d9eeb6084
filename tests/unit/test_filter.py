"""The observation filter, beside NumPy."""

import random

import numpy as np
import pytest

from rlshim._filters.filter import ObservationFilter, filter_for
from rlshim.errors import ConfigError


def test_shared_filters_agree_with_numpy_however_they_are_merged():

    chance, filters, seen = random.Random(0), [ObservationFilter() for _ in range(3)], []
    stale = [filters[0].state()]
    for _ in range(300):
        one = chance.choice(filters)
        seen.append(chance.gauss(500, 3))
        one(np.array(seen[-1:]))
        stale.append(one.state())
        chance.choice(filters).take(chance.choice(stale), overrules=True)
    for other in filters:
        filters[0].take(other.state(), overrules=False)
    total = filters[0].running_stats
    assert total.num_pushes == 300
    assert (total.mean_array[0], total.sum_sq_diff_array[0] / 300) == pytest.approx(
        (np.mean(seen), np.var(seen))
    )


def test_loaded_statistics_overrule_what_came_before_and_leave_further_entries_alone():
    before = ObservationFilter()
    before(np.float32([100, 100]))
    loaded = ObservationFilter({"count": 5, "mean": [1.0, 2.0], "squares": [16.0, 4.0]})
    loaded.take(before.state(), overrules=False)
    assert loaded(np.float32([5, 5, 1]), update=False) == pytest.approx([2, 3, 1], abs=1e-4)


def test_a_policys_filter_serves_any_agent_and_older_ones_need_their_agent():
    assert (
        filter_for({None: "policy"}, "anyone")
        == filter_for({None: "policy", "b": 1}, 7)
        == "policy"
    )
    assert filter_for({"0": "first", "1": "second"}, 1) == "second"
    with pytest.raises(ConfigError, match="agent_id"):
        filter_for({"0": "first", "1": "second"}, None)
