"""Lets the user's hooks change rewards, on a stack that works out the targets in its env runners."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

import numpy as np
import tree

from rlshim._learning import targets
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import RawTrajectory
from rlshim._stacks.old.time_limits import TERMINATEDS
from rlshim._types import AgentID, Array, Batch, EnvRunner, Json, RLlibEpisode
from rlshim.errors import UnsupportedError

GOES_ON = "rlshim_goes_on"  # 1 where the next row is the same agent's next transition
STEP_REWARDS = "rlshim_step_rewards"  # before `n_step` has summed them
_RAW = "rlshim_raw"


def mark_the_end(piece: Batch) -> None:
    piece[GOES_ON] = np.float32(np.arange(len(piece), 0, -1) > 1)


def with_marks(piece: Batch, rewards: Array) -> Batch:
    """Add what `following_rewards` needs, once the piece lies among others."""
    mark_the_end(piece)
    piece[STEP_REWARDS] = rewards
    return piece


def rewrite_rewards(
    piece: Batch, other_agent_batches: Any = None, episode: RLlibEpisode = None
) -> None:
    """It takes the arguments of a Policy's `postprocess_trajectory`."""
    rewrite = episode and rewriter_in(episode.worker)
    if rewrite:
        agents = {index: agent for agent, index in episode._agent_to_index.items()}
        own = _of_episode(piece, episode, agents[piece["agent_index"][0]])
        others = [_of_episode(x[-1], episode, a) for a, x in (other_agent_batches or {}).items()]
        piece["rewards"] = rewrite(own, others)


def rewriter_in(worker: EnvRunner) -> Any:
    recorder = getattr(worker.callbacks, "rlshim_recorder", None)
    return recorder and recorder.rewriter(worker)


def _of_episode(piece: Batch, episode: RLlibEpisode, agent: AgentID) -> RawTrajectory:
    """It is kept, so that the other agents see the piece as it was before any change."""
    if _RAW not in vars(piece):
        infos = list(piece["infos"])
        if PROFILE.infos_precede_actions:
            infos = [*infos[1:], _last_info(episode, agent)]
        place = str(episode.episode_id), agent, episode.policy_for(agent)
        piece.__dict__[_RAW] = raw_trajectory(piece, *place, infos)
    return vars(piece)[_RAW]


def _last_info(episode: RLlibEpisode, agent: AgentID) -> object:
    if hasattr(episode, "last_info_for"):
        return episode.last_info_for(agent)
    return episode._last_infos.get(agent)  # the first episodes with connectors lack the method


def raw_trajectory(
    piece: Batch, episode_id: str, agent: AgentID, policy_id: str, infos: list[Json]
) -> RawTrajectory:
    columns = (_copied(piece[name]) for name in ("obs", "new_obs", "actions", "rewards"))
    has_ended = bool(piece[TERMINATEDS][-1])
    if PROFILE.five_value_step:
        endings = has_ended, bool(piece["truncateds"][-1]) and not has_ended
    else:
        is_cut = has_ended and bool(infos[-1].get(TIME_LIMIT))
        endings = has_ended and not is_cut, is_cut
    return RawTrajectory(episode_id, agent, policy_id, *columns, infos, *endings)  # type: ignore[call-arg]


def _copied(column: Any) -> Any:
    return tree.map_structure(np.array, column)


@contextlib.contextmanager
def following_rewards(policy: Any, rows: Batch) -> Iterator[None]:
    """In the block the rows have each step's own reward. Then their targets take up any change."""
    rows.set_get_interceptor(None)
    sums, advantages = rows["rewards"], np.array(rows.get("advantages", ()))
    before = np.array(rows.get(STEP_REWARDS, sums))
    rows["rewards"] = before.copy()
    yield
    after = np.asarray(rows["rewards"], np.float32).reshape(before.shape)
    if np.array_equal(before, after):
        rows["rewards"] = sums
        return
    rows["rewards"] = after
    are_users = not np.array_equal(advantages, rows.get("advantages", ()))
    if GOES_ON not in rows:
        if not are_users and (advantages.size or policy.config.get("n_step", 1) > 1):
            raise UnsupportedError(
                f"A callback has changed rewards after {type(policy).__name__} had made its targets "
                "from them. Change them in the env, or use PPO, APPO, IMPALA, DQN or SAC with torch."
            )
        return
    rows[STEP_REWARDS], goes_on, config = after, rows[GOES_ON] > 0, policy.config
    if policy.rlshim_algorithm in ("DQN", "SAC"):
        rows["rewards"] = targets.n_step_sums(after, goes_on, config["n_step"], config["gamma"])
    elif advantages.size and not are_users:
        has_lambda = policy.rlshim_algorithm != "MARWIL" and config.get("use_gae", True)
        zeros, lambda_ = np.zeros_like(after), config.get("lambda", 1.0) if has_lambda else 1.0
        gain = targets.advantages(after - before, zeros, zeros, goes_on, config["gamma"], lambda_)
        for name in {"advantages", "value_targets"} & rows.keys():
            rows[name] = rows[name] + gain


def drop_marks(policy: Any, rows: Batch) -> None:
    """A replay buffer keeps RLlib's own columns alone."""
    rows.pop(STEP_REWARDS, None)
    if getattr(policy, "rlshim_algorithm", None) in ("DQN", "SAC"):
        rows.pop(GOES_ON, None)
