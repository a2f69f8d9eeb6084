"""Reads agent ids and spaces from an env, in whichever way it declares them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable, Hashable, Iterable, Iterator

from rlshim.spaces.convert import parts_of
from rlshim.spaces.library import kind_of
from rlshim.spaces.roles import ROLES

AgentID = Hashable
ALL, COMMON = "__all__", "__common__"


class Derived:
    """A default worked out from the env's other declarations. Assigning replaces it."""

    def __init__(self, derive: Callable[[Any], Any], *, keep: bool = False) -> None:
        self._derive = derive
        self._keep = keep  # for containers that an env may change in place

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        if env is None:
            return self
        value = _forwarded(env, self._name)
        if value is not None:
            return value
        value = self._derive(env)
        if self._keep:
            vars(env)[self._name] = value
        return value


def _forwarded(env: Any, name: str) -> Any:
    """What a wrapper's `__getattr__` would give if no default stood in its way."""
    try:
        return type(env).__getattr__(env, name)
    except AttributeError:
        return None


def declared(env: Any, name: str) -> Any:
    """An attribute that the env's author provided, or None."""
    if isinstance(getattr(type(env), name, None), Derived) and name not in vars(env):
        return _forwarded(env, name)
    value = getattr(env, name, None)
    inner = getattr(env, "unwrapped", env)
    return declared(inner, name) if value is None and inner is not env else value


def own_method(env: Any, name: str) -> Any:
    """A method that the env's author wrote, or None if it only inherits a library's default."""
    method = getattr(env, name, None)
    module = getattr(method, "__module__", None) or ""
    defaults = ("rlshim.envs.base", "ray.rllib.env.multi_agent_env", "gym.core", "gymnasium.core")
    return method if callable(method) and module not in defaults else None


def in_order(agents: Iterable[AgentID]) -> list[AgentID]:
    """Lists keep their order. Sets are sorted, since theirs differs between processes."""
    if isinstance(agents, (set, frozenset)):
        agents = sorted(
            agents, key=lambda a: (type(a).__name__, a if isinstance(a, (int, str)) else repr(a))
        )
    return [agent for agent in agents if agent != ALL]


def id_lists(env: Any) -> Iterator[list[AgentID]]:
    """Each list of ids that the env declares, the most complete kind first."""
    for name in ("possible_agents", "_agent_ids", "observation_spaces", "action_spaces", "agents"):
        value = declared(env, name)
        if name.endswith("spaces"):
            value = parts_of(value)
        if isinstance(value, Iterable) and not isinstance(value, str):
            agents = in_order(value)
            # Old envs keep their agent objects, not their ids, in a list named `agents`.
            if agents and (name != "agents" or all(map(_looks_like_id, agents))):
                yield agents
    getter = own_method(env, "get_agent_ids")
    if getter and not vars(env).get("_rlshim_reading_ids"):
        vars(env)["_rlshim_reading_ids"] = True  # the override may call the base class
        try:
            agents = in_order(getter())
        finally:
            del vars(env)["_rlshim_reading_ids"]
        if agents:
            yield agents


def _looks_like_id(agent: object) -> bool:
    return isinstance(agent, (str, tuple)) or hasattr(agent, "__index__")


def likely_agents(env: Any) -> list[AgentID]:
    """The env's agents, as far as can be told without resetting it."""
    for agents in id_lists(env):
        return agents
    observations, actions = (parts_of(declared(env, f"{role}_space")) for role in ROLES)
    if observations and actions and set(observations) == set(actions):
        return list(observations)
    return []


def declared_space(env: Any, role: str, agent: AgentID, *, may_be_keyed: bool = True) -> Any:
    """One agent's space by the env's attributes, or None. `role` is one of ROLES."""
    single = declared(env, f"{role}_space")
    if callable(single) and kind_of(single) is None:  # PettingZoo's spelling
        return single(agent)
    plural = parts_of(declared(env, f"{role}_spaces"))
    if plural and agent in plural:
        return plural[agent]
    parts = parts_of(single)
    return parts[agent] if may_be_keyed and parts and agent in parts else single


def shows_whole_dict(parts: Mapping[Any, Any], observations: Mapping[AgentID, Any]) -> bool:
    """Whether agents observe this whole Dict space, although its keys are their ids."""
    for agent, observation in observations.items():
        part = parts_of(parts.get(agent))
        is_whole = isinstance(observation, Mapping) and set(observation) == set(parts)
        return is_whole and (part is None or set(part) != set(parts))
    return False
