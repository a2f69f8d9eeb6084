"""The rule for value targets, stated apart from rlshim and RLlib, for episodes drawn from a seed.

An observation names its episode, agent and step, so the oracle can replay any row's episode.
"""

import functools
import math
import random
from collections import namedtuple

GAMMA = 0.7
PER_MEMORY, PER_STATE = 0.02, 0.03  # what a step in memory, and the global state, add to a value
# `turns` are the steps in which it is asked to act. It may be shown no last observation.
Life = namedtuple("Life", "turns end terminates sees_end")


@functools.lru_cache(maxsize=None)
def lives(episode, agents):
    """One for each agent. Several agents join late, skip steps and end early, in either way."""
    chance = random.Random(episode)
    length = chance.randint(1, 9)
    if agents == 1:
        return [Life(list(range(length)), length, chance.random() < 0.5, True)]
    found = []
    for agent in range(agents):
        start = 0 if agent == 0 else chance.randrange(length)
        end = length if agent == agents - 1 else chance.randint(start + 1, length)
        turns = [start, *(t for t in range(start + 1, end) if chance.random() < 0.7)]
        found.append(Life(turns, end, chance.random() < 0.5, chance.random() < 0.8))
    return found


def reward(episode, agent, t):
    return 0.03 + 0.02 * math.cos(episode + 5 * agent + 3 * t)


def worth(episode, agent, t):
    return 0.2 * math.sin(1.3 * episode + 2.1 * agent + 0.7 * t + 0.4)


def global_state(episode, t):
    return (episode + t) % 5


class Oracle:
    """`longest` is the most steps that a target may span. `cuts` allows it to end sooner."""

    def __init__(
        self, agents, *, lambda_=1.0, longest=99, cuts=True, memory=False, state=False, horizon=99
    ):
        self.horizon = horizon
        self.agents, self.lambda_, self.longest, self.cuts = agents, lambda_, longest, cuts
        self.memory, self.state = memory, state

    def lives(self, episode):
        cut = Life(list(range(self.horizon)), self.horizon, False, True)  # of a lone agent
        return [life if life.end <= self.horizon else cut for life in lives(episode, self.agents)]

    def rows_of(self, episode):
        every = enumerate(self.lives(episode))
        return {(episode, agent, t) for agent, life in every for t in life.turns}

    def errors(self, episode, agent, t):
        """By its number of steps, the row's value less each target that the rule allows."""
        life = self.lives(episode)[agent]
        shown = [*life.turns, life.end if life.sees_end else life.turns[-1]]
        values = [self._value(episode, agent, step, i) for i, step in enumerate(shown)]
        if life.terminates:
            values[-1] = 0.0
        rewards = [
            sum(reward(episode, agent, step + 1) for step in range(turn, until))
            for turn, until in zip(life.turns, [*life.turns[1:], life.end])
        ]
        row = life.turns.index(t)
        most, found = min(self.longest, len(rewards) - row), {}
        for steps in range(1 if self.cuts else most, most + 1):
            target = values[row + steps]
            for i in reversed(range(row, row + steps)):
                ahead = (1 - self.lambda_) * values[i + 1] + self.lambda_ * target
                target = rewards[i] + GAMMA * ahead
            found[steps] = values[row] - target
        return found

    def _value(self, episode, agent, t, remembered):
        extra = PER_MEMORY * remembered if self.memory else 0
        extra += PER_STATE * global_state(episode, t) if self.state else 0
        return worth(episode, agent, t) + extra

    def check(self, update):
        """Returns the steps that each row's target spans.

        `update` holds each row that was trained on, with the loss's gradient at its value. That
        is the row's error times a factor which is the same for the whole update.
        """
        for row, _ in update:
            assert row[0] and row in self.rows_of(row[0]), f"{row} is no transition, yet was learnt"
        first, largest = max(update, key=lambda pair: abs(pair[1]))
        attempts = [
            [(row, self._steps(row, gradient * error / largest)) for row, gradient in update]
            for error in self.errors(*first).values()
            if error * largest > 0
        ]
        assert attempts, f"wrong target in {first}"
        best = max(attempts, key=lambda rows: sum(bool(steps) for _, steps in rows))
        wrong = [row for row, steps in best if not steps]
        assert not wrong, f"wrong targets in {len(wrong)} of {len(best)} rows, such as {wrong[:4]}"
        return best

    def _steps(self, row, error):
        fitting = [steps for steps, x in self.errors(*row).items() if abs(x - error) < 2e-5]
        return max(fitting, default=None)
