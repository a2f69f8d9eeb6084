"""An action mask, as an env gives it and as a model's outputs need it. NumPy alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Iterator

import numpy as np

from rlshim._codecs.specs import (
    CodecSpec,
    KeyPath,
    Layout,
    MaskPart,
    SpaceMismatch,
    leaf_specs,
    with_value,
)
from rlshim._types import Array


def flat_mask(given: Any, layout: Layout) -> Array:
    """One entry for each output. The env may give it nested as its actions are, or end to end."""
    mask = _in_output_order(given, layout.parts) if layout.parts else _joined(given)
    if mask.size != sum(layout.choices):
        raise SpaceMismatch(f"{sum(layout.choices)} entries, one for each action", str(mask.size))
    if mask.dtype.kind not in "biuf" or not mask.min() >= 0:
        raise SpaceMismatch("1 for each allowed action and 0 for the others", f"{given!r:.80}")
    return mask


def end_to_end(given: Any, actions: CodecSpec) -> Array:
    """The form that needs no structure: 0 or 1 for each value of each choice, in the space's order."""
    sizes = [size for leaf in leaf_specs(actions) for size in leaf.get("choices", ())]
    if given is None or not sizes:
        return np.ones(sum(sizes), np.int8)
    whole = None if isinstance(given, Mapping) else _joined(given)
    if whole is not None and ("parts" not in actions or whole.size == sum(sizes)):
        return np.int8(whole > 0)
    own = given if isinstance(given, Mapping) else dict(enumerate(given))
    return np.concatenate([end_to_end(own.get(key), part) for key, part in actions["parts"]])


def allows_an_action(mask: Array, choices: tuple[int, ...]) -> bool:
    if len(choices) == 1:
        return bool(mask.any())
    return all(part.any() for part in _by_choice(mask, choices))


def made_legal(
    action: Any, mask: Array, layout: Layout, rng: np.random.Generator, scores: Array = None
) -> Any:
    """The env's action, with each forbidden choice replaced by one that is allowed.

    That is the best by `scores`, which are laid out as the mask is, or else a random one.
    """
    allowed = iter(_by_choice(mask, layout.choices))
    ranks = iter(_by_choice(scores, layout.choices) if scores is not None else ())
    for path, sizes, place, first in layout.parts:
        masks = [(next(allowed), next(ranks, None)) for _ in sizes]
        if place is not None:
            given = _at(action, path)
            picks = np.ravel(given) - first
            if not all(each[pick] for (each, _), pick in zip(masks, picks)):
                picks = [i if x[i] else _one_of(x, own, rng) for (x, own), i in zip(masks, picks)]
                legal = np.add(picks, first).astype(given.dtype).reshape(given.shape)
                action = with_value(action, path, legal[()])
    return action


def _one_of(allowed: Array, scores: Array, rng: np.random.Generator) -> int:
    options = np.flatnonzero(allowed)
    return int(rng.choice(options) if scores is None else options[np.argmax(scores[options])])


def _by_choice(mask: Array, choices: tuple[int, ...]) -> list[Array]:
    return np.split(mask, np.cumsum(choices)[:-1])


def _joined(given: Any) -> Array:
    is_split = isinstance(given, (tuple, list)) and not all(map(np.isscalar, given))
    parts = [_joined(part) for part in given if part is not None] if is_split else ()
    return np.concatenate(parts) if parts else np.ravel(given)


def _in_output_order(given: Any, parts: tuple[MaskPart, ...]) -> Array:
    """What is no choice, or has no mask of its own, is all allowed."""
    masked = [(tuple(path), sum(sizes), at) for path, sizes, at, _ in parts if at is not None]
    whole = None if isinstance(given, Mapping) else _joined(given)
    if (
        whole is not None
        and whole.dtype != object
        and whole.size == sum(size for _, size, _ in masked)
    ):
        found = {path: whole[at : at + size] for path, size, at in masked}
    else:
        found = dict(_by_path(given, [tuple(part[0]) for part in parts]))
    for path, size, _ in masked:
        if path in found and found[path].size != size:
            where = "".join(f"[{key!r}]" for key in path)
            raise SpaceMismatch(f"{size} entries for action{where}", str(found[path].size))
    ones = {tuple(path): np.ones(sum(sizes), np.int8) for path, sizes, _, _ in parts}
    return np.concatenate([*{**ones, **{p: found[p] for p, _, _ in masked if p in found}}.values()])


def _by_path(
    given: Any, paths: list[KeyPath], path: KeyPath = ()
) -> Iterator[tuple[KeyPath, Array]]:
    if given is None:
        return
    if path in paths:
        yield path, _joined(given)
    elif isinstance(given, (Mapping, tuple, list)) and any(p[: len(path)] == path for p in paths):
        for key, part in given.items() if isinstance(given, Mapping) else enumerate(given):
            yield from _by_path(part, paths, (*path, key))
    else:
        raise SpaceMismatch(
            f"a mask for each of the action's parts {paths}", f"{given!r:.60} at {path}"
        )


def _at(action: Any, path: KeyPath) -> Array:
    return _at(action[path[0]], path[1:]) if path else np.asarray(action)
