"""An env's agents and spaces without the env, for a process that cannot make it."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Mapping
from typing import Any, Dict, Iterator

from rlshim.envs.view.extras import flat_state
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import EnvError
from rlshim.spaces.roles import ROLES

Description = Dict[str, Any]  # attributes, under the names that an env declares them by


def first_look(view: MultiAgentView | SingleAgentView) -> tuple[set[Any], int | None]:
    """The keys of the first infos, and the size of `state()` if the env has one. Resets the env."""
    if isinstance(view.env, StandIn):
        return vars(view.env).get("first_look", (set(), None))
    try:
        infos = view.first_step()[1]
    except Exception:  # it may need what only a runner has; if it is broken, training will say so
        return set(), None
    keys = {key for info in infos.values() if isinstance(info, Mapping) for key in info}
    try:
        state = view.env.state() if callable(getattr(view.env, "state", None)) else None
    except (NotImplementedError, AttributeError, TypeError):  # such as PettingZoo's default
        state = None
    return keys, None if state is None else flat_state(state).size


def describe(view: MultiAgentView | SingleAgentView) -> Description:
    found: Description = {"flattens": view._view_config.flattens, "first_look": first_look(view)}
    if isinstance(view, SingleAgentView):
        return {**found, **{f"{role}_space": view.own_space(role) for role in ROLES}}
    agents = view.possible_agents
    spaces = {f"{r}_spaces": {agent: view.own_space(r, agent) for agent in agents} for r in ROLES}
    starters = agents if view.starts_with_everyone() else agents[:-1]
    return {**found, **spaces, "possible_agents": agents, "starters": starters}


class StandIn:
    """It can be reset, as some samplers do when they are built, and cannot be played."""

    def __init__(self, description: Description) -> None:
        vars(self).update(description)

    def reset(self) -> Any:
        own = vars(self)
        if "possible_agents" not in own:
            return own["observation_space"].sample(), {}
        agents = own.get("starters") or own["possible_agents"]
        spaces = own.get("observation_spaces") or dict.fromkeys(agents, own["observation_space"])
        return {agent: spaces[agent].sample() for agent in agents}, {}

    def step(self, action: Any) -> Any:
        raise EnvError(
            "This process has no env, only its spaces. To sample, give the config an env, and set "
            "num_env_runners, and evaluation_num_env_runners if you evaluate."
        )


is_standing_in = contextvars.ContextVar("is_standing_in", default=False)


@contextlib.contextmanager
def standing_in(is_wanted: bool) -> Iterator[None]:
    """The algorithms that rlshim's configs build in here make no env."""
    token = is_standing_in.set(is_wanted)
    try:
        yield
    finally:
        is_standing_in.reset(token)
