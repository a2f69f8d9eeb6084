"""Which of the env's spaces each policy gets."""

from __future__ import annotations

from typing import Any, Iterable

from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import ConfigError
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.spaces.convert import convert
from rlshim.spaces.roles import ROLES
from rlshim.stacks.records import PolicyRequest


def find_own_spaces(
    view: MultiAgentView | SingleAgentView,
    view_config: TrainingViewConfig,
    policies: dict[str, PolicyRequest],
    settings: dict[str, Any],
) -> dict[str, dict[str, Any]]:
    """By policy and role, before any codec."""
    agents: list[Any] = [None] if isinstance(view, SingleAgentView) else view.possible_agents
    mapping, served = view_config.mapping, {}  # type: ignore[var-annotated]
    for agent in () if isinstance(view, SingleAgentView) else agents:
        for policy_id in sorted(mapping.possible_answers(agent), key=str):
            served.setdefault(mapping.checked(agent, policy_id), []).append(agent)
    found: dict[str, dict[str, Any]] = {policy_id: {} for policy_id in policies}
    for role in ROLES:
        spaces = {agent: view.own_space(role, agent) for agent in agents}
        alike = bool(agents) and all(_equal(s, spaces[agents[0]]) for s in spaces.values())
        for policy_id, request in policies.items():
            mine = agents[:1] if alike else served.get(policy_id, [])
            candidates = _distinct(spaces[agent] for agent in mine if spaces[agent] is not None)
            if len(candidates) > 1:
                raise ConfigError(
                    f"Policy {policy_id!r} serves the agents {mine!r:.200}, whose {role} spaces "
                    f"differ: {candidates!r:.300}. Give each kind of agent a policy of its own."
                )
            stated = getattr(request, f"{role}_space") or settings.get(f"{role}_space")
            if stated is not None:
                stated = convert(stated, f"The {role} space of policy {policy_id!r}")
                reshaped = role == "observation" and settings.get("env_to_module_connector")
                if candidates and stated != candidates[0] and not reshaped:
                    raise ConfigError(
                        f"The config gives policy {policy_id!r} the {role} space {stated!r:.200}, "
                        f"but its agents have {candidates[0]!r:.200}. Drop it; it is inferred."
                    )
            elif not candidates:
                raise ConfigError(
                    f"No agent of the env tells the {role} space of policy {policy_id!r}. Declare "
                    f"`{role}_space` in the env, or state it in that policy's PolicySpec."
                )
            found[policy_id][role] = candidates[0] if candidates else stated
    return found


def _equal(first: Any, second: Any) -> bool:
    return first is second or first == second


def _distinct(spaces: Iterable[Any]) -> list[Any]:
    """Up to three, which is enough for a message."""
    distinct: list[Any] = []
    for space in spaces:
        if len(distinct) < 3 and space not in distinct:
            distinct.append(space)
    return distinct
