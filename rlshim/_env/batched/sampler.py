"""Samples a batched simulator in an env runner: one forward pass and one step for all copies."""

from __future__ import annotations

import itertools
import uuid
from typing import Any

import numpy as np
import tree
from ray.rllib.utils.spaces.space_utils import unbatch

from rlshim._env.adapter_config import AdapterConfig
from rlshim._env.batched.apis import FirstCopyApi, Outcome
from rlshim._env.batched.copies import Copies, CopyAdapter
from rlshim._env.scope import UNDER_CONFIG
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.interface import Piece
from rlshim._types import Json


def serve(env_api: FirstCopyApi, config: AdapterConfig, handle: RunnerHandle) -> CopyAdapter:
    """Return the first copy's adapter. The others wait for the runner to make its further envs."""
    copies = Copies(env_api, config, handle)
    first, *others = copies.adapters
    handle.state.spare_envs = itertools.cycle([*others, first])
    has_made_its_envs_by_then = handle.runner is None

    def start() -> None:
        sampling = handle.stack.sampling
        copies.seed(handle.next_seed())
        sampling.serve(handle.runner, BatchedSampler(copies, handle))
        left = 0 if has_made_its_envs_by_then else sampling.envs_wanted(handle.runner) - 1
        handle.state.spare_envs = itertools.islice(handle.state.spare_envs, left)

    handle.when_known(start)
    return first


class BatchedSampler:
    def __init__(self, copies: Copies, handle: RunnerHandle) -> None:
        self._copies, self._handle, size = copies, handle, len(copies.adapters)
        self._seen: list[Any] = [None] * size  # by each copy, ready for the model
        # By copy, each piece with the number of its first step.
        self._pieces: dict[int, tuple[Piece, int]] = {}
        self._episodes: dict[int, Any] = {}  # as callbacks get them
        self._is_under_way = False

    def __call__(self, steps: int | None, episodes: int | None, explore: bool) -> list[Piece]:
        with UNDER_CONFIG:
            return self._sample(steps, episodes, explore)

    def _sample(self, steps: int | None, episodes: int | None, explore: bool) -> list[Piece]:
        stack, runner = self._handle.stack, self._handle.runner
        self._model, self._explore = stack.sampling.model(runner, DEFAULT_POLICY), explore
        self._recorder = stack.runner.recorder_in(runner)
        self._history: list[Any] = []  # for each step: actions, outputs, states before and after
        self._ended: list[tuple[int, Piece, int]] = []
        self._steps = 0
        if episodes or not self._is_under_way:
            self._pieces.clear()
            self._states = tree.map_structure(self._for_all, self._model.initial_state())
        if episodes:
            is_training = not self._handle.evaluates and not self._handle.rules.cuts_episodes
            self._copies.play_episodes(self, max(episodes, len(self._seen) * is_training))
        else:
            if not self._is_under_way:
                self._copies.reset(self, len(self._seen))
            while self._steps < (steps or 1):
                self._copies.step(self, goes_on=True)
        self._is_under_way = not episodes
        return self._finished_pieces()

    def _for_all(self, part: Any) -> Any:
        return np.repeat(np.asarray(part)[None], len(self._seen), 0)

    def begin(self, index: int, observation: Any, info: Json, is_watched: bool) -> None:
        self._seen[index] = seen = self._model.prepare(observation, is_watched)
        if self._states:
            for part, first in zip(*map(tree.flatten, (self._states, self._model.initial_state()))):
                part[index] = first
        if is_watched:
            piece = Piece(uuid.uuid4().int >> 66, DEFAULT_POLICY, 0, [seen], [info], [])
            self._pieces[index] = piece, len(self._history)
            self._episodes[index] = self._recorder.start_own(
                str(piece.episode), self._copies.adapters[index], self._keywords(index)
            )

    def decide(self) -> list[Any]:
        decision = self._model.decide(self._seen, self._states, self._explore)
        self._history.append((decision.actions, decision.outputs, self._states, decision.states))
        self._states = tree.map_structure(np.array, decision.states)  # `begin` writes into them
        actions = decision.for_env
        if not isinstance(actions, np.ndarray):
            return unbatch(actions)
        return actions.tolist() if actions.ndim == 1 else list(actions)  # NumPy's scalars are slow

    def observe(self, index: int, outcome: Outcome, is_watched: bool) -> None:
        observation, reward, terminated, truncated, info = outcome
        self._seen[index] = seen = self._model.prepare(observation, is_watched)
        if not is_watched:
            return
        piece = self._pieces[index][0]
        piece.observations.append(seen)
        piece.rewards.append(reward)
        piece.infos.append(info)
        self._steps += 1
        if terminated or truncated:
            piece.terminated, piece.truncated = terminated, truncated
            piece.whole = self._episodes[index]
            self._ended.append((index, *self._pieces.pop(index)))
        if terminated or truncated or self._recorder.follows_steps:
            self._recorder.step_own(self._episodes[index], self._keywords(index))

    def _keywords(self, index: int) -> Json:
        return {"env_runner": self._handle.runner, "env_index": index, "episode": None}

    def _finished_pieces(self) -> list[Piece]:
        for index, (piece, first) in list(self._pieces.items()):
            if piece.rewards:
                piece.goes_on = True
                self._ended.append((index, piece, first))
                start, seen, info = piece.start + len(piece), piece.observations, piece.infos
                piece = Piece(piece.episode, DEFAULT_POLICY, start, seen[-1:], info[-1:], [])
            self._pieces[index] = piece, 0
        columns = [np.stack(steps, 1) for steps in zip(*map(tree.flatten, self._history))]
        columns = tree.unflatten_as(self._history[0], columns)
        for index, piece, first in self._ended:
            own = _part(columns, (index, slice(first, first + len(piece))))
            piece.actions, piece.outputs, *piece.states = own
        return [piece for _, piece, _ in self._ended]


def _part(columns: Any, rows: tuple[int, slice]) -> Any:
    """`tree` would take as long as the simulator's steps."""
    if isinstance(columns, np.ndarray):
        return columns[rows]
    if isinstance(columns, dict):
        return {key: _part(column, rows) for key, column in columns.items()}
    return type(columns)([_part(column, rows) for column in columns])
