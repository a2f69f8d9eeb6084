"""A reward under "__all__", on which RLlib would train no agent."""

from __future__ import annotations

from typing import Callable

import numpy as np

from rlshim._codecs.specs import SpaceMismatch
from rlshim._env.buffer import Problem, as_reward
from rlshim._types import ALL, AgentID, ByAgent


class TeamReward:
    """It is every living agent's, unless it has always been the sum or the mean of their own."""

    def __init__(self, report: Callable[[Problem], None]) -> None:
        self._report, self._has_passed_one = report, False
        self._summaries: list[Callable[..., float]] = [np.sum, np.mean]

    def shares(self, rewards: ByAgent, living: list[AgentID], step: int) -> dict[AgentID, float]:
        try:
            value, *own = map(as_reward, [rewards[ALL], *(rewards[a] for a in rewards if a != ALL)])
        except SpaceMismatch as mismatch:
            found, fix = f"a reward is {mismatch.found}", f"Give {mismatch.expected}"
            self._report(Problem("bad reward", None, step, found, fix, fatal=True))
            return {}
        self._summaries = [f for f in self._summaries if np.isclose(value, f(own or 0.0))]
        if self._summaries:
            self._has_passed_one |= bool(value)
            return {}
        if self._has_passed_one:
            found = (
                f'"{ALL}" has a reward of {value}, and so far it only summed up the agents\' own'
            )
            fix = "Add a team's reward to each agent's, and drop the key"
            self._report(Problem("team reward", None, step, found, fix, fatal=True))
        return dict.fromkeys(living, value)


def with_shares(rewards: ByAgent, shares: dict[AgentID, float]) -> ByAgent:
    own = {agent: reward for agent, reward in rewards.items() if agent != ALL}
    return {**own, **{agent: as_reward(own.get(agent)) + x for agent, x in shares.items()}}
