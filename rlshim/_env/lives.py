"""Agents that end and come back. RLlib cannot restart an agent, so it gets an id for each life."""

from __future__ import annotations

from collections import Counter
from typing import Any, Container

from rlshim._storing import stored
from rlshim._types import ALL, AgentID, ByAgent, Step

_INTEGERS_APART = 10**9


class Life:
    """Such an id has the type of the env's, since RLlib sorts ids."""

    agent: AgentID


@stored
class TextLife(Life, str):
    pass


@stored
class NumberLife(Life, int):
    pass


@stored
class TupleLife(Life, tuple):  # type: ignore[type-arg]
    pass


def life_id(agent: Any, number: int) -> Life:
    life: Life
    if isinstance(agent, tuple):
        life = TupleLife((*agent, number))
    elif hasattr(agent, "__index__"):
        life = NumberLife(int(agent) + number * _INTEGERS_APART)
    else:
        life = TextLife(f"{agent}#{number}")
    life.agent = agent
    return life


def env_id(agent: AgentID) -> AgentID:
    return agent.agent if isinstance(agent, Life) else agent


class Lives:
    """Serves one episode. An agent's first life goes under the env's own id."""

    def __init__(self) -> None:
        self.present: dict[AgentID, Life] = {}
        self._returns: Counter[AgentID] = Counter()
        self._before: Step = ({}, {}, {}, {}, {})

    def of(self, agent: AgentID) -> AgentID:
        return self.present.get(agent, agent)

    def returning(self, step: Step, ended: Container[AgentID]) -> list[AgentID]:
        """Those that are flagged as not done, or are observed again after a step without a word."""
        (observations, _, terminateds, truncateds, _), before = step, self._before
        self._before = step
        if not ended or terminateds.get(ALL) or truncateds.get(ALL):
            return []

        def is_back(agent: AgentID) -> bool:
            if agent in terminateds or agent in truncateds:
                return not (terminateds.get(agent) or truncateds.get(agent))
            return agent not in before[0] and not (before[2].get(agent) or before[3].get(agent))

        return [
            agent
            for agent, observation in observations.items()
            if self.of(agent) in ended and observation is not None and is_back(agent)
        ]

    def renamed(self, step: Step, returning: list[AgentID]) -> Step:
        """A reward that comes with a return is for the former life: the new one has not acted."""
        rewards = self._by_life(step[1])
        self._returns.update(returning)
        self.present.update({agent: life_id(agent, self._returns[agent]) for agent in returning})
        observations, terminateds, truncateds, infos = map(self._by_life, (step[0], *step[2:]))
        return observations, rewards, terminateds, truncateds, infos

    def _by_life(self, column: ByAgent) -> ByAgent:
        return {self.present.get(agent, agent): value for agent, value in column.items()}
