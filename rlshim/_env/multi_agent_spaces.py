"""The agents and spaces of a multi-agent adapter, under every name that a release reads them by."""

from __future__ import annotations

import functools
from typing import Any

from rlshim._codecs.conversions import Codec
from rlshim._codecs.gym_spaces import dict_of
from rlshim._codecs.observations import flat_codec, plain_codec
from rlshim._codecs.specs import ROLES
from rlshim._env.adapter import Adapter
from rlshim._env.declarations import MOST_SPACES, AgentSpaces
from rlshim._env.env_apis import MultiAgentApi
from rlshim._env.lives import env_id
from rlshim._stacks.interface import AdapterRules
from rlshim._types import AgentID, ByAgent, Space
from rlshim.errors import EnvError


class MultiAgentSpaces(Adapter):
    _env_api: MultiAgentApi

    @functools.cached_property
    def _agent_spaces(self) -> AgentSpaces:
        with self._scope:
            agent_spaces = AgentSpaces(
                self._env_api.declarations, self._peek, self._adapter_config.padded
            )
        agent_spaces.agents = [
            agent
            for agent in agent_spaces.agents
            if self._adapter_config.may_learn(
                agent, functools.partial(agent_spaces.space, agent=agent)
            )
        ]
        return agent_spaces

    def _peek(self) -> ByAgent:
        raise NotImplementedError

    @functools.cached_property
    def _codecs(self) -> dict[str, dict[AgentID, Codec]]:
        self._shared_codecs: dict[Any, tuple[Any, Codec]] = {}  # with the space, to keep its id
        self._guests: list[AgentID] = []
        agents = self._agent_spaces.agents
        return {role: {agent: self._make_codec(role, agent) for agent in agents} for role in ROLES}

    def _make_codec(self, role: str, agent: AgentID, group: Any = None) -> Codec:
        agent = env_id(agent)
        space = self.own_space(role, agent, group)
        if space is None:
            if self._rules.needs_agent_spaces:
                raise EnvError(
                    f"{self._env_api.name} gives agent {agent!r} no {role} space, and the new API "
                    f"stack needs one. Assign `{role}_space`, or add the agent to `{role}_spaces`."
                )
            # The old stack can take spaces from the policies.
            return plain_codec(None, action=role == "action")
        group = group or self._adapter_config.group_of(agent)
        key = role, id(space), group
        if key not in self._shared_codecs:
            self._shared_codecs[key] = space, self._adapter_config.codec(role, space, group)
        return self._shared_codecs[key][1]

    def _admit(self, agent: AgentID) -> None:
        """Take in an agent that the env did not declare."""
        new = {role: self._make_codec(role, agent) for role in ROLES}
        if self._handle and self._rules.needs_agent_spaces:
            spaces = {role: codec.space for role, codec in new.items()}
            self._handle.stack.runner.admit_agent(self._handle.runner, agent, spaces)
        for role in ROLES:
            self._codecs[role][agent] = new[role]
        self._guests.append(agent)

    def _forget_guests(self) -> None:
        """Between episodes, since an env may never use an id twice."""
        for codecs in self._codecs.values():
            for agent in self._guests:
                del codecs[agent]
        self._guests.clear()
        if len(self._shared_codecs) > 2 * len(self._agent_spaces.agents) + MOST_SPACES:
            self._shared_codecs.clear()

    def _is_known(self, agent: AgentID) -> bool:
        return agent in self._agent_spaces.declared or agent in self._codecs["action"]

    @property
    def _rules(self) -> AdapterRules:
        return AdapterRules() if self._handle is None else self._handle.rules

    def own_space(self, role: str, agent: AgentID, group: Any = None) -> Space:
        stated = self._adapter_config.space_of(role, agent, group)
        if stated is not None:
            return stated
        with self._scope:
            return self._agent_spaces.space(role, agent)

    def flat_codecs(self) -> dict[AgentID, Codec]:
        """For the observations of all declared agents, scripted ones too, in their order."""
        shared: dict[int, Codec] = {}
        spaces = {
            agent: self.own_space("observation", agent) for agent in self._agent_spaces.everyone
        }
        return {
            a: shared.get(id(s)) or shared.setdefault(id(s), flat_codec(s))
            for a, s in spaces.items()
        }

    @property
    def possible_agents(self) -> list[AgentID]:
        return self._agent_spaces.agents

    agents = possible_agents

    def get_agent_ids(self) -> set[AgentID]:
        return set(self._agent_spaces.agents)

    def get_observation_space(self, agent_id: AgentID) -> Space:
        return self._space("observation", agent_id)

    def get_action_space(self, agent_id: AgentID) -> Space:
        return self._space("action", agent_id)

    def _space(self, role: str, agent: AgentID) -> Space:
        if agent not in self._codecs[role]:
            self._admit(agent)
        return self._codecs[role][agent].space

    @property
    def observation_spaces(self) -> ByAgent:
        return {agent: self._space("observation", agent) for agent in self._agent_spaces.agents}

    @property
    def action_spaces(self) -> ByAgent:
        return {agent: self._space("action", agent) for agent in self._agent_spaces.agents}

    @functools.cached_property
    def _differ(self) -> bool:
        for spaces in (self.observation_spaces, self.action_spaces):
            first, *others = list(spaces.values()) or [None]
            if any(space is not first and space != first for space in others):
                return True
        return False

    @property
    def _spaces_in_preferred_format(self) -> bool:
        """Keyed by agent. One shared space is what every release of the old stack understands."""
        return self._rules.needs_agent_spaces or self._differ

    _obs_space_in_preferred_format = _action_space_in_preferred_format = _spaces_in_preferred_format

    @functools.cached_property
    def _whole_spaces(self) -> list[Any]:
        by_role = (self.observation_spaces, self.action_spaces)
        if self._spaces_in_preferred_format:
            return [dict_of({a: s for a, s in by.items() if s is not None}) for by in by_role]
        return [next(iter(spaces.values()), None) for spaces in by_role]

    @property
    def observation_space(self) -> Space:
        return self._whole_spaces[0]

    @property
    def action_space(self) -> Space:
        return self._whole_spaces[1]
