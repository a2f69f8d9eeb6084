"""Tells which protocol an env speaks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.source.by_position import ByPositionDialect, positions_of
from rlshim.envs.source.declarations import declared
from rlshim.envs.source.dialects import MultiAgentDialect, SingleAgentDialect
from rlshim.envs.source.pettingzoo import AecDialect, ParallelDialect
from rlshim.errors import EnvError
from rlshim.spaces.convert import parts_of
from rlshim.spaces.library import kind_of
from rlshim.spaces.roles import ROLES

_AGENT_ATTRIBUTES = ("possible_agents", "_agent_ids", "agents", "n_agents", "num_agents")


def dialect_of(
    env: Any, multi_agent: bool | None = None, seed: int | None = None
) -> MultiAgentDialect | SingleAgentDialect:
    """`multi_agent` settles it for a gym env. Without it, one that may have agents plays a step.

    `seed` is for that step, of which some envs keep a trace in their next episode.
    """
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
        return ParallelDialect(env)
    if "AECEnv" in bases:
        return AecDialect(env)
    inner = getattr(env, "unwrapped", env)
    if isinstance(env, RLlibMultiAgentEnv) or isinstance(inner, RLlibMultiAgentEnv):
        return MultiAgentDialect(env)
    if not hasattr(env, "unwrapped") and any(hasattr(env, n) for n in _AGENT_ATTRIBUTES[:2]):
        return MultiAgentDialect(env)
    if multi_agent is None:
        multi_agent = _shows_agents(env, inner, seed)
    if not multi_agent:
        return SingleAgentDialect(env)
    spaces = [declared(env, f"{role}_space") for role in ROLES]
    if not any(map(positions_of, spaces)):
        if all(map(parts_of, spaces)) or isinstance(SingleAgentDialect(env).reset()[0], Mapping):
            return MultiAgentDialect(env)
    return ByPositionDialect(env)


def _shows_agents(env: Any, inner: Any, seed: int | None) -> bool:
    """Only by what no single-agent env may do, so that any that trains as one stays one."""
    observations, actions = (declared(env, f"{role}_space") for role in ROLES)
    if isinstance(observations, list) and isinstance(actions, list):
        return True
    keys = [parts_of(s) or dict(enumerate(positions_of(s) or ())) for s in (observations, actions)]
    are_alike = bool(keys[0]) and keys[0].keys() == keys[1].keys()
    if not (are_alike or any(hasattr(inner, name) for name in _AGENT_ATTRIBUTES)):
        return False
    dialect = SingleAgentDialect(env)
    try:
        first = dialect.call_reset(seed, None)
        if not are_alike:
            first = first[0] if isinstance(first, tuple) and len(first) == 2 else first
            is_keyed = isinstance(first, Mapping)
            return is_keyed and (kind_of(observations) != "Dict" or first.keys() != keys[0].keys())
        moves = copy.deepcopy(actions)
        moves.seed(seed)
        reward = dialect.call_step(moves.sample())[1]
    except Exception:  # it may refuse a random move; if it has agents, its first step will say so
        return False
    return isinstance(reward, Mapping) or (
        hasattr(reward, "__len__") and len(keys[0]) > 1 and np.size(reward) > 1
    )
