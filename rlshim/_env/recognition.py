"""Tells which API an env has. The agents of a gym env may be the positions of a Tuple."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._codecs.specs import ROLES, kind_of, parts_of
from rlshim._env.batched.apis import FirstCopyApi, batched_api_of
from rlshim._env.declarations import declared
from rlshim._env.env_apis import AecApi, MultiAgentApi, ParallelApi, SingleAgentApi
from rlshim._env.external import external_api_of
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._types import ALL, AnyEnv, ByAgent, Space, Step
from rlshim.errors import EnvError

_AGENT_ATTRIBUTES = ("possible_agents", "_agent_ids", "agents", "n_agents", "num_agents")


def positions_of(space: Space) -> list[Any] | None:
    if kind_of(space) == "Tuple":
        return list(space.spaces)
    return list(space) if isinstance(space, (list, tuple)) else None


class ByPositionApi(MultiAgentApi):
    """The agents are called agent_0, agent_1 and so on."""

    def __init__(self, env: AnyEnv) -> None:
        super().__init__(env)
        wholes = [declared(env, f"{role}_space") for role in ROLES]
        count = len(next(filter(None, map(positions_of, wholes)), ())) or len(
            self._first(None, None)[0]
        )
        self._agents = [f"agent_{position}" for position in range(count)]
        observations, actions = (
            self._by_agent(positions_of(s) or [s] * count, "spaces") for s in wholes
        )
        self.declarations = SimpleNamespace(
            possible_agents=self._agents, observation_spaces=observations, action_spaces=actions
        )

    def _first(self, seed: int | None, options: Any) -> tuple[Any, Any]:
        result = self.call_reset(seed, options)
        if (
            isinstance(result, tuple)
            and len(result) == 2
            and isinstance(result[0], (tuple, list, np.ndarray))
        ):
            if result[1] is None or isinstance(result[1], Mapping):
                return result
        return result, {}

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = self._first(seed, options)
        self._actions: ByAgent = {}  # the env wants one for an agent that is done too
        return self._by_agent(observations, "observations"), self._infos(info)

    def step(self, actions: ByAgent) -> Step:
        self._actions.update(actions)
        observations, rewards, done, *rest = self.call_step(
            [self._actions[a] for a in self._agents]
        )
        terminateds, info = self._flags(done), rest[-1]
        if len(rest) == 2:
            truncateds = self._flags(rest[0])
        elif isinstance(info, Mapping) and info.get(TIME_LIMIT):
            terminateds, truncateds = {ALL: False}, terminateds
        else:
            truncateds = {}
        rewards = [rewards] * len(self._agents) if np.ndim(rewards) == 0 else rewards
        seen = self._by_agent(observations, "observations")
        earned = self._by_agent(rewards, "rewards")
        return seen, earned, terminateds, truncateds, self._infos(info)

    def rewards_in(self, result: tuple[Any, ...]) -> ByAgent:
        return dict(zip(self._agents, np.broadcast_to(np.ravel(result[1]), len(self._agents))))

    def _flags(self, flags: Any) -> ByAgent:
        if np.ndim(flags) == 0:
            return {ALL: bool(flags)}
        return {**self._by_agent(flags, "done flags"), ALL: all(flags)}

    def _infos(self, info: Any) -> ByAgent:
        """One dict goes to every agent."""
        if isinstance(info, (list, tuple)):
            return self._by_agent(info, "infos")
        return dict.fromkeys(self._agents, info) if info else {}

    def _by_agent(self, values: Any, what: str) -> ByAgent:
        if not hasattr(values, "__len__") or len(values) != len(self._agents):
            raise EnvError(
                f"{self.name} gave {values!r:.80} as its {what}. It has {len(self._agents)} agents, "
                "so give one entry for each."
            )
        return dict(zip(self._agents, values))


def env_api_of(
    env: AnyEnv, multi_agent: bool | None = None, seed: int | None = None
) -> MultiAgentApi | SingleAgentApi:
    """`multi_agent` settles it for a gym env. Without it, one that may have agents plays a step.

    `seed` is for that step, of which some envs keep a trace in their next episode.
    """
    external = external_api_of(env)
    if external:
        return external
    batch = None if isinstance(env, type) else batched_api_of(env)
    if batch:
        return FirstCopyApi(batch)
    if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
        raise EnvError(
            f"{env!r} is not an env instance with reset() and step(). To hand RLlib a class or a "
            "function, use rlshim.register_env."
        )
    # By name, so that PettingZoo need not be installed.
    bases = {
        base.__name__ for base in type(env).__mro__ if base.__module__.startswith("pettingzoo")
    }
    if "ParallelEnv" in bases:
        return ParallelApi(env)
    if "AECEnv" in bases:
        return AecApi(env)
    inner = getattr(env, "unwrapped", env)
    if isinstance(env, RLlibMultiAgentEnv) or isinstance(inner, RLlibMultiAgentEnv):
        return MultiAgentApi(env)
    if not hasattr(env, "unwrapped") and any(hasattr(env, n) for n in _AGENT_ATTRIBUTES[:2]):
        return MultiAgentApi(env)
    if multi_agent is None:
        multi_agent = _shows_agents(env, inner, seed)
    if not multi_agent:
        return SingleAgentApi(env)
    spaces = [declared(env, f"{role}_space") for role in ROLES]
    if not any(map(positions_of, spaces)):
        if all(map(parts_of, spaces)) or isinstance(SingleAgentApi(env).reset()[0], Mapping):
            return MultiAgentApi(env)
    return ByPositionApi(env)


def _shows_agents(env: AnyEnv, inner: Any, seed: int | None) -> bool:
    """Only by what no single-agent env may do, so that any that trains as one stays one."""
    observations, actions = (declared(env, f"{role}_space") for role in ROLES)
    if isinstance(observations, list) and isinstance(actions, list):
        return True
    keys = [parts_of(s) or dict(enumerate(positions_of(s) or ())) for s in (observations, actions)]
    are_alike = bool(keys[0]) and keys[0].keys() == keys[1].keys()
    if not (are_alike or any(hasattr(inner, name) for name in _AGENT_ATTRIBUTES)):
        return False
    env_api = SingleAgentApi(env)
    try:
        first = env_api.call_reset(seed, None)
        if not are_alike:
            first = first[0] if isinstance(first, tuple) and len(first) == 2 else first
            is_keyed = isinstance(first, Mapping)
            return is_keyed and (kind_of(observations) != "Dict" or first.keys() != keys[0].keys())
        moves = copy.deepcopy(actions)
        moves.seed(seed)
        reward = env_api.call_step(moves.sample())[1]
    except Exception:  # it may refuse a random move; if it has agents, its first step will say so
        return False
    return isinstance(reward, Mapping) or (
        hasattr(reward, "__len__") and len(keys[0]) > 1 and np.size(reward) > 1
    )
