"""The stream that the view emits, and what it says where the guarantee cannot hold."""

import sys
import tracemalloc

import numpy as np
import pytest

from rlshim import MultiAgentEnv, adapt, spaces
from rlshim.errors import DataLossWarning, EnvError
from tests.support import native
from tests.support.envs import BOX, TWO, Pair, point
from tests.support.scripted import Beat, Scripted

END, GO_ON = {"__all__": True}, {"__all__": False}


def play(*beats):
    """Every step that the view emits for one schedule."""
    Scripted.queue[:] = [beats]
    view = adapt(Scripted())
    first = view.reset()
    asked, steps = first[0] if isinstance(first, tuple) else first, []
    while True:
        steps.append(view.step(dict.fromkeys(asked, 0)))
        flags = steps[-1][2:-1]
        if any(column["__all__"] for column in flags):
            return steps
        asked = [a for a in steps[-1][0] if not any(column[a] for column in flags)]


def test_a_reward_for_an_agent_that_never_acts_warns_once():
    beats = Beat("a"), Beat("a", {"b": 2}), Beat("a", {"c": 3}, END)
    with pytest.warns(DataLossWarning, match=r"Agent 'b', step 1: .*never acted.*Give it") as told:
        play(*beats)
    assert len([w for w in told if w.category is DataLossWarning]) == 1


def test_a_reward_after_an_ending_that_was_sent_raises():
    with pytest.raises(EnvError, match="Agent 'b', step 2: a reward of 5.0 came after"):
        play(Beat("ab"), Beat("ab", {}, {"b": True}), Beat("a", {"b": 5}, END))


def test_a_reward_under_a_misspelt_id_raises():
    with pytest.raises(EnvError, match=r"Agent 'A'.*gives \['a'\] no reward at all"):
        play(Beat("a"), Beat("a", {"A": 1}, END))


def test_a_respawn_raises_under_rllibs_own_config():
    with pytest.raises(EnvError, match=r"Agent 'b', step 2: .*rlshim's configs"):
        play(Beat("ab"), Beat("ab", {}, {"b": True}), Beat("ab", {}, {"b": False}))


def test_an_agent_flagged_done_before_it_joins_is_no_respawn():
    steps = play(
        Beat("a"), Beat("a", {}, {"b": True}), Beat("b", {}, {"b": False}), Beat("", {"b": 1}, END)
    )
    assert steps[-1][1] == {"a": 0, "b": 1}


@pytest.mark.parametrize("reward", [float("nan"), np.inf, "1", np.ones(2)])
def test_a_reward_that_is_no_finite_number_raises(reward):
    with pytest.raises(EnvError, match="Agent 'a', step 1: the reward is"):
        play(Beat("a"), Beat("a", {"a": reward}, END))


def test_without_all_the_episode_ends_with_its_last_agent():
    steps = play(Beat("ab"), Beat("a", {}, {"b": True}), Beat("", {"a": 1}, {"a": True}))
    assert (len(steps), steps[-1][1], steps[-1][2]["__all__"]) == (2, {"a": 1}, True)


def test_an_env_that_never_asks_again_raises():
    with pytest.raises(EnvError, match='Set "__all__"'):
        play(Beat("a"), *[Beat("", {}, GO_ON)] * 10_002)


def test_infos_wait_for_the_next_observation():
    steps = play(Beat("ab"), Beat("a"), Beat("ab", {}, END))
    assert [step[-1] for step in steps] == [{"a": {"t": 1}}, {"a": {"t": 2}, "b": {"t": 2}}]


def test_a_time_limit_in_four_values_is_a_truncation():
    class Env(Pair):
        def step(self, actions):
            return {}, {}, {"a": True, **END}, {"a": {"TimeLimit.truncated": True}}

    view = adapt(Env())
    view.reset()
    step = view.step({"a": 0, "b": 0})
    if native.RAY >= (2, 3):
        assert (any(step[2].values()), all(step[3].values())) == (False, True)
    else:
        assert step[2]["__all__"] and step[3]["b"] == {"TimeLimit.truncated": True}


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"x": np.zeros(3), "n": 0}, r"observation\['x'\] should have shape \(2,\)"),
        ({"x": point(0), "n": -1}, r"observation\['n'\] should have an integer from 0 to 1"),
        ({"x": point(0), "n": 0.5}, r"observation\['n'\] should have values that int64 can hold"),
        ({"x": point(0)}, "should have the keys"),
    ],
)
def test_an_observation_that_would_be_misread_raises(value, complaint):
    class Env(Pair):
        observation_space = spaces.Dict({"x": BOX, "n": TWO})

        def observe(self, agent):
            return value

    with pytest.raises(EnvError, match=f"Agent 'a', step 0 of Env: .*{complaint}"):
        adapt(Env()).reset()


def test_actions_arrive_inside_their_space():
    class Env(Pair):
        action_space = spaces.Dict(
            {
                "box": spaces.Box(0.0, 1.0, (2,), np.float64),
                "pick": spaces.MultiDiscrete([2, 2], start=[5, -1]),
            }
        )

        def step(self, actions):
            self.got = actions["a"]
            return super().step(actions)

    view = adapt(Env())
    view.reset()
    view.step({"a": {"box": np.float32([-3, 0.5]), "pick": np.int32([1, 0])}})
    assert (list(view.got["box"]), view.got["box"].dtype) == ([0, 0.5], np.float64)
    assert list(view.got["pick"]) == [6, -1]


class Crowd(MultiAgentEnv):
    observation_space, action_space = BOX, TWO

    def __init__(self, size):
        self.possible_agents = list(range(size))

    def reset(self):
        return dict.fromkeys(self.possible_agents, point(0))

    def step(self, actions):
        return (
            self.reset(),
            dict.fromkeys(actions, 1.0),
            GO_ON,
            {agent: {"x": 1} for agent in actions},
        )


def stepper(size):
    view = adapt(Crowd(size))
    view.reset()
    actions = dict.fromkeys(range(size), 0)
    return lambda: view.step(actions)


def test_memory_stays_flat_over_a_long_episode():
    step, sizes = stepper(4), []
    tracemalloc.start()
    try:
        for _ in range(2):
            for _ in range(1000):
                step()
            # Only rlshim's own allocations, since Ray's threads allocate meanwhile.
            ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/envs/*")])
            sizes.append(sum(trace.size for trace in ours.traces))
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 4000  # less than one float for each step


def test_work_grows_linearly_with_the_agents():
    def lines_run(size):
        count = 0

        def trace(frame, event, arg):
            nonlocal count
            count += 1
            return trace

        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            stepper(size)()
        finally:
            sys.settrace(earlier)
        return count

    assert lines_run(1000) < 100 * lines_run(10)
