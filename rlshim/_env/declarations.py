"""An env's agents and spaces: read in whichever way it declares them, and kept without the env."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Mapping
from typing import Any, Callable, Hashable, Iterable, Iterator

from rlshim._codecs.backports import gym
from rlshim._codecs.gym_spaces import convert, fingerprint
from rlshim._codecs.specs import ROLES, kind_of, leaves_of, parts_of
from rlshim._helpers import Parameters
from rlshim._storing import stored
from rlshim._types import ALL, ONLY_AGENT, AgentID, AnyEnv, Settings, Space
from rlshim.errors import EnvError, SpaceError

MOST_SPACES = 32  # that are remembered besides those of the declared agents
# While it is set, the algorithms that rlshim's configs build make no env.
makes_no_env = contextvars.ContextVar("makes_no_env", default=False)


class WrittenForRlshim:
    """Marks the instances of `rlshim.Env` and `rlshim.MultiAgentEnv`."""


def layers_of(env: AnyEnv) -> list[Any]:
    """The env's gym wrappers, the outermost first, and then the env."""
    layers = [env]
    while isinstance(env, gym.Wrapper) and not isinstance(env, WrittenForRlshim):
        env = getattr(env, "env", None)  # it has none early in its constructor
        layers.append(env)
    return layers


class Derived:
    """A default worked out from the env's other declarations. Assigning replaces it."""

    def __init__(self, derive: Callable[[Any], Any], *, keep: bool = False) -> None:
        self._derive = derive
        self._keep = keep  # for containers that an env may change in place

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, env: AnyEnv, owner: type | None = None) -> Any:
        if env is None:
            return self
        value = _forwarded(env, self._name)
        if value is not None:
            return value
        value = self._derive(env)
        if self._keep:
            env.__dict__[self._name] = value
        return value


def _forwarded(env: AnyEnv, name: str) -> Any:
    """What a wrapper's `__getattr__` would give if no default stood in its way."""
    try:
        return type(env).__getattr__(env, name)
    except AttributeError:
        return None


def declared(env: AnyEnv, name: str) -> Any:
    """An attribute that the env's author provided, or None."""
    if isinstance(getattr(type(env), name, None), Derived) and name not in vars(env):
        return _forwarded(env, name)
    value = getattr(env, name, None)
    inner = getattr(env, "unwrapped", env)
    return declared(inner, name) if value is None and inner is not env else value


def own_method(env: AnyEnv, name: str) -> Any:
    """A method that the env's author wrote, or None if it only inherits a library's default."""
    method = getattr(env, name, None)
    module = getattr(method, "__module__", None) or ""
    is_default = module in ("ray.rllib.env.multi_agent_env", "gym.core", "gymnasium.core")
    return (
        method if callable(method) and not (is_default or module == f"{__package__}.base") else None
    )


def space_by_method(env: AnyEnv, role: str, agent: AgentID) -> Space:
    """None also if `get_..._space` is a simulator's own method, which means something else."""
    getter = own_method(env, f"get_{role}_space")
    if getter is None or not _takes(getter, 1):
        return None
    space = getter(agent)
    leaves = leaves_of(space) if type(space) is dict else [space]
    return space if leaves and all(map(kind_of, leaves)) else None


def _takes(method: Callable[..., object], count: int) -> bool:
    parameters = Parameters(method)
    is_enough = parameters.takes_any_positional or len(parameters.positional) >= count
    return is_enough and len(parameters.required) <= count


def in_order(agents: Iterable[AgentID]) -> list[AgentID]:
    """Lists keep their order. Sets are sorted, since theirs differs between processes."""
    if isinstance(agents, (set, frozenset)):
        agents = sorted(
            agents, key=lambda a: (type(a).__name__, a if isinstance(a, (int, str)) else repr(a))
        )
    return [agent for agent in agents if agent != ALL]


def id_lists(env: AnyEnv) -> Iterator[list[AgentID]]:
    """Each list of ids that the env declares, the most complete kind first."""
    names = ("possible_agents", "_agent_ids", "observation_spaces", "action_spaces")
    lists = [ids for ids in (_ids_in(env, name) for name in names) if ids]
    yield from lists or _lists_of_entities(env)


def _ids_in(env: AnyEnv, name: str) -> list[AgentID]:
    value = declared(env, name)
    value = parts_of(value) if name.endswith("spaces") else value
    return in_order(value) if isinstance(value, Iterable) and not isinstance(value, str) else []


def _lists_of_entities(env: AnyEnv) -> Iterator[list[AgentID]]:
    """Under these names a simulator may list all that it holds. Only those with spaces are agents."""
    lists, getter = [_ids_in(env, "agents")], own_method(env, "get_agent_ids")
    if getter and _takes(getter, 0) and not vars(env).get("_rlshim_reading_ids"):
        env.__dict__["_rlshim_reading_ids"] = True  # the override may call the base class
        try:
            lists.append(in_order(getter() or ()))
        finally:
            del env.__dict__["_rlshim_reading_ids"]
    keyed = _keys_of_both_spaces(env)
    for ids in lists:
        # Old envs keep their agent objects, not their ids, in a list named `agents`.
        if ids and (ids is not lists[0] or all(map(_looks_like_id, ids))):
            yield keyed if keyed and set(keyed) < set(ids) else ids


