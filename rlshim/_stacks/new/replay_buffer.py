"""The replay buffer of DQN and SAC. RLlib's own never draw an episode's last `n_step - 1` rows, or
discount them wrongly, and fail on cut episodes in which agents idle or join late."""

from __future__ import annotations

from typing import Any, Hashable, Iterable

import numpy as np
import tree
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

from rlshim._learning.replay_rows import PolicyRows, Row
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.new.drawn import Drawn
from rlshim._types import Array, Settings


class TransitionReplayBuffer(PrioritizedEpisodeReplayBuffer):
    """`capacity` is in rows for each policy, as on the old stack.

    It has RLlib's class as its base, because only then is it given new priorities.
    """

    def __init__(self, capacity: int, alpha: float, seed: int | None, window: int = 1) -> None:
        """A recurrent network learns from the last `window` steps up to each transition."""
        self._window = window
        self.capacity, self._alpha, self.rng = int(capacity), alpha, np.random.default_rng(seed)
        self._policies: dict[str | None, PolicyRows] = {}  # under None for a single agent
        self._unfinished: dict[str, tuple[int, dict[Hashable, Row]]] = {}  # by episode
        self._num_timesteps_added = self.sampled_timesteps = 0

    def add(self, episodes: Iterable[Any]) -> None:
        for episode in episodes:
            parts = getattr(episode, "agent_episodes", None)
            start = episode.t_started if parts is None else episode.env_t_started
            end, last_rows = self._unfinished.pop(episode.id_, (None, {}))
            if end != start:  # a piece in between was lost with its env runner's answer
                last_rows = {}
            for agent, part in ({episode.agent_id: episode} if parts is None else parts).items():
                if len(part):
                    policy_id = part.module_id if parts is None else episode.module_for(agent)
                    last_rows[agent] = self._add_rows(policy_id, agent, part, last_rows.get(agent))
            self._num_timesteps_added += len(episode)
            if not episode.is_done:
                self._unfinished[episode.id_] = start + len(episode), last_rows

    def _add_rows(
        self, policy_id: str | None, agent: Hashable, part: Any, previous: Row | None
    ) -> Row:
        if policy_id not in self._policies:
            self._policies[policy_id] = PolicyRows(self.capacity, self._alpha)
        obs = previous.next_obs if previous else _owned(part.get_observations(0))
        for t in range(len(part)):
            action, next_obs = _owned(part.get_actions(t)), _owned(part.get_observations(t + 1))
            row = Row(agent, obs, action, float(part.get_rewards(t)), next_obs, False)
            if "state_out" in part.extra_model_outputs:
                state = part.get_extra_model_outputs("state_out", t)
                row.state = np.concatenate(
                    [np.ravel(state[f"state_{i}"]) for i in range(len(state))]
                )
            self._policies[policy_id].add(row)
            row.follow(previous, self._window)
            previous, obs = row, next_obs
        row.terminated = bool(part.is_terminated)
        return row

    def sample(
        self,
        num_items: int,
        *,
        n_step: int | tuple[int, int] | None = None,
        gamma: float = 0.99,
        beta: float | None = None,
        **_: Any,
    ) -> Drawn:
        """Return that many transitions of each policy, each over `n_step` steps or all that follow it."""
        note_run(self, Correction.TARGETS)
        drawn = {}
        for policy_id, rows in self._policies.items():
            found = rows.draw(num_items, beta or 0.0, self.rng)
            if isinstance(n_step, (tuple, list)):
                lengths = self.rng.integers(*n_step, size=num_items, endpoint=True).tolist()
            else:
                lengths = [n_step or 1] * num_items
            drawn[policy_id] = [
                row.transition(weight, most, gamma, self._window)
                for (row, weight), most in zip(found, lengths)
            ]
        self.sampled_timesteps += num_items
        return Drawn(drawn, {name: rows.drawn for name, rows in self._policies.items()})

    def update_priorities(self, priorities: Array, module_id: str | None = None) -> None:
        rows = self._policies.get(module_id) or self._policies.get(None)
        if rows:
            given = np.ravel(priorities)[: len(rows.drawn)]
            rows.prioritize(np.array(rows.drawn[: len(given)], int), given)

    def forget(self, policy_id: str) -> None:
        self._policies.pop(policy_id, None)

    def get_num_timesteps(self, module_id: str | None = None) -> int:
        """The rows that it holds, of one policy or of all."""
        return sum(len(x.rows) for name, x in self._policies.items() if module_id in (None, name))

    __len__ = get_num_timesteps

    def get_metrics(self) -> Settings:
        return {}

    def get_state(self) -> Settings:
        rows = {name: each.get_state() for name, each in self._policies.items()}
        return {"rows": rows, "added": self._num_timesteps_added, "rng": self.rng}

    def set_state(self, state: Settings) -> None:
        self._policies, self._unfinished = {}, {}
        if "rows" not in state:  # of RLlib's own buffer, in a checkpoint of format 1 or 2
            self.add(state["episodes"])
            return
        self._num_timesteps_added, self.rng = state["added"], state["rng"]
        for name, rows in state["rows"].items():
            self._policies[name] = PolicyRows(self.capacity, self._alpha)
            self._policies[name].set_state(rows, self._window)


def _owned(value: Any) -> object:
    """A copy, so that one row does not keep a whole fragment in Ray's object store."""
    return tree.map_structure(np.array, value)
