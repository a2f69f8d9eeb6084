"""An env that plays given schedules, and a Hypothesis strategy that writes them."""

from collections import namedtuple

import numpy as np
from hypothesis import strategies as st

from rlshim import MultiAgentEnv, spaces

AGENTS = ["a", "b", "c"]
# One step, or the reset: who is observed, what is paid, and the two dicts of flags.
Beat = namedtuple("Beat", "seen rewards terminateds truncateds", defaults=({}, {}, {}))
FILLER = [Beat("a"), Beat("a", {"a": 1.0}, {"__all__": True})]


class Scripted(MultiAgentEnv):
    """Plays the schedules in `queue`, then one-step episodes. It reuses one float64 array."""

    possible_agents = AGENTS
    observation_space = spaces.Box(0.0, 100.0, (2,), np.float32)
    action_space = spaces.Discrete(2, start=3)
    queue = []

    def __init__(self, config=None):
        self.buffers = {agent: np.zeros(2) for agent in AGENTS}

    def reset(self, *, seed=None, options=None):
        self.beats, self.t = self.queue.pop(0) if self.queue else FILLER, 0
        return self.observe(), {}

    def step(self, actions):
        assert all(action in (3, 4) for action in actions.values()), actions
        self.t += 1
        _, rewards, terminateds, truncateds = self.beats[self.t]
        infos = {agent: {"t": self.t} for agent in AGENTS}
        return self.observe(), dict(rewards), dict(terminateds), dict(truncateds), infos

    def observe(self):
        for number, agent in enumerate(AGENTS):
            self.buffers[agent][:] = number, self.t
        return {agent: self.buffers[agent] for agent in self.beats[self.t].seen}


@st.composite
def schedules(draw):
    """Agents join, idle and end at random, and are paid at any time, also after their ending."""
    length = draw(st.integers(1, 9))
    beats = [Beat([], {}, {"__all__": False}, {"__all__": False}) for _ in range(length + 1)]
    beats = [Beat(list(b.seen), *map(dict, b[1:])) for b in beats]
    pay = st.sampled_from([None, 0, 1, 2.5, np.float32(-4), np.array(8.0)])
    for agent in AGENTS[: draw(st.integers(1, len(AGENTS)))]:
        joins = draw(st.integers(0, length - 1))
        ends = draw(st.integers(joins + 1, length))
        stays_listed = draw(st.booleans())
        flags = draw(st.sampled_from([2, 3] if ends < length else [2, 3, None]))
        for t, beat in enumerate(beats):
            if (
                t == joins
                or (joins < t <= ends and draw(st.booleans()))
                or (t > ends and stays_listed)
            ):
                beat.seen.append(agent)
            if t and draw(st.booleans()):
                beat.rewards[agent] = draw(pay)
            if flags and (t == ends or (t > ends and stays_listed)):
                beat[flags][agent] = True
    beats[-1][draw(st.sampled_from([2, 3]))]["__all__"] = True
    return beats
