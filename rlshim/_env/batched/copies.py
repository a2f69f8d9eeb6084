"""Plays all copies of a simulator, each through an adapter of its own."""

from __future__ import annotations

import copy
from typing import Any, Protocol

import numpy as np

from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals
from rlshim._env.batched.apis import FirstCopyApi, Outcome, Start
from rlshim._env.env_apis import FIVE_VALUES
from rlshim._env.extras import Extras
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.state import RunnerState
from rlshim._types import Json
from rlshim.errors import EnvError


class CopyAdapter(SingleAgentAdapter):
    """RLlib holds one for each copy, and steps none."""

    _env_api: FirstCopyApi

    def _forwards(self, name: str) -> bool:
        """Some releases would take the simulator's spaces for the adapter's."""
        return super()._forwards(name) and not name.startswith(("single_", "num_envs"))

    def _reset(self, seed: int | None, options: object) -> object:
        blank = self.observation_space.sample()  # some env runners try a reset as they are built
        return (blank, {}) if FIVE_VALUES else blank

    def _step(self, action: Any) -> object:
        raise EnvError(
            f"{self._env_api.name} is a VectorEnv, which only rlshim's configs can sample as a "
            "batch. Train it with rlshim.PPOConfig or another of those."
        )

    def close(self) -> None:
        self._runner_state.finish_recordings()
        self._env_api.batch.close()

    def twin(self) -> CopyAdapter:
        """It shares the codecs."""
        twin = copy.copy(self)
        twin._is_first_copy, twin._extras = False, self._extras and Extras(twin)
        if self._handle:
            self._handle.when_known(twin._meet_runner)
        return twin


class Player(Protocol):
    """A copy that is not watched is played only because the others cannot step without it."""

    def begin(self, index: int, observation: Any, info: Json, is_watched: bool) -> None: ...

    def decide(self) -> list[Any]:
        """An action for each copy."""

    def observe(self, index: int, outcome: Outcome, is_watched: bool) -> None: ...


class Copies:
    def __init__(
        self, env_api: FirstCopyApi, config: AdapterConfig, handle: RunnerHandle | None
    ) -> None:
        first = CopyAdapter(env_api, config, handle)
        self._api, self._state, self._unwatched = env_api.batch, first._runner_state, RunnerState()
        self.adapters = [first, *(first.twin() for _ in range(self._api.size - 1))]
        self._actions: list[Any] = [None] * self._api.size
        self._watched: set[int] = set()
        self._seed: int | None = None

    def seed(self, seed: int | None) -> None:
        """For the next reset. Each seed has a range of its own for the copies."""
        self._seed = None if seed is None else seed * self._api.size % 2**31
        for index, adapter in enumerate(self.adapters):
            if adapter._extras and seed is not None:
                adapter._extras.rng = np.random.default_rng([seed, index])

    def reset(self, player: Player, watched: int) -> None:
        seed, self._seed = self._seed, None
        self._watched.clear()
        self._under_way: set[int] = set()
        for index, first in enumerate(self._api.reset(seed)):
            self._begin(player, index, first, index < watched)

    def play_episodes(self, player: Player, count: int) -> None:
        """Each is the first of its copy. Those that end first would favour short ones."""
        for left in range(count, 0, -self._api.size):
            self.reset(player, left)
            while self._watched:
                self.step(player, goes_on=False)

    def step(self, player: Player, *, goes_on: bool) -> None:
        adapters, actions, cut = self.adapters, self._actions, []
        chosen, watched = player.decide(), self._watched
        for index in self._under_way:
            actions[index] = adapters[index].decode(chosen[index])
        for index, outcome in enumerate(self._api.step(actions)):
            if outcome is None:
                continue
            shown = adapters[index].observe(actions[index], outcome)
            player.observe(index, shown, index in watched)
            if outcome[2] or outcome[3]:
                self._under_way.discard(index)
                self._watched.discard(index)
            elif shown[3]:  # by `horizon`
                self._watch(index, False)
                adapters[index]._totals = EpisodeTotals({})
                cut.append(index)
        for index, first in self._api.starts(cut):
            self._begin(player, index, first, goes_on)
        if goes_on and not (self._watched or self._api.is_restarting):
            self.reset(player, self._api.size)

    def _begin(self, player: Player, index: int, first: Start, is_watched: bool) -> None:
        adapter = self.adapters[index]
        adapter._refuse_unexpected_mask()
        self._watch(index, is_watched)
        self._under_way.add(index)
        player.begin(index, adapter.begin(*first, records=is_watched), first[1], is_watched)

    def _watch(self, index: int, is_watched: bool) -> None:
        (self._watched.add if is_watched else self._watched.discard)(index)
        self.adapters[index]._runner_state = self._state if is_watched else self._unwatched
