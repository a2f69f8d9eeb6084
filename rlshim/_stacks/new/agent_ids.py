"""Agents that the env did not declare: RLlib must know them while they play, and then forget them."""

from __future__ import annotations

from typing import Any, Collection, Iterator

from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._codecs.specs import ROLES
from rlshim._releases.members import has, owner_named
from rlshim._releases.rllib_names import AGENT_STEPS
from rlshim._stacks.state import runner_state
from rlshim._types import AgentID, ByAgent, EnvRunner, Space

_REMEMBERED = 100  # besides those that are declared or play
_DEPARTED = "departed"  # it stands for them in the lifetime count of agent steps


def admit(runner: EnvRunner, agent: AgentID, spaces: dict[str, Space]) -> None:
    """Connectors copy the agents' spaces into tables when built, and offer no way to add one."""
    state = runner_state(runner)
    for role, table in _tables(runner):
        table[agent] = get_base_struct_from_space(spaces[role])
    state.guests[agent] = state.guests.pop(agent, None)
    if len(state.guests) <= _REMEMBERED:
        return
    oldest = next(iter(state.guests))
    del state.guests[oldest]
    is_playing = any(
        oldest in x.living or oldest in x.ended or oldest in x.asked for x in state.buffers.values()
    )
    if is_playing:
        state.guests[oldest] = None
    else:
        for _, table in _tables(runner):
            table.pop(oldest, None)


def _tables(runner: EnvRunner) -> Iterator[tuple[str, ByAgent]]:
    """A runner that is being built has no connectors yet."""
    pipelines = getattr(runner, "_env_to_module", None), getattr(runner, "_module_to_env", None)
    for role, pipeline in zip(ROLES, pipelines):
        for connector in getattr(pipeline, "connectors", ()):
            for name, value in vars(connector).items():
                if name.endswith("struct") and isinstance(value, dict):
                    yield role, value


def prune_metrics(declared: Collection[str], holder: Any) -> bool:
    """An algorithm or a runner logs several metrics for each id. Return whether any had to go."""
    if not has("Algorithm.metrics"):
        return False
    pruned = False
    for name, section in _by_agent(holder.metrics.stats):
        undeclared = [agent for agent in section if agent not in declared and agent != _DEPARTED]
        is_summed = name == f"{AGENT_STEPS}_lifetime" and hasattr(holder, "train")
        for agent in undeclared[:-_REMEMBERED]:
            stats, pruned = section.pop(agent), True
            if is_summed and section.setdefault(_DEPARTED, stats) is not stats:
                _add(section[_DEPARTED], stats.peek())
    return pruned


def _add(stats: Any, count: float) -> None:
    if has("LifetimeSum._lifetime_sum") and isinstance(stats, owner_named("LifetimeSum")):
        stats._lifetime_sum += count
    else:
        stats.push(count)


def _by_agent(stats: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, part in list(stats.items()):
        if isinstance(part, dict) and "agent" in str(name):
            yield name, part
        elif isinstance(part, dict):
            yield from _by_agent(part)
