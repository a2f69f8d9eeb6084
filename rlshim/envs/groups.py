"""`with_agent_groups`: several agents that act as one."""

from __future__ import annotations

from typing import Any, Container, Mapping, Sequence

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.source.dialects import ByAgent, MultiAgentDialect, Step
from rlshim.envs.source.roster import Roster
from rlshim.envs.view.ledger import as_reward
from rlshim.errors import EnvError
from rlshim.spaces.convert import Tuple, convert, parts_of


class AgentGroups:
    """A group is paid the sum of its members' rewards, and ends when all of them have ended."""

    def __init__(self, env: Any, groups: Mapping[AgentID, Sequence[AgentID]]) -> None:
        self.env, self.members_of = env, {name: list(members) for name, members in groups.items()}
        self._dialect = MultiAgentDialect(env)
        self._members = dict.fromkeys(m for members in self.members_of.values() for m in members)
        if len(self._members) < sum(map(len, self.members_of.values())):
            raise EnvError(
                f"The groups {self.members_of} overlap. Put each agent in one group at most."
            )
        self._roster = Roster(env, lambda: self._dialect.reset()[0])
        self._loners = [agent for agent in self._roster.agents if agent not in self._members]
        self.agents = [*self.members_of, *self._loners]

    def spaces(self, role: str, given: Any) -> ByAgent:
        spaces = {agent: self._roster.space(role, agent) for agent in self._loners}
        for name, members in self.members_of.items():
            if given is None:
                spaces[name] = Tuple([self._roster.space(role, member) for member in members])
            else:
                spaces[name] = convert((parts_of(given) or {}).get(name, given))
        return spaces

    def reset(self, seed: int | None, options: Any) -> tuple[ByAgent, ByAgent]:
        observations, infos = self._dialect.reset(seed, options)
        self._latest: ByAgent = {}
        self._truncated: dict[AgentID, bool] = {}  # for each member that has ended
        return self._group_observations(observations), self._group_infos(infos, {})

    def step(self, action_dict: ByAgent) -> Step:
        actions = self._without(action_dict, self.members_of)
        for name, members in self.members_of.items():
            if name in action_dict:
                pairs = zip(members, action_dict[name])
                actions.update({m: action for m, action in pairs if m in self._asked})
        observations, rewards, terminateds, truncateds, infos = self._dialect.step(actions)
        for member in self._members:
            if terminateds.get(member) or truncateds.get(member):
                self._truncated.setdefault(member, not terminateds.get(member))
        infos = self._group_infos(infos, rewards)
        rewards, terminateds, truncateds = (
            self._without(column, self._members) for column in (rewards, terminateds, truncateds)
        )
        for name, members in self.members_of.items():
            rewards[name] = sum(infos[name]["_group_rewards"])
            if all(member in self._truncated for member in members):
                truncateds[name] = any(self._truncated[member] for member in members)
                terminateds[name] = not truncateds[name]
        return self._group_observations(observations), rewards, terminateds, truncateds, infos

    def _group_observations(self, observations: ByAgent) -> ByAgent:
        """A member that is idle or done is shown by its latest observation, and gets no action."""
        self._latest.update(observations)
        self._asked = {agent for agent in observations if agent not in self._truncated}
        grouped = self._without(observations, self._members)
        for name, members in self.members_of.items():
            if any(member in observations for member in members):
                unseen = [member for member in members if member not in self._latest]
                if unseen:
                    raise EnvError(
                        f"Group {name!r} must act, but {unseen} have had no observation yet. "
                        "Group only agents that join together."
                    )
                grouped[name] = tuple(self._latest[member] for member in members)
        return grouped

    def _group_infos(self, infos: ByAgent, rewards: ByAgent) -> ByAgent:
        grouped = self._without(infos, self._members)
        for name, members in self.members_of.items():
            grouped[name] = {  # under the names that QMIX reads
                "_group_info": [infos.get(member, {}) for member in members],
                "_group_rewards": [as_reward(rewards.get(member)) for member in members],
            }
        return grouped

    @staticmethod
    def _without(values: ByAgent, agents: Container[AgentID]) -> ByAgent:
        return {agent: value for agent, value in values.items() if agent not in agents}
