"""How the steps of a multi-agent view must look for the sampler that takes them."""

from __future__ import annotations

from typing import NamedTuple

from rlshim.envs.declarations import ALL, COMMON, AgentID
from rlshim.envs.dialects import TIME_LIMIT, ByAgent, Step
from rlshim.envs.host import Host
from rlshim.releases.installed import installed_profile

_PROFILE = installed_profile()


class Stream(NamedTuple):
    hold: str | None = None  # whose ending waits, as in `Ledger`
    disguises_tuples: bool = False
    fragments_can_trip: bool = False
    idling_is_unsafe: bool = False
    joining_is_unsafe: bool = False


def stream_for(host: Host | None) -> Stream:
    if host is None:
        return Stream()
    if host.stack == "old":  # it sends an ended agent's rows again at each later cut
        return Stream("all", _PROFILE.floats_agent_ids, _PROFILE.trips_on_empty_fragment)
    if host.setting("batch_mode") != "truncate_episodes":
        return Stream()
    # A replay buffer joins the cut pieces of an episode again, and fails on uneven ones.
    replays = bool(host.setting("replay_buffer_config")) and not host.setting("in_evaluation")
    takes_idling = _PROFILE.replays_idle_agents if replays else _PROFILE.cut_keeps_idle_agents
    return Stream(
        "idle" if _PROFILE.cut_trips_on_idle_ending else None,
        idling_is_unsafe=not takes_idling,
        joining_is_unsafe=replays,
    )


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
            if agent != ALL and type(infos[agent]) is dict:
                infos[agent][TIME_LIMIT] = True
    return observations, rewards, dones, infos
