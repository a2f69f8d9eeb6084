"""PettingZoo's Parallel and AEC envs, of the four-value and the five-value API alike."""

from __future__ import annotations

from typing import Any

from rlshim.envs.source.declarations import ALL
from rlshim.envs.source.dialects import ByAgent, MultiAgentDialect, Step


class ParallelDialect(MultiAgentDialect):
    """The episode is over when `agents` is empty, or when every agent has been flagged."""

    def step(self, actions: ByAgent) -> Step:
        observations, rewards, terminateds, truncateds, infos = super().step(actions)
        living = set(self.env.agents)
        # Leaving `agents` is an ending even without a flag.
        left = {a: True for a in actions if a not in living and not truncateds.get(a)}
        terminateds = {**terminateds, **left}
        terminateds[ALL] = all(terminateds.get(a) or truncateds.get(a) for a in living)
        return observations, rewards, terminateds, truncateds, infos


class AecDialect(MultiAgentDialect):
    """One step is one move, followed by the farewell turns of the agents that it ended."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.call_reset(seed, options)
        observations, self._paid_at_reset, _, _, infos = self._until_next_move()
        return observations, infos

    def step(self, actions: ByAgent) -> Step:
        self.env.step(actions[self.env.agent_selection])
        if self.paid is not None:
            self.meter(self.env.rewards)
        step = self._until_next_move()
        rewards = step[1]
        while self._paid_at_reset:
            agent, reward = self._paid_at_reset.popitem()
            rewards[agent] = rewards.get(agent, 0) + reward
        return step

    def cut_short(self, step: Step) -> Step:
        """The agents whose turn it is not have been paid since they last moved."""
        observations, rewards, *_ = step
        for agent in self.env.agents:
            if agent not in observations:
                observations[agent] = self.env.observe(agent)
                rewards[agent] = rewards.get(agent, 0) + self.env._cumulative_rewards[agent]
                step[2][agent] = getattr(self.env, "terminations", {}).get(agent, False)
        return step

    def _until_next_move(self) -> Step:
        step: Step = ({}, {}, {}, {}, {})
        while self.env.agents:
            agent, last = self.env.agent_selection, self.env.last()
            if len(last) == 4:
                last = (*last[:3], False, last[3])
            for column, value in zip(step, last):
                column[agent] = value
            if not (last[2] or last[3]):
                break
            self.env.step(None)
        step[2][ALL] = not self.env.agents
        return step
