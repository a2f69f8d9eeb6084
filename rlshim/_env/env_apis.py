"""Calls an env as it was written, and gives its steps in today's form or in this Ray's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim._codecs.specs import children_of, parts_of
from rlshim._env.declarations import declared, own_method
from rlshim._helpers import Parameters
from rlshim._releases.profile import installed_profile
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._types import ALL, COMMON, ONLY_AGENT, AgentID, AnyEnv, ByAgent, Settings, Step
from rlshim.errors import EnvError

FIVE_VALUES = installed_profile().five_value_step


def name_of(env: AnyEnv) -> str:
    """Of the env itself, under any wrappers. PettingZoo calls many of its classes alike."""
    core = getattr(env, "unwrapped", env)
    name = type(core).__name__
    return (getattr(core, "metadata", None) or {}).get("name", name) if name == "raw_env" else name


class EnvApi:
    """The part of any env's protocol that its signatures decide."""

    # Once this is a dict, it sums the rewards that the env itself gives each agent in the present episode.
    earned: dict[AgentID, float] | None = None

    def __init__(self, env: AnyEnv) -> None:
        self.env = env
        self.name = name_of(env)
        self.declarations = env  # what tells its agents and spaces
        self._named, self._takes = _reset_keywords(env)
        self.values_per_step: int | None = None

    @property
    def takes_seed(self) -> bool:
        return "seed" in self._takes or own_method(self.env, "seed") is not None

    def call_reset(self, seed: int | None, options: Any) -> Any:
        keywords: Settings = {name: None for name in ("seed", "options") if name in self._named}
        if "return_info" in self._named:
            keywords["return_info"] = True
        if seed is not None:
            if "seed" in self._takes:
                keywords["seed"] = seed
            elif callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
        if options:
            if "options" not in self._takes:
                raise EnvError(
                    f"{self.name}.reset() takes no options, but was given {options!r}. "
                    "Add an `options` parameter, or pass none."
                )
            keywords["options"] = options
        self.earned = None if self.earned is None else {}
        return self.env.reset(**keywords)

    def call_step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise EnvError(
                f"{self.name}.step() returned {result!r:.80}. Return five values (observation, "
                "reward, terminated, truncated, info), or four with one done flag."
            )
        self.values_per_step = len(result)
        if self.earned is not None:
            self.meter(self.rewards_in(tuple(result)))
        return tuple(result)

    def close(self) -> None:
        """End what this object has started. The env itself is closed after that."""

    def rewards_in(self, result: tuple[Any, ...]) -> Mapping[AgentID, Any]:
        return result[1] if isinstance(result[1], Mapping) else {ONLY_AGENT: result[1]}

    def meter(self, rewards: Mapping[AgentID, Any]) -> None:
        assert self.earned is not None
        for agent, reward in rewards.items():
            self.earned[agent] = self.earned.get(agent, 0.0) + float(
                np.sum(0.0 if reward is None else reward)
            )


def _reset_keywords(env: AnyEnv) -> tuple[set[str], set[str]]:
    """The keywords that reset() names, and those that it can take."""
    parameters = Parameters(env.reset)
    named = {"seed", "options", "return_info"} & set(parameters.names)
    if not parameters.takes_any_keyword:
        return named, named
    inner = getattr(env, "unwrapped", env)
    if inner is not env:  # a wrapper passes them on
        return named, named | _reset_keywords(inner)[1]
    return named, named | ({"options"} if own_method(env, "seed") else {"seed", "options"})


class SingleAgentApi(EnvApi):
    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[Any, Any]]:
        result = self.call_reset(seed, options)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if is_pair and (result[1] is None or isinstance(result[1], Mapping)):
            parts = children_of(declared(self.env, "observation_space")) or {}
            second = parts_of(parts.get(1)) if len(parts) == 2 else None
            if second is None or set(second) != set(result[1] or ()):
                return result[0], dict(result[1] or {})
        return result, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[Any, Any]]:
        observation, reward, done, *rest = self.call_step(action)
        info = dict(rest[-1] or {})
        if len(rest) == 2:
            return observation, reward, bool(done), bool(rest[0]), info
        truncated = bool(done and info.get(TIME_LIMIT))
        return observation, reward, bool(done) and not truncated, truncated, info


class MultiAgentApi(EnvApi):
    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        result = self.call_reset(seed, options)
        observations, infos = (
            result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        )
        if observations is None:
            raise EnvError(f"{self.name}.reset() returned None. Return (observations, infos).")
        return self._dict(observations, "observations"), self._dict(infos, "infos")

    def step(self, actions: ByAgent) -> Step:
        observations, rewards, dones, *rest = self.call_step(actions)
        infos = self._dict(rest[-1], "infos")
        terminateds = self._flags(dones)
        if len(rest) == 2:
            truncateds = self._flags(rest[0])
        else:
            terminateds, truncateds = _split_dones(terminateds, infos)
        observations = self._dict(observations, "observations")
        return observations, self._dict(rewards, "rewards"), terminateds, truncateds, infos

    def cut_short(self, step: Step) -> Step:
        """The last step of an episode that rlshim truncates, with all that is still owed."""
        return step

    def _flags(self, flags: Any) -> ByAgent:
        if isinstance(flags, (bool, int)) or getattr(flags, "shape", None) == ():
            return {ALL: bool(flags)}
        return self._dict(flags, "done flags")

    def _dict(self, value: Any, what: str) -> ByAgent:
        if type(value) is dict:
            return value
        if value is None or isinstance(value, Mapping):
            return dict(value or {})
        raise EnvError(
            f"{self.name} returned {value!r:.80} as its {what}. A multi-agent env returns a dict "
            "keyed by agent id; for one agent, derive from rlshim.Env."
        )


