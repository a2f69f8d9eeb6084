"""Notices the habits of an env that plain RLlib mishandles and rlshim's view repairs."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from rlshim.envs.source.declarations import ALL, COMMON, AgentID
from rlshim.envs.source.dialects import Step
from rlshim.envs.view.ledger import Ledger

# kind: what RLlib expects, and what rlshim does
REPAIRS = {
    "dtype": ("the space's dtype", "rlshim casts it"),
    "reused array": ("a new array for each step", "rlshim copies it"),
    "old protocol": ("five values from step()", "rlshim translates them"),
    "undeclared agents": ("`possible_agents`", "rlshim learns the ids as they appear"),
    "reward type": ("a number", "rlshim converts it to a float"),
    "missing reward": ("a reward with each next observation", "rlshim pays 0"),
    "early reward": ("pay only after a first action", "rlshim adds it to the first transition"),
    "listed after ending": ("silence about an ended agent", "rlshim drops the entries"),
    "no last observation": ("an observation with each ending", "rlshim repeats the one before"),
    "missing __all__": ('a "__all__" flag', "rlshim ends the episode with its last agent"),
    "stray info": ("infos for observed agents", "rlshim keeps it for the next observation"),
    "empty step": ("an agent to act", "rlshim plays on until one is asked"),
}


def repairs_in(step: Step, ledger: Ledger) -> Iterator[tuple[str, AgentID, str]]:
    """Kind, agent and what was found, for a step that the ledger has not recorded yet."""
    observations, rewards, terminateds, truncateds, infos = step
    over = terminateds.get(ALL) or truncateds.get(ALL)
    if ledger.step >= 0 and ALL not in terminateds:
        yield "missing __all__", None, "none"
    if not observations and not over:
        yield "empty step", None, "no observations"
    for agent, reward in rewards.items():
        if reward is None or isinstance(reward, (np.ndarray, bool)):
            yield "reward type", agent, type(reward).__name__
        if agent not in ledger.living and agent not in ledger.ended and np.any(reward):
            yield "early reward", agent, f"a reward of {reward}"
    for agent in observations:
        if agent in ledger.ended:
            yield "listed after ending", agent, "an observation"
        elif agent in ledger.living and agent not in rewards:
            yield "missing reward", agent, "none"
    for agent in ledger.living:
        ends = over or terminateds.get(agent) or truncateds.get(agent)
        if ends and observations.get(agent) is None:
            yield "no last observation", agent, "none"
    for agent in infos:
        if agent not in observations and agent != COMMON:
            yield "stray info", agent, "an info and no observation"
