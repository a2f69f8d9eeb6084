"""One whole episode as the env played it, whatever RLlib cuts, holds back or skips."""

from __future__ import annotations

from typing import Iterable

from rlshim.envs.source.declarations import ALL, AgentID
from rlshim.envs.source.dialects import ByAgent
from rlshim.envs.view.config import Cast
from rlshim.envs.view.ledger import as_reward


class EpisodeTotals:
    def __init__(self, infos: ByAgent, cast: Cast | None = None) -> None:
        self.cast = cast or Cast()
        self.length = 0
        self.is_over: bool | None = None  # None until RLlib has taken a step
        self.seen_at_end: list[AgentID] = []
        self.returns: dict[AgentID, float] = {}
        self.infos = dict(infos)  # the latest of each agent
        self.acted: dict[AgentID, int] = {}  # how often

    def add(self, acting: Iterable[AgentID], rewards: ByAgent, infos: ByAgent) -> None:
        self.length += 1
        self.infos.update(infos)
        acted, returns = self.acted, self.returns
        for agent in acting:
            acted[agent] = acted.get(agent, 0) + 1
        for agent, reward in rewards.items():
            if agent != ALL:
                returns[agent] = returns.get(agent, 0.0) + as_reward(reward)
