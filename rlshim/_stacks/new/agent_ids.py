"""Agents that the env did not declare: RLlib must know them while they play, and then forget them."""

from __future__ import annotations

from typing import Any, Collection, Iterator

from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._codecs.specs import ROLES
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
    if len(state.guests) > _REMEMBERED:
        oldest = next(iter(state.guests))
        del state.guests[oldest]
        if any(
            oldest in x.living or oldest in x.ended or oldest in x.asked
            for x in state.buffers.values()
        ):
            state.guests[oldest] = None
        else:
            for _, table in _tables(runner):
                table.pop(oldest, None)


def _tables(runner: EnvRunner) -> Iterator[tuple[str, ByAgent]]:
    for role, pipeline in zip(ROLES, ("_env_to_module", "_module_to_env")):
        for connector in getattr(getattr(runner, pipeline, None), "connectors", ()):
            found = vars(connector).items()
            yield from (
                (role, x) for name, x in found if name.endswith("struct") and isinstance(x, dict)
            )


def prune_metrics(declared: Collection[str], holder: object) -> bool:
    """Of an algorithm or a runner, which log several for each id. Returns whether any had to go."""
    pruned = False
    for name, section in _by_agent(getattr(getattr(holder, "metrics", None), "stats", {})):
        old = [agent for agent in section if agent not in declared and agent != _DEPARTED][
            :-_REMEMBERED
        ]
        for agent in old:
            stats, pruned = section.pop(agent), True
            if name == f"{AGENT_STEPS}_lifetime" and hasattr(holder, "train"):  # it reads their sum
                departed = section.setdefault(_DEPARTED, stats)
                if departed is not stats:
                    _add(departed, stats.peek())
    return pruned


def _add(stats: Any, count: float) -> None:
    if hasattr(stats, "_lifetime_sum"):
        stats._lifetime_sum += count
    else:
        stats.push(count)


def _by_agent(stats: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, part in list(stats.items()):
        if isinstance(part, dict):
            yield from [(name, part)] if "agent" in str(name) else _by_agent(part)
