"""gym envs whose agents are the positions of a Tuple, as in lbforaging, rware and ma-gym."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlshim.envs.source.declarations import ALL, declared
from rlshim.envs.source.dialects import ByAgent, MultiAgentDialect, Step
from rlshim.errors import EnvError
from rlshim.releases.classes import TIME_LIMIT
from rlshim.spaces.library import kind_of
from rlshim.spaces.roles import ROLES


def positions_of(space: Any) -> list[Any] | None:
    if kind_of(space) == "Tuple":
        return list(space.spaces)
    return list(space) if isinstance(space, (list, tuple)) else None


class ByPositionDialect(MultiAgentDialect):
    """The agents are called agent_0, agent_1 and so on."""

    def __init__(self, env: Any) -> None:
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
        seen, paid = (
            self._by_agent(observations, "observations"),
            self._by_agent(rewards, "rewards"),
        )
        return seen, paid, terminateds, truncateds, self._infos(info)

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
