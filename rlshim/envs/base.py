"""The classes that users derive from."""

from __future__ import annotations

import sys
from typing import Any, Iterable, Mapping, Sequence

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.groups import AgentGroups
from rlshim.envs.handover import noticing
from rlshim.envs.handover.serving import Handover, handover_of
from rlshim.envs.source.declarations import (
    AgentID,
    Derived,
    declared_space,
    likely_agents,
    own_method,
)
from rlshim.envs.source.dialects import ByAgent, Step
from rlshim.envs.source.layers import WrittenForRlshim
from rlshim.errors import EnvError
from rlshim.releases.classes import GYM_ID_PREFIX
from rlshim.spaces.convert import dict_of
from rlshim.spaces.library import gym
from rlshim.stacks.sampler_handle import caller_of_gym_make, caller_of_to_base_env, find_sampler


class _EnvBase(WrittenForRlshim):
    _skip_env_checking = True
    _np_random: Any = None
    _spec: Any = None
    render_mode: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        env = super().__new__(cls)
        noticing.prepare(env)
        return env

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("ray.rllib") and "_get_spaces" in vars(cls):
            raise EnvError(
                f"With remote_worker_envs, RLlib turns the class {cls.__bases__[0].__name__} itself "
                "into an actor, past rlshim. Register it with rlshim.register_env, and pass that name."
            )

    @property
    def unwrapped(self) -> Any:
        noticing.notice(self, sys._getframe(1))
        return super().unwrapped  # type: ignore[misc]

    @property
    def spec(self) -> Any:
        noticing.notice(self, sys._getframe(1))
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec, maker = spec, sys._getframe(1)
        if str(getattr(spec, "id", "")).startswith(GYM_ID_PREFIX) and find_sampler() is None:
            noticing.notice_in_subprocess(self, maker, caller_of_gym_make())
        else:
            noticing.notice(self, maker)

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

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            _EnvBase.seed(self, seed)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return None


class Env(_EnvBase, gym.Env):
    """A single-agent env, written for gymnasium or for gym, that trains on every Ray."""

    def __init__(self, config: Any = None) -> None:
        super().__init__()


def _agent_space(env: Any, role: str, agent: AgentID) -> Any:
    keyed, whole = (declared_space(env, role, agent, may_be_keyed=may) for may in (True, False))
    return keyed if keyed is whole or _may_be_agent(env, agent) else whole


def _may_be_agent(env: Any, agent: AgentID) -> bool:
    """Remembers the agents, since it may be asked for each of them in turn."""
    if agent not in vars(env).get("_rlshim_agents", ()):
        vars(env)["_rlshim_agents"] = frozenset(likely_agents(env) or [agent])
    return agent in vars(env)["_rlshim_agents"]


def _spaces_by_agent(env: Any, role: str) -> dict[AgentID, Any] | None:
    getter = own_method(env, f"get_{role}_space")
    spaces = {
        agent: getter(agent) if getter else declared_space(env, role, agent)
        for agent in likely_agents(env)
    }
    return spaces if spaces and all(space is not None for space in spaces.values()) else None


def _whole_space(env: Any, role: str) -> Any:
    spaces = _spaces_by_agent(env, role)
    return spaces and dict_of(spaces)


class MultiAgentEnv(_EnvBase, RLlibMultiAgentEnv):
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
    observation_space: Any = Derived(lambda env: _whole_space(env, "observation"))
    action_space: Any = Derived(lambda env: _whole_space(env, "action"))

    def __init__(self, config: Any = None) -> None:
        # Past RLlib's constructor, which would freeze what is derived above.
        super(RLlibMultiAgentEnv, self).__init__()

    def get_agent_ids(self) -> set[AgentID]:
        return set(likely_agents(self))

    def get_observation_space(self, agent_id: AgentID) -> Any:
        return _agent_space(self, "observation", agent_id)

    def get_action_space(self, agent_id: AgentID) -> Any:
        return _agent_space(self, "action", agent_id)

    def observation_space_sample(self, agent_ids: Iterable[AgentID] | None = None) -> Any:
        agents = likely_agents(self) if agent_ids is None else agent_ids
        return {agent: self.get_observation_space(agent).sample() for agent in agents}

    def action_space_sample(self, agent_ids: Iterable[AgentID] | None = None) -> Any:
        agents = likely_agents(self) if agent_ids is None else agent_ids
        return {agent: self.get_action_space(agent).sample() for agent in agents}

    def observation_space_contains(self, x: Mapping[AgentID, Any]) -> bool:
        return all(self.get_observation_space(agent).contains(x[agent]) for agent in x)

    def action_space_contains(self, x: Mapping[AgentID, Any]) -> bool:
        return all(self.get_action_space(agent).contains(x[agent]) for agent in x)

    def with_agent_groups(
        self,
        groups: Mapping[AgentID, Sequence[AgentID]],
        obs_space: Any = None,
        act_space: Any = None,
    ) -> MultiAgentEnv:
        """An env in which each group is one agent, with Tuple spaces and its members' rewards."""
        return _GroupedEnv(AgentGroups(self, groups), obs_space, act_space)

    def to_base_env(self, *args: Any, **kwargs: Any) -> Any:
        noticing.notice(self, sys._getframe(1))
        if handover_of(self) is None:  # called by hand
            Handover(self, caller_of_to_base_env())
        return super().to_base_env(*args, **kwargs)


class _GroupedEnv(MultiAgentEnv):
    def __init__(self, groups: AgentGroups, obs_space: Any, act_space: Any) -> None:
        self._groups, self.env, self.groups = groups, groups.env, groups.members_of
        self.possible_agents = groups.agents
        self.observation_spaces = groups.spaces("observation", obs_space)
        self.action_spaces = groups.spaces("action", act_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        return self._groups.reset(seed, options)

    def step(self, action_dict: ByAgent) -> Step:
        return self._groups.step(action_dict)
