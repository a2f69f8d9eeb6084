"""Calls an env as it was written, and returns what today's API would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Dict, Tuple

import numpy as np

from rlshim.envs.source.declarations import ALL, COMMON, AgentID, declared, own_method
from rlshim.errors import EnvError
from rlshim.helpers.signatures import Parameters
from rlshim.releases.classes import TIME_LIMIT
from rlshim.spaces.codecs import children_of
from rlshim.spaces.convert import parts_of

ByAgent = Dict[AgentID, Any]
Step = Tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]
ONLY_AGENT = "agent0"  # the old stack's name for it


def name_of(env: Any) -> str:
    """Of the env itself, under any wrappers. PettingZoo calls many of its classes alike."""
    core = getattr(env, "unwrapped", env)
    name = type(core).__name__
    return (getattr(core, "metadata", None) or {}).get("name", name) if name == "raw_env" else name


class Dialect:
    """The part of any env's protocol that its signatures decide."""

    # Once this is a dict, it sums what the env itself pays each agent in the present episode.
    paid: dict[AgentID, float] | None = None

    def __init__(self, env: Any) -> None:
        self.env = env
        self.name = name_of(env)
        self.declarations = env  # what tells its agents and spaces
        self._named, self._takes = _reset_keywords(env)
        self.values_per_step: int | None = None

    @property
    def takes_seed(self) -> bool:
        return "seed" in self._takes or own_method(self.env, "seed") is not None

    def call_reset(self, seed: int | None, options: Any) -> Any:
        keywords: dict[str, Any] = {
            name: None for name in ("seed", "options") if name in self._named
        }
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
        self.paid = None if self.paid is None else {}
        return self.env.reset(**keywords)

    def call_step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise EnvError(
                f"{self.name}.step() returned {result!r:.80}. Return five values (observation, "
                "reward, terminated, truncated, info), or four with one done flag."
            )
        self.values_per_step = len(result)
        if self.paid is not None:
            self.meter(self.rewards_in(tuple(result)))
        return tuple(result)

    def rewards_in(self, result: tuple[Any, ...]) -> Mapping[AgentID, Any]:
        return result[1] if isinstance(result[1], Mapping) else {ONLY_AGENT: result[1]}

    def meter(self, rewards: Mapping[AgentID, Any]) -> None:
        assert self.paid is not None
        for agent, reward in rewards.items():
            self.paid[agent] = self.paid.get(agent, 0.0) + float(
                np.sum(0.0 if reward is None else reward)
            )


def _reset_keywords(env: Any) -> tuple[set[str], set[str]]:
    """The keywords that reset() names, and those that it can take."""
    parameters = Parameters(env.reset)
    named = {"seed", "options", "return_info"} & set(parameters.names)
    if not parameters.takes_any_keyword:
        return named, named
    inner = getattr(env, "unwrapped", env)
    if inner is not env:  # a wrapper passes them on
        return named, named | _reset_keywords(inner)[1]
    return named, named | ({"options"} if own_method(env, "seed") else {"seed", "options"})


class SingleAgentDialect(Dialect):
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


class MultiAgentDialect(Dialect):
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
