"""The replay buffer of DQN and SAC. RLlib's own never draw an episode's last `n_step - 1` rows, or
discount them wrongly, and fail on cut episodes in which agents idle or join late."""

from __future__ import annotations

import dataclasses
from typing import Any, Hashable, Iterable

import numpy as np
import tree
from ray.rllib.utils.replay_buffers import PrioritizedEpisodeReplayBuffer

from rlshim._learning.priorities import Priorities
from rlshim._stacks.corrections import Correction, note_run
from rlshim._stacks.new.drawn import Drawn, Transition
from rlshim._types import Array, Settings

_LEAST_PRIORITY = 1e-6


@dataclasses.dataclass(eq=False, repr=False)
class _Row:
    agent: Hashable
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    state: Array = None  # of a recurrent network, after this row's observation
    following: _Row | None = None  # the same agent's next transition, once it has come
    # For a recurrent network: the latest observations up to `next_obs`, each with the state before it.
    steps: tuple[tuple[Any, Array], ...] = ()

    def follow(self, previous: _Row | None, window: int) -> None:
        if previous:
            previous.following = self
        if self.state is not None:
            earlier = previous.steps if previous else ((self.obs, None),)
            self.steps = (*earlier[-window:], (self.next_obs, self.state))


def _window(steps: tuple[tuple[Any, Array], ...], window: int, state_size: int) -> Array:
    """One vector: its number of steps, whether it starts from a stored state, that, and the steps."""
    steps = steps[-window:]
    state, padding = steps[0][1], np.zeros((window - len(steps)) * np.size(steps[0][0]))
    start = np.zeros(state_size) if state is None else state
    parts = [len(steps), state is not None], start, *(np.ravel(obs) for obs, _ in steps), padding
    return np.concatenate(parts).astype(np.float32)


class _PolicyRows:
    """The latest rows of one policy, with their priorities unless `alpha` is 0."""

    def __init__(self, capacity: int, alpha: float) -> None:
        self.rows: list[_Row] = []
        self.drawn: list[int] = []
        self._capacity, self._alpha, self._added, self._highest = capacity, alpha, 0, 1.0
        self._sums = Priorities(capacity if alpha else 1)

    def add(self, row: _Row) -> None:
        slot, self._added = self._added % self._capacity, self._added + 1
        self.rows[slot : slot + 1] = [row]
        self.prioritize(slot, self._highest)

    def prioritize(self, slots: Array, priorities: Array) -> None:
        """It takes one slot, or an array of them."""
        if self._alpha and np.size(slots):
            self._highest = max(self._highest, float(np.max(priorities)))
            self._sums[slots] = np.maximum(priorities, _LEAST_PRIORITY, dtype=float) ** self._alpha

    def draw(self, count: int, beta: float, rng: np.random.Generator) -> list[tuple[_Row, float]]:
        """Return rows with their importance weights."""
        if not self._alpha:
            return [(self.rows[slot], 1.0) for slot in rng.integers(len(self.rows), size=count)]
        slots = np.minimum(self._sums.slots_at(rng.random(count)), len(self.rows) - 1)
        weights = (self._sums.least() / self._sums[slots]) ** beta
        self.drawn = slots.tolist()
        return [(self.rows[slot], weight) for slot, weight in zip(self.drawn, weights.tolist())]

    def get_state(self) -> list[tuple[Any, ...]]:
        """Oldest first: a row's values, the place of the one that follows it, and its priority."""
        slots = np.roll(np.arange(len(self.rows)), -self._added).tolist()
        places = {id(self.rows[slot]): place for place, slot in enumerate(slots)}
        return [
            (
                (
                    row.agent,
                    row.obs,
                    row.action,
                    row.reward,
                    row.next_obs,
                    row.terminated,
                    row.state,
                ),
                places.get(id(row.following)),
                float(self._sums[slot]) ** (1 / self._alpha) if self._alpha else 1.0,
            )
            for slot, row in ((slot, self.rows[slot]) for slot in slots)
        ]

    def set_state(self, state: list[tuple[Any, ...]], window: int) -> None:
        rows = [_Row(*values) for values, _, _ in state]
        before = {following: row for row, (_, following, _) in zip(rows, state)}
        for place, (row, (_, _, priority)) in enumerate(zip(rows, state)):
            row.follow(before.get(place), window)
            self.add(row)
            self.prioritize((self._added - 1) % self._capacity, priority)


class TransitionReplayBuffer(PrioritizedEpisodeReplayBuffer):
    """`capacity` is in rows for each policy, as on the old stack.

    It has RLlib's class as its base, because only then is it given new priorities.
    """

    def __init__(self, capacity: int, alpha: float, seed: int | None, window: int = 1) -> None:
        """A recurrent network learns from the last `window` steps up to each transition."""
        self._window = window
        self.capacity, self._alpha, self.rng = int(capacity), alpha, np.random.default_rng(seed)
        self._policies: dict[str | None, _PolicyRows] = {}  # under None for a single agent
        self._unfinished: dict[str, tuple[int, dict[Hashable, _Row]]] = {}  # by episode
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
        self, policy_id: str | None, agent: Hashable, part: Any, previous: _Row | None
    ) -> _Row:
        if policy_id not in self._policies:
            self._policies[policy_id] = _PolicyRows(self.capacity, self._alpha)
        obs = previous.next_obs if previous else _owned(part.get_observations(0))
        for t in range(len(part)):
            action, next_obs = _owned(part.get_actions(t)), _owned(part.get_observations(t + 1))
            row = _Row(agent, obs, action, float(part.get_rewards(t)), next_obs, False)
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
                self._transition(row, weight, most, gamma)
                for (row, weight), most in zip(found, lengths)
            ]
        self.sampled_timesteps += num_items
        return Drawn(drawn, {name: rows.drawn for name, rows in self._policies.items()})

    def _transition(self, row: _Row, weight: float, most: int, gamma: float) -> Transition:
        last, reward, steps = row, row.reward, 1
        while last.following and steps < most:
            last = last.following
            reward, steps = reward + last.reward * gamma**steps, steps + 1
        obs, next_obs = row.obs, last.next_obs
        if row.steps:
            obs = _window(row.steps[:-1], self._window, row.state.size)
            next_obs = _window(last.steps, self._window, row.state.size)
        return Transition(
            row.agent, obs, row.action, reward, next_obs, last.terminated, weight, steps
        )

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
            self._policies[name] = _PolicyRows(self.capacity, self._alpha)
            self._policies[name].set_state(rows, self._window)


def _owned(value: Any) -> object:
    """A copy, so that one row does not keep a whole fragment in Ray's object store."""
    return tree.map_structure(np.array, value)
