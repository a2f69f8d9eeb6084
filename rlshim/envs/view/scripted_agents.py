"""Agents that a plain function plays. RLlib never sees them, so their actions need no encoding."""

from __future__ import annotations

from rlshim.envs.source.declarations import ALL, COMMON, AgentID
from rlshim.envs.source.dialects import ByAgent, Step
from rlshim.envs.view.config import Cast


class ScriptedAgents:
    """Serves one episode."""

    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._asked: ByAgent = {}
        self._ended: set[AgentID] = set()

    def actions(self) -> ByAgent:
        script_for = self._cast.script_for
        return {agent: script_for(agent)(seen) for agent, seen in self._asked.items()}  # type: ignore[misc]

    def take_out(self, step: Step) -> Step:
        """The step without them. Infos may have keys that are no agents, so those stay."""
        observations, rewards, terminateds, truncateds, infos = step
        named = dict.fromkeys([*observations, *rewards, *terminateds, *truncateds])  # a fixed order
        scripted = {a for a in named if a not in (ALL, COMMON) and self._cast.script_for(a)}
        self._ended.update(a for a in scripted if terminateds.get(a) or truncateds.get(a))
        self._asked = {
            agent: seen
            for agent, seen in observations.items()
            if agent in scripted and agent not in self._ended and seen is not None
        }

        def others(column: ByAgent) -> ByAgent:
            return {agent: value for agent, value in column.items() if agent not in scripted}

        return others(observations), others(rewards), others(terminateds), others(truncateds), infos