def _keys_of_both_spaces(env: AnyEnv) -> list[AgentID]:
    observations, actions = (parts_of(declared(env, f"{role}_space")) for role in ROLES)
    return (
        list(observations) if observations and actions and set(observations) == set(actions) else []
    )


def _looks_like_id(agent: object) -> bool:
    return isinstance(agent, (str, tuple)) or hasattr(agent, "__index__")


def likely_agents(env: AnyEnv) -> list[AgentID]:
    """The env's agents, as far as can be told without resetting it."""
    return next(id_lists(env), None) or _keys_of_both_spaces(env)


def declared_space(env: AnyEnv, role: str, agent: AgentID, *, may_be_keyed: bool = True) -> Space:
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


class AgentSpaces:
    """`first_observations` resets the env. It is called only if the declarations leave doubt."""

    def __init__(
        self,
        env: AnyEnv,
        first_observations: Callable[[], Mapping[AgentID, Any]],
        padded: Callable[[str, Space], Space] = lambda role, space: space,
    ) -> None:
        self._env, self._padded = env, padded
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
        # An adapter drops scripted `agents`.
        self.agents = self.everyone = list(dict.fromkeys(agents))
        self.declared = frozenset(self.agents)
        self.complete = frozenset(in_order(declared(env, "possible_agents") or ()))

    def space(self, role: str, agent: AgentID) -> Space:
        """The agent's space in this Ray's library, or None if the env gives it none."""
        space = space_by_method(self._env, role, agent)
        if space is None:
            space = declared_space(self._env, role, agent, may_be_keyed=self._keyed[role])
            if self._keyed[role] and space is declared(self._env, f"{role}_space"):
                return None
        if space is None:
            return None
        if self._latest.get(role, (None,))[0] is not space:
            own = self._padded(role, convert(space, f"The {role} space of {agent!r}"))
            self._latest[role] = space, self._shared(own)
        return self._latest[role][1]

    def _shared(self, space: Space) -> Space:
        """Agents with equal spaces get the same object, also if the env builds one for each."""
        if len(self._converted) > 2 * len(self.declared) + MOST_SPACES:
            self._converted.clear()
        return self._converted.setdefault(fingerprint(space), space)

    def _declared_agents(self) -> list[AgentID]:
        return [agent for agents in id_lists(self._env) for agent in agents]

    @property
    def unlisted(self) -> frozenset[AgentID]:
        listed = {*self.complete, *_ids_in(self._env, "_agent_ids")}
        return self.declared - listed if listed else frozenset()

    @property
    def keys_spaces(self) -> bool:
        """Whether it says which space is whose, and does not merely have one of each."""
        return any(self._keyed[role] or self._is_by_agent(role, self.everyone) for role in ROLES)

    def _is_by_agent(self, role: str, agents: list[AgentID]) -> bool:
        if not agents:
            return bool(
                declared(self._env, f"{role}_spaces") or own_method(self._env, f"get_{role}_space")
            )
        return (
            bool(declared(self._env, f"{role}_spaces"))
            or space_by_method(self._env, role, agents[0]) is not None
        )

    def _dict_with_keys(self, role: str, agents: list[AgentID]) -> Mapping[Any, Any] | None:
        if self._is_by_agent(role, agents):
            return None
        parts = parts_of(declared(self._env, f"{role}_space"))
        return parts if parts and all(agent in parts for agent in agents) else None


@stored
class SpacesOnlyEnv:
    """It can be reset, as some env runners do when they are built, and cannot be played."""

    def __init__(self, description: Settings) -> None:
        """It holds attributes, under the names that an env declares them by."""
        vars(self).update(description)

    def reset(self) -> object:
        own = vars(self)
        if "possible_agents" not in own:
            return own["observation_space"].sample(), {}
        agents = own["possible_agents"]
        spaces = own.get("observation_spaces") or dict.fromkeys(agents, own["observation_space"])
        return {agent: spaces[agent].sample() for agent in agents}, {}

    def step(self, action: Any) -> object:
        raise EnvError(
            "This process has no env, only its spaces. To sample, give the config an env, and set "
            "num_env_runners, and evaluation_num_env_runners if you evaluate."
        )


@dataclasses.dataclass(frozen=True)
class EnvInfo:
    multi_agent: bool
    spaces: dict[AgentID, dict[str, Space]]  # by agent, then by role
    flattens: Mapping[str, bool]  # by role, as `adapt` was told
    declares_agents: bool
    all_start: bool  # every agent acts in the first step
    info_keys: set[str]  # of the first step
    state_size: int | None
    is_elsewhere: bool  # the main process has no env
    first_agents: frozenset[AgentID] = frozenset()  # those that the first step observes
    keys_spaces: bool = False
    unlisted: frozenset[AgentID] = frozenset()  # they have spaces, but its list of ids lacks them
    copies: int = 0  # that it steps at once, if it is a batched simulator

    def space(self, role: str, agent: AgentID) -> Space:
        if isinstance(self.spaces[agent][role], SpaceError):
            raise self.spaces[agent][role]
        return self.spaces[agent][role]

    def description(self) -> Settings:
        if not self.multi_agent:
            return {f"{role}_space": self.space(role, ONLY_AGENT) for role in ROLES}
        by_role = {
            f"{r}_spaces": {agent: self.space(r, agent) for agent in self.spaces} for r in ROLES
        }
        return {**by_role, "possible_agents": list(self.spaces)}
