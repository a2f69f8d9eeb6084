"""Changes the rewards of sampled episodes. The env runner's own, which it reports on, stay."""

from __future__ import annotations

import copy
from typing import Any, Callable

import numpy as np
import tree

from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.interface import RawTrajectory, RewardRewriter
from rlshim._types import ONLY_AGENT, Array, RLlibEpisode


def twin_of(episode: RLlibEpisode) -> RLlibEpisode:
    """Return a copy that shares the data, and has a length of its own."""
    twin = copy.copy(episode)
    if hasattr(episode, "agent_episodes"):
        twin.agent_episodes = {a: copy.copy(x) for a, x in episode.agent_episodes.items()}
    return twin


def with_rewards(episode: RLlibEpisode, change: Callable[[Any], Array]) -> RLlibEpisode:
    """Return a copy that shares all but the rewards."""
    twin = twin_of(episode)
    for part in getattr(twin, "agent_episodes", {ONLY_AGENT: twin}).values():
        part.rewards, given = copy.copy(part.rewards), part.rewards.data
        part.rewards.data = change(given).tolist() if isinstance(given, list) else change(given)
    return twin


def rewrite_episode(episode: RLlibEpisode, rewrite: RewardRewriter) -> None:
    parts = getattr(episode, "agent_episodes", {ONLY_AGENT: episode})
    pieces = [_raw(episode, agent, part) for agent, part in parts.items() if len(part)]
    for piece in pieces:
        rewards = rewrite(piece, [other for other in pieces if other is not piece])
        parts[piece.agent].rewards.data[-len(rewards) :] = rewards.tolist()


def _raw(episode: RLlibEpisode, agent: Any, part: RLlibEpisode) -> RawTrajectory:
    steps = range(len(part))
    seen = [part.get_observations(t) for t in range(len(part) + 1)]
    return RawTrajectory(
        str(episode.id_),
        agent,
        DEFAULT_POLICY if part is episode else part.module_id or episode.module_for(agent),
        _in_arrays(seen[:-1]),
        _in_arrays(seen[1:]),
        _in_arrays([part.get_actions(t) for t in steps]),
        np.array([part.get_rewards(t) for t in steps], np.float32),
        [part.get_infos(t + 1) for t in steps],
        bool(part.is_terminated),
        bool(part.is_truncated and not part.is_terminated),
    )


def _in_arrays(rows: list[Any]) -> Any:
    return tree.map_structure(lambda *leaves: np.array(leaves), *rows)
