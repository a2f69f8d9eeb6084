"""The classes that users derive from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Container, Iterable, Mapping, Sequence

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._codecs.backports import gym
from rlshim._codecs.gym_spaces import Tuple, convert, dict_of
from rlshim._codecs.specs import ROLES, parts_of
from rlshim._env.autowrap.detect import Detectable, DetectableWithAgents
from rlshim._env.buffer import as_reward
from rlshim._env.declarations import (
    AgentSpaces,
    Derived,
    declared_space,
    likely_agents,
    space_by_method,
)
from rlshim._env.env_apis import MultiAgentApi
from rlshim._types import ALL, AgentID, AnyEnv, ByAgent, Settings, Space, Step, overridable
from rlshim.errors import EnvError

_MASK = "action_mask"


class _EnvBase(Detectable):
    _skip_env_checking = True
    _np_random: Any = None
    render_mode: str | None = None

    if TYPE_CHECKING:  # any release's form is accepted
        observation_space: Space
        action_space: Space

        def step(self, *actions: Any, **named: Any) -> Any: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("ray.rllib") and "_get_spaces" in vars(cls):
            raise EnvError(
                f"With remote_worker_envs, RLlib turns the class {cls.__bases__[0].__name__} itself "
                "into an actor, past rlshim. Register it with rlshim.register_env, and pass that name."
            )

    @property
    def np_random(self) -> Any:
        """A NumPy Generator, seeded by `super().reset(seed=seed)`."""
        if self._np_random is None:
            self._np_random = np.random.default_rng()
        return self._np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self._np_random = generator

    def seed(self, seed: int | None = None) -> Any:
        """Seeds `np_random`. Called for envs whose reset() takes no seed."""
        self.np_random, self._np_random_seed = np.random.default_rng(seed), seed
        return [seed]

    @overridable
    def reset(self, *, seed: int | None = None, options: Settings | None = None) -> Any:
        """Override it. This one seeds `np_random`, and returns nothing."""
        if seed is not None:
            _EnvBase.seed(self, seed)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """Override it to return a frame, for `evaluate(video=...)`."""
        return None


class Env(_EnvBase, gym.Env):
    """A single-agent env, written for gymnasium or for gym, that trains on every Ray."""

    def __init__(self, config: Any = None) -> None:
        super().__init__()


def _agent_space(env: AnyEnv, role: str, agent: AgentID) -> Space:
    keyed, whole = (declared_space(env, role, agent, may_be_keyed=may) for may in (True, False))
    return keyed if keyed is whole or _may_be_agent(env, agent) else whole


def _may_be_agent(env: AnyEnv, agent: AgentID) -> bool:
    """Remembers the agents, since it may be asked for each of them in turn."""
    if agent not in vars(env).get("_rlshim_agents", ()):
        env.__dict__["_rlshim_agents"] = frozenset(likely_agents(env) or [agent])
    return agent in env.__dict__["_rlshim_agents"]


def _spaces_by_agent(env: AnyEnv, role: str) -> ByAgent | None:
    spaces = {agent: space_by_method(env, role, agent) for agent in likely_agents(env)}
    spaces = {a: declared_space(env, role, a) if x is None else x for a, x in spaces.items()}
    return spaces if spaces and all(space is not None for space in spaces.values()) else None


def _whole_space(env: AnyEnv, role: str) -> Space:
    spaces = _spaces_by_agent(env, role)
    return spaces and dict_of(spaces)


class MultiAgentEnv(_EnvBase, DetectableWithAgents, RLlibMultiAgentEnv):
    """RLlib's MultiAgentEnv, as any release documented it, for every release.

    Declare agents and spaces in any one way; the other spellings are derived. The base constructor
    may be called first, last or never.
    """

    agents: Any = Derived(likely_agents, keep=True)
    possible_agents: Any = Derived(likely_agents, keep=True)
    _agent_ids: Any = Derived(lambda env: set(likely_agents(env)), keep=True)
    num_agents: Any = Derived(lambda env: len(env.agents))
    max_num_agents: Any = Derived(lambda env: len(env.possible_agents))
    observation_spaces: Any = Derived(lambda env: _spaces_by_agent(env, "observation"))
    action_spaces: Any = Derived(lambda env: _spaces_by_agent(env, "action"))
    observation_space: Space = Derived(lambda env: _whole_space(env, "observation"))
    action_space: Space = Derived(lambda env: _whole_space(env, "action"))

    def __init__(self, config: Any = None) -> None:
        # Past RLlib's constructor, which would freeze what is derived above.
        super(RLlibMultiAgentEnv, self).__init__()

    def get_agent_ids(self) -> set[AgentID]:
        """The ids of all declared agents, as a set."""
        return set(likely_agents(self))

    def get_observation_space(self, agent_id: AgentID) -> Space:
        """One agent's, however the env declares it."""
        return _agent_space(self, "observation", agent_id)

    def get_action_space(self, agent_id: AgentID) -> Space:
        """One agent's, however the env declares it."""
        return _agent_space(self, "action", agent_id)

    def observation_space_sample(self, agent_ids: Iterable[AgentID] | None = None) -> Any:
        """A random observation for each agent."""
        agents = likely_agents(self) if agent_ids is None else agent_ids
        return {agent: self.get_observation_space(agent).sample() for agent in agents}

    def action_space_sample(self, agent_ids: Iterable[AgentID] | None = None) -> Any:
        """A random action for each agent."""
        agents = likely_agents(self) if agent_ids is None else agent_ids
        return {agent: self.get_action_space(agent).sample() for agent in agents}

    def observation_space_contains(self, x: Mapping[AgentID, Any]) -> bool:
        """Whether each observation lies in its agent's space."""
        return all(self.get_observation_space(agent).contains(x[agent]) for agent in x)

    def action_space_contains(self, x: Mapping[AgentID, Any]) -> bool:
        """Whether each action lies in its agent's space."""
        return all(self.get_action_space(agent).contains(x[agent]) for agent in x)

    def with_agent_groups(
        self,
        groups: Mapping[AgentID, Sequence[AgentID]],
        obs_space: Space = None,
        act_space: Space = None,
    ) -> MultiAgentEnv:
        """An env in which each group is one agent, with Tuple spaces and its members' rewards."""
        return _GroupedEnv(self, groups, obs_space, act_space)


