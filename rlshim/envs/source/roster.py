"""The agents of a multi-agent env and the spaces of each, settled once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Hashable

from rlshim.envs.source.declarations import (
    AgentID,
    declared,
    declared_space,
    id_lists,
    in_order,
    own_method,
    shows_whole_dict,
)
from rlshim.spaces.convert import convert, fingerprint, parts_of
from rlshim.spaces.roles import ROLES

MOST_SPACES = 32  # that are remembered besides those of the declared agents


class Roster:
    """`first_observations` resets the env. It is called only if the declarations leave doubt."""

    def __init__(self, env: Any, first_observations: Callable[[], Mapping[AgentID, Any]]) -> None:
        self._env = env
        self._converted: dict[Hashable, Any] = {}  # by fingerprint
        self._latest: dict[str, tuple[Any, Any]] = {}  # by role: the env's space, and ours
        agents = self._declared_agents()
        self.declares_agents = bool(agents)
        seen: Mapping[AgentID, Any] = {}
        if not agents or self._dict_with_keys("observation", agents):
            seen = first_observations()
            agents = self._declared_agents() or list(seen)  # some envs declare in reset()
        self._keyed = dict.fromkeys(ROLES, False)
        for role in ROLES:
            parts = self._dict_with_keys(role, agents)
            if parts and not (role == "observation" and shows_whole_dict(parts, seen)):
                self._keyed[role] = self.declares_agents = True
                agents += parts
        self.agents = self.everyone = list(dict.fromkeys(agents))  # a view drops scripted `agents`
        self.declared = frozenset(self.agents)
        self.complete = frozenset(in_order(declared(env, "possible_agents") or ()))

    def space(self, role: str, agent: AgentID) -> Any:
        """The agent's space in this Ray's library, or None if the env gives it none."""
        getter = own_method(self._env, f"get_{role}_space")
        if getter:
            space = getter(agent)
        else:
            space = declared_space(self._env, role, agent, may_be_keyed=self._keyed[role])
            if self._keyed[role] and space is declared(self._env, f"{role}_space"):
                return None
        if space is None:
            return None
        if self._latest.get(role, (None,))[0] is not space:
            self._latest[role] = (
                space,
                self._shared(convert(space, f"The {role} space of {agent!r}")),
            )
        return self._latest[role][1]

    def _shared(self, space: Any) -> Any:
        """Agents with equal spaces get the same object, also if the env builds one for each."""
        if len(self._converted) > 2 * len(self.declared) + MOST_SPACES:
            self._converted.clear()
        return self._converted.setdefault(fingerprint(space), space)

    def _declared_agents(self) -> list[AgentID]:
        return [agent for agents in id_lists(self._env) for agent in agents]

    def _dict_with_keys(self, role: str, agents: list[AgentID]) -> Mapping[Any, Any] | None:
        if declared(self._env, f"{role}_spaces") or own_method(self._env, f"get_{role}_space"):
            return None
        parts = parts_of(declared(self._env, f"{role}_space"))
        return parts if parts and all(agent in parts for agent in agents) else None
