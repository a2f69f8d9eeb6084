"""One whole episode as the env played it, whatever RLlib cuts, holds back or skips."""

from __future__ import annotations

from collections import Counter

from rlshim.envs.declarations import AgentID
from rlshim.envs.dialects import ByAgent
from rlshim.envs.ledger import as_reward


class Tally:
    def __init__(self, infos: ByAgent) -> None:
        self.length = 0
        self.returns: dict[AgentID, float] = {}
        self.infos = dict(infos)  # the latest of each agent
        self.acted: Counter[AgentID] = Counter()  # how often

    def add(self, actions: ByAgent, rewards: ByAgent, infos: ByAgent) -> None:
        self.length += 1
        self.acted.update(actions.keys())
        self.infos.update(infos)
        returns = self.returns
        for agent, reward in rewards.items():
            returns[agent] = returns.get(agent, 0.0) + as_reward(reward)