class _GroupedEnv(MultiAgentEnv):
    """A group gets the sum of its members' rewards, and ends when all of them have ended."""

    _is_masked = False

    def __init__(
        self, env: AnyEnv, groups: Mapping[AgentID, Sequence[AgentID]], *spaces: Space
    ) -> None:
        self.env, self.groups = env, {name: list(members) for name, members in groups.items()}
        self._env_api = MultiAgentApi(env)
        self._members = dict.fromkeys(m for members in self.groups.values() for m in members)
        if len(self._members) < sum(map(len, self.groups.values())):
            raise EnvError(
                f"The groups {self.groups} overlap. Put each agent in one group at most."
            )
        self._agent_spaces = AgentSpaces(env, lambda: self._env_api.reset()[0])
        self._loners = [agent for agent in self._agent_spaces.agents if agent not in self._members]
        self.possible_agents = [*self.groups, *self._loners]
        self.observation_spaces, self.action_spaces = map(self._spaces, ROLES, spaces)

    @property
    def state(self) -> Any:
        """The env's own method, if it has one. A central critic reads it."""
        return self.env.state

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self.env.render(*args, **kwargs)

    def close(self) -> None:
        self.env.close()

    def _spaces(self, role: str, given: Space) -> ByAgent:
        spaces = {agent: self._agent_spaces.space(role, agent) for agent in self._loners}
        for name, members in self.groups.items():
            if given is None:
                spaces[name] = Tuple([self._agent_spaces.space(role, member) for member in members])
            else:
                spaces[name] = convert((parts_of(given) or {}).get(name, given))
        return spaces

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self._env_api.reset(seed, options)
        self._latest: ByAgent = {}
        self._truncated: dict[AgentID, bool] = {}  # for each member that has ended
        grouped = self._group_observations(observations)
        return grouped, self._with_masks(self._group_infos(infos, {}), infos)

    def step(self, action_dict: ByAgent) -> Step:
        actions = _without(action_dict, self.groups)
        for name, members in self.groups.items():
            if name in action_dict:
                pairs = zip(members, action_dict[name])
                actions.update({m: action for m, action in pairs if m in self._asked})
        observations, rewards, terminateds, truncateds, infos = self._env_api.step(actions)
        for member in self._members:
            if terminateds.get(member) or truncateds.get(member):
                self._truncated.setdefault(member, not terminateds.get(member))
        own_infos, infos = infos, self._group_infos(infos, rewards)
        rewards, terminateds, truncateds = (
            _without(column, self._members) for column in (rewards, terminateds, truncateds)
        )
        for name, members in self.groups.items():
            rewards[name] = sum(infos[name]["_group_rewards"])
            if all(member in self._truncated for member in members):
                truncateds[name] = any(self._truncated[member] for member in members)
                terminateds[name] = not truncateds[name]
        is_over = bool(terminateds.get(ALL) or truncateds.get(ALL))
        for member in self._members.keys() & observations.keys():
            if is_over or member in self._truncated:
                observations = {**observations, member: _without_empty_mask(observations[member])}
        grouped = self._group_observations(observations)
        return grouped, rewards, terminateds, truncateds, self._with_masks(infos, own_infos)

    def _with_masks(self, grouped: ByAgent, infos: ByAgent) -> ByAgent:
        """A group's mask has a part for each member. One that gets no action may choose any."""
        for name, members in self.groups.items():
            masks = [_mask_in(self._latest.get(m), infos.get(m)) for m in members]
            self._is_masked |= any(mask is not None for mask in masks)
            if self._is_masked:
                grouped[name][_MASK] = tuple(
                    mask if m in self._asked else None for m, mask in zip(members, masks)
                )
        return grouped

    def _group_observations(self, observations: ByAgent) -> ByAgent:
        """A member that is idle or done is shown by its latest observation, and gets no action."""
        self._latest.update(observations)
        self._asked = {agent for agent in observations if agent not in self._truncated}
        grouped = _without(observations, self._members)
        for name, members in self.groups.items():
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
        grouped = _without(infos, self._members)
        for name, members in self.groups.items():
            grouped[name] = {  # under the names that QMIX reads
                "_group_info": [infos.get(member, {}) for member in members],
                "_group_rewards": [as_reward(rewards.get(member)) for member in members],
            }
        return grouped


def _without(values: ByAgent, agents: Container[AgentID]) -> ByAgent:
    return {agent: value for agent, value in values.items() if agent not in agents}


def _mask_in(*places: object) -> Any:
    return next((x[_MASK] for x in places if isinstance(x, Mapping) and _MASK in x), None)


def _without_empty_mask(last_observation: Any) -> Any:
    """Such a mask forbids nothing, and QMIX, which reads it itself, would fail on it."""
    mask = _mask_in(last_observation)
    if isinstance(mask, (np.ndarray, list)) and not np.any(mask):
        return {**last_observation, _MASK: np.ones_like(mask)}
    return last_observation
