"""Today's steps in the forms that older releases take."""

from __future__ import annotations

from typing import Any

from rlshim.envs.source.declarations import ALL, COMMON, AgentID
from rlshim.envs.source.dialects import (
    ByAgent,
    MultiAgentDialect,
    SingleAgentDialect,
    Step,
)
from rlshim.releases.classes import TIME_LIMIT
from rlshim.releases.installed import installed_profile

FIVE_VALUES = installed_profile().five_value_step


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
    stand_in = TupleId(agent)
    stand_in.original = agent
    return stand_in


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

    def __init__(self, dialect: MultiAgentDialect | SingleAgentDialect) -> None:
        self._dialect = dialect
        self._next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._next_seed = seed
        return [seed]

    def reset(
        self, *, seed: int | None = None, options: Any = None, return_info: bool = False
    ) -> Any:
        seed, self._next_seed = self._next_seed if seed is None else seed, None
        first = self._dialect.reset(seed, options)
        return first if FIVE_VALUES or return_info else first[0]

    def step(self, action: Any) -> tuple[Any, ...]:
        step: Any = self._dialect.step(action)
        if FIVE_VALUES:
            return step
        if isinstance(self._dialect, SingleAgentDialect):
            return four_values_of_one(step)
        observations, rewards, dones, truncateds, infos = step
        return four_values((observations, rewards, dict(dones), truncateds, dict(infos)))
