"""The transition buffer and the replay buffer's rows, on generated episodes."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlshim._env.buffer import TransitionBuffer
from rlshim._env.looking_ahead import LONGEST_WAIT, Finding, steps_ahead
from rlshim._learning.replay_rows import PolicyRows, Row

QUICK = settings(max_examples=200)
PAY = st.sampled_from([0.0, 0.0, 1.0, -2.5, 8.0])


@st.composite
def episodes(draw):
    """The steps that an env gives, and by agent the rows that follow from them."""
    length = draw(st.integers(1, 8))
    steps = [({}, {}, {"__all__": False}, {"__all__": False}, {}) for _ in range(length + 1)]
    steps[-1][2]["__all__"] = True
    rows = {}
    for agent in "abc"[: draw(st.integers(1, 3))]:
        joins = draw(st.integers(0, length - 1))
        ends, is_truncated = draw(st.integers(joins + 1, length)), draw(st.booleans())
        turns = [joins, *(t for t in range(joins + 1, ends) if draw(st.booleans()))]
        last = ends if draw(st.booleans()) else turns[-1]
        paid = [draw(PAY) for _ in steps]
        for t, step in enumerate(steps):
            step[1][agent] = paid[t]
            if t in (*turns, last):
                step[0][agent] = t
        steps[ends][3 if is_truncated else 2][agent] = True
        edges = [-1, *turns[1:], length]  # the first and the last row take early and late rewards
        rewards = [sum(paid[start + 1 : stop + 1]) for start, stop in zip(edges, edges[1:])]
        endings = [None] * len(turns[1:]) + ["truncated" if is_truncated else "terminated"]
        rows[agent] = list(zip(turns, rewards, [*turns[1:], last], endings))
    return steps, rows


@QUICK
@given(episodes())
def test_each_reward_reaches_the_row_of_its_action(episode):
    steps, expected = episode
    problems, shown, rows = [], {}, defaultdict(list)
    buffer = TransitionBuffer(lambda _, seen: seen, problems.append, possible_agents=frozenset())
    for step in steps:
        buffer.record(step)
        if buffer.asked or buffer.over:
            observations, rewards, terminateds, truncateds, _ = buffer.emit()
            for agent in observations.keys() & shown.keys():
                end = (
                    "terminated"
                    if terminateds[agent]
                    else "truncated"
                    if truncateds[agent]
                    else None
                )
                rows[agent].append((shown[agent], rewards[agent], observations[agent], end))
            shown.update(observations)
    assert (rows, problems, buffer.over) == (expected, [], True)


class Afterwards:
    """An env whose agents have all ended. It pays these, and then does as `then` says."""

    def __init__(self, rewards, then):
        self.rewards, self.then = list(rewards), then

    def step(self, actions):
        if not self.rewards and self.then == "raises":
            raise RuntimeError("the episode is over")
        is_over = not self.rewards and self.then == "ends"
        return (
            {},
            {"a": self.rewards.pop(0) if self.rewards else None},
            {"__all__": is_over},
            {},
            {},
        )


@QUICK
@given(
    st.lists(PAY, max_size=5),
    st.integers(0, LONGEST_WAIT - 6),
    st.sampled_from(["ends", "raises", "idles"]),
)
def test_all_that_is_paid_after_the_last_ending_is_kept(rewards, pause, then):
    steps, finding = steps_ahead(Afterwards([0.0] * pause + rewards, then).step, None, {"a"})
    assert sum(step[1]["a"] or 0 for step in steps) == sum(rewards)
    assert (finding is Finding.PAYOUT) == any(rewards) == bool(steps)
    assert [step[2]["__all__"] for step in steps] == [x is steps[-1] for x in steps]


def test_an_env_that_pays_for_ever_has_forgotten_to_end():
    assert steps_ahead(Afterwards([1.0] * 20_000, "idles").step, None, {"a"}) == (
        [],
        Finding.FORGETS,
    )


TRAJECTORIES = st.lists(
    st.tuples(st.lists(PAY, min_size=1, max_size=6), st.booleans()), min_size=1, max_size=4
)


def filled(trajectories, capacity, alpha, order):
    """Their rows come interleaved, as those of several agents do."""
    rows, latest = PolicyRows(capacity, alpha), {}
    turns = [agent for agent, (rewards, _) in enumerate(trajectories) for _ in rewards]
    order.shuffle(turns)
    added = []
    for agent in turns:
        (rewards, terminates), t = trajectories[agent], sum(a == agent for a, _ in added)
        row = Row(agent, t, 0, rewards[t], t + 1, terminates and t + 1 == len(rewards))
        rows.add(row)
        row.follow(latest.get(agent), 1)
        latest[agent] = row
        added.append((agent, t))
    return rows, added[-capacity:]


@QUICK
@given(
    TRAJECTORIES,
    st.integers(1, 30),
    st.integers(1, 4),
    st.sampled_from([0.0, 0.6]),
    st.booleans(),
    st.randoms(),
)
def test_a_drawn_row_sums_its_own_agents_next_rewards(
    trajectories, capacity, n_step, alpha, is_restored, order
):
    rows, kept = filled(trajectories, capacity, alpha, order)
    if is_restored:
        state, rows = rows.get_state(), PolicyRows(capacity, alpha)
        rows.set_state(state, 1)
    drawn = [
        row.transition(weight, n_step, 0.5, 1)
        for row, weight in rows.draw(500, 0.4, np.random.default_rng(0))
    ]
    assert {(each.agent, each.obs) for each in drawn} == set(kept)
    for each in set(drawn):
        rewards, terminates = trajectories[each.agent]
        ahead = rewards[each.obs : each.obs + n_step]
        assert each.reward == sum(reward * 0.5**i for i, reward in enumerate(ahead))
        assert (each.steps, each.next_obs) == (len(ahead), each.obs + len(ahead))
        assert each.terminated == (terminates and each.next_obs == len(rewards))


@given(st.lists(st.floats(0.1, 9), min_size=1, max_size=9), st.randoms())
def test_rows_are_drawn_and_weighed_by_their_priorities(priorities, order):
    rows, _ = filled([([0.0] * len(priorities), False)], 16, 0.5, order)
    rows.prioritize(np.arange(len(priorities)), np.array(priorities))
    drawn = rows.draw(20_000, 0.4, np.random.default_rng(0))
    odds, counts = np.sqrt(priorities), Counter(row.obs for row, _ in drawn)
    assert [counts[t] / len(drawn) for t in range(len(odds))] == pytest.approx(
        odds / odds.sum(), abs=0.02
    )
    weights = {row.obs: weight for row, weight in drawn}
    assert weights == pytest.approx(dict(enumerate((odds.min() / odds) ** 0.4)))
