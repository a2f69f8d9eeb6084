"""Gives an env runner recorded transitions, shuffled within a pool of bounded size."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from typing import Any, Callable, Iterator

import numpy as np
import tree
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._codecs.actions import unsquashed
from rlshim._codecs.conversions import as_emitted, copier
from rlshim._codecs.masks import made_legal
from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.specs import SpaceMismatch
from rlshim._datasets.dataset import Dataset
from rlshim._datasets.files import TrainedPolicy
from rlshim._env.buffer import as_reward
from rlshim._env.extras import Extras
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._recording.file_format import Stretch, at_row, by_row
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.interface import Piece
from rlshim.errors import DataError

_POOL_BYTES, _ROW_BYTES = 2**25, 1500  # the second is what Python spends on a row, at the least
_SHORT = 16  # rows that stay together, if no return is summed over them


class DatasetSampler:
    """The files are opened at the first sample, so a checkpoint can act without them."""

    def __init__(
        self, config: TrainingAdapterConfig, handle: RunnerHandle, extras: Extras | None
    ) -> None:
        self._config, self._handle, self._extras = config, handle, extras
        self._rng = np.random.default_rng(handle.next_seed())
        self._pieces: Iterator[Piece] | None = None
        self._rest: Piece | None = None  # of the one that the last sample cut

    def __call__(self, steps: int | None, episodes: int | None, explore: bool) -> list[Piece]:
        stack, runner = self._handle.stack, self._handle.runner
        models = {name: stack.sampling.model(runner, name) for name in self._config.own_spaces}
        pieces, self._pieces = self._pieces or self._shuffled(), None  # an error ends a generator
        found, left = [], steps or _SHORT
        while left:
            piece = self._rest or next(pieces)
            piece, self._rest = _cut(piece, 0, left), _cut(piece, left, len(piece))
            model, last = models[piece.policy_id], len(piece)
            seen = enumerate(piece.observations)
            piece.observations = [model.prepare(each, t < last) for t, each in seen]
            found.append(piece)
            left -= len(piece)
        self._pieces, rows = pieces, sum(map(len, found))
        self._handle.state.note_steps(rows, rows)
        return found

    def _shuffled(self) -> Iterator[Piece]:
        """Each row comes once in each pass over the files."""
        dataset, config = Dataset(self._config.dataset, self._config), self._config
        self._codecs = {name: config.codecs_of(name) for name in config.own_spaces}
        sums_returns = self._handle.stack.runner.setting(self._handle.runner, "beta")
        while True:
            pool: list[Piece] = []
            held = 0
            for index in self._rng.permutation(len(dataset.blocks)):
                file, block = dataset.blocks[index]
                with file.named_in_errors():
                    whole = [self._encoded(*each) for each in dataset.read(file, block)]
                for piece in whole:
                    held += _weight(piece)
                    size = len(piece) if sums_returns else _SHORT
                    pool += [_cut(piece, t, t + size) for t in range(0, len(piece), size)]
                while held > _POOL_BYTES and len(pool) > 1:
                    place = self._rng.integers(len(pool))
                    pool[place], pool[-1] = pool[-1], pool[place]
                    held -= _weight(pool[-1])
                    yield pool.pop()
            if not pool:
                raise DataError(
                    f"The dataset has no rows for {list(config.own_spaces)}, the policies that "
                    "learn. Name them as the recorded policies are named."
                )
            yield from (pool[place] for place in self._rng.permutation(len(pool)))

    def _encoded(self, trained: TrainedPolicy, stretch: Stretch) -> Piece:
        """As the adapter would have shown it, and as the model would have acted."""
        codec, actions = self._codecs[trained.policy_id]
        first, encode = stretch.first_row, functools.partial(_finite, codec.convert)
        seen = by_row(encode, stretch.observations[:-1], first)
        seen += by_row(encode, stretch.observations[-1:], first + len(seen) - 1)
        if self._extras and isinstance(codec, PackedCodec):
            self._add_masks(codec, trained, stretch, seen)
        check, spaces = copier(trained.specs[1]), get_base_struct_from_space(actions.space)
        by_row(functools.partial(_finite, check), stretch.actions, first)
        rows = [as_emitted(actions.spec, action) for action in stretch.actions]
        emitted = tree.map_structure(_column, spaces, *rows, check_types=False)
        if self._handle.stack.runner.setting(self._handle.runner, "normalize_actions"):
            emitted = unsquashed(emitted, spaces, inverse=True)
        rewards = by_row(_reward, stretch.rewards, first)
        piece = Piece(0, trained.policy_id, 0, seen, [], rewards, emitted)
        piece.terminated = stretch.terminated
        return piece

    def _add_masks(
        self, codec: PackedCodec, trained: TrainedPolicy, stretch: Stretch, seen: list[Any]
    ) -> None:
        assert self._extras is not None
        layout, first = codec.layout, trained.specs[1].get("start", ())
        layout = layout._replace(parts=layout.parts or (((), layout.choices, 0, tuple(first)),))
        for t, (observation, mask) in enumerate(zip(stretch.observations, stretch.masks)):
            with at_row(stretch.first_row + min(t, len(stretch.actions) - 1)):
                info = {layout.mask_key: mask}
                allowed = codec.add_mask(seen[t], observation, info) if layout.choices else None
                if allowed is not None and t < len(stretch.actions):
                    action = stretch.actions[t]
                    if made_legal(action, allowed, layout, self._rng) is not action:
                        raise SpaceMismatch("an action that its mask allows", f"{action!r:.80}")
            if self._config.is_filtered:
                self._extras.keep_signs(codec, observation, seen[t])


def _finite(convert: Callable[[Any], Any], value: Any) -> Any:
    """One such number would spread through a filter or the weights, and end all learning."""
    converted = convert(value)
    for leaf in tree.flatten(converted):
        if not np.isfinite(leaf).all():
            raise SpaceMismatch("finite numbers", "NaN" if np.isnan(leaf).any() else "infinity")
    return converted


def _reward(value: Any) -> float:
    return as_reward(np.nan if value is None else value)


def _column(space: Any, *rows: Any) -> Any:
    dtype = np.float32 if space.dtype.kind == "f" else np.int64
    return np.array(rows).astype(dtype).reshape(len(rows), *space.shape)


def _weight(piece: Piece) -> int:
    size = sum(getattr(leaf, "nbytes", 0) for leaf in tree.flatten(piece.observations[0]))
    return len(piece) * (size + _ROW_BYTES)


def _cut(piece: Piece, start: int, stop: int) -> Piece:
    """It stands alone, so unless it terminates it bootstraps from its last observation."""
    rewards, terminated = piece.rewards[start:stop], piece.terminated and stop >= len(piece)
    return dataclasses.replace(
        piece,
        episode=uuid.uuid4().int >> 66,
        observations=piece.observations[start : stop + 1],
        infos=[{} for _ in range(len(rewards) + 1)],
        rewards=rewards,
        actions=tree.map_structure(lambda column: column[start:stop], piece.actions),
        terminated=terminated,
        truncated=not terminated,
    )