def _split_dones(dones: ByAgent, infos: ByAgent) -> tuple[ByAgent, ByAgent]:
    if not any(dones.values()):
        return dones, {}
    marked = {
        key for key, info in infos.items() if isinstance(info, Mapping) and info.get(TIME_LIMIT)
    }
    over = bool(dones.get(ALL))
    if infos.get(TIME_LIMIT) or COMMON in marked:
        marked.update(dones)
    marked.discard(COMMON)
    truncateds: ByAgent = {key: True for key in marked if over or dones.get(key)}
    if over and truncateds:  # a time limit is the episode's, so it also ends unflagged agents
        truncateds[ALL] = True
    elif ALL in dones:
        truncateds[ALL] = False
    return {key: done and not truncateds.get(key) for key, done in dones.items()}, truncateds


class ParallelApi(MultiAgentApi):
    """The episode is over when `agents` is empty, or when every agent has been flagged."""

    def step(self, actions: ByAgent) -> Step:
        observations, rewards, terminateds, truncateds, infos = super().step(actions)
        living = set(self.env.agents)
        # Leaving `agents` is an ending even without a flag.
        left = {a: True for a in actions if a not in living and not truncateds.get(a)}
        terminateds = {**terminateds, **left}
        terminateds[ALL] = all(terminateds.get(a) or truncateds.get(a) for a in living)
        return observations, rewards, terminateds, truncateds, infos


class AecApi(MultiAgentApi):
    """One step is one move, followed by the farewell turns of the agents that it ended."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.call_reset(seed, options)
        observations, self._rewards_at_reset, _, _, infos = self._until_next_move()
        return observations, infos

    def step(self, actions: ByAgent) -> Step:
        self.env.step(actions[self.env.agent_selection])
        if self.earned is not None:
            self.meter(self.env.rewards)
        step = self._until_next_move()
        rewards = step[1]
        while self._rewards_at_reset:
            agent, reward = self._rewards_at_reset.popitem()
            rewards[agent] = rewards.get(agent, 0) + reward
        return step

    def cut_short(self, step: Step) -> Step:
        """The agents whose turn it is not have earned rewards since they last moved."""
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


def nest_common_info(infos: ByAgent) -> None:
    common = infos.pop(COMMON)
    infos.update({a: {**info, COMMON: common} for a, info in infos.items() if type(info) is dict})


class TupleId(tuple):  # type: ignore[type-arg]
    """Equal to the tuple that it stands for, but survives float()."""

    original: AgentID

    def __float__(self) -> float:
        return -1.0  # what RLlib takes for an id that is no number


def floatable(agent: AgentID) -> AgentID:
    if not isinstance(agent, tuple):
        return agent
    wrapped = TupleId(agent)
    wrapped.original = agent
    return wrapped


def four_values(step: Step) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent]:
    observations, rewards, dones, truncateds, infos = step
    for agent, truncated in truncateds.items():
        if truncated:
            dones[agent] = True
            if agent != ALL and type(infos.setdefault(agent, {})) is dict:
                infos[agent] = {**infos[agent], TIME_LIMIT: True}
        elif dones.get(agent) and type(infos.get(agent)) is dict and TIME_LIMIT in infos[agent]:
            infos[agent] = {**infos[agent], TIME_LIMIT: False}
    return observations, rewards, dones, infos


def four_values_of_one(step: tuple[Any, Any, bool, bool, dict[Any, Any]]) -> tuple[Any, ...]:
    observation, reward, terminated, truncated, info = step
    if (truncated and not terminated) or (terminated and TIME_LIMIT in info):
        info = {**info, TIME_LIMIT: not terminated}
    return observation, reward, terminated or truncated, info


class InstalledProtocol:
    """An env's own values, in as many parts as the gym of this Ray has. Nothing else changes."""

    def __init__(self, env_api: MultiAgentApi | SingleAgentApi) -> None:
        self._env_api = env_api
        self._next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._next_seed = seed
        return [seed]

    def reset(
        self, *, seed: int | None = None, options: Any = None, return_info: bool = False
    ) -> Any:
        seed, self._next_seed = self._next_seed if seed is None else seed, None
        first = self._env_api.reset(seed, options)
        return first if FIVE_VALUES or return_info else first[0]

    def step(self, action: Any) -> tuple[Any, ...]:
        step: Any = self._env_api.step(action)
        if FIVE_VALUES:
            return step
        if isinstance(self._env_api, SingleAgentApi):
            return four_values_of_one(step)
        observations, rewards, dones, truncateds, infos = step
        return four_values((observations, rewards, dict(dones), truncateds, dict(infos)))
