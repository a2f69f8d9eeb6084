"""Works out where a policy's action mask is, and how it lies against the model's outputs."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from rlshim._codecs.actions import ActionLimits, action_codec
from rlshim._codecs.specs import (
    KeyPath,
    Layout,
    MaskPart,
    children_of,
    kind_of,
    leaf_spaces,
    leaves_in,
    leaves_of,
    parts_of,
    spec_of,
)
from rlshim._env.declarations import EnvInfo
from rlshim._models.spec import ModelRequest, takes_vectors
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._settings.context import BuildContext
from rlshim._types import Space
from rlshim.errors import EnvError

_CHOICES = ("Discrete", "MultiDiscrete")
_READ_MASKS_THEMSELVES = ("QMIX", "AlphaZero", "LeelaChessZero")


def mask_key_of(request: ModelRequest, env: EnvInfo) -> str | None:
    """None if the env shows no mask at its start, and the config names none."""
    key = request.settings.get("action_mask_key", "action_mask")
    is_shown = key in (parts_of(request.spaces["observation"]) or ()) or key in env.info_keys
    return key if is_shown or "action_mask_key" in request.settings else None


def is_left_to_us(request: ModelRequest, context: BuildContext) -> bool:
    """Whether it has choices to mask, and no model of the user's that reads the mask itself."""
    settings, leaves = request.settings, leaf_spaces(request.spaces["action"])
    if takes_vectors(settings.get("network")) or not any(kind_of(x) in _CHOICES for _, x in leaves):
        return False
    if context.algorithm not in MAIN_ALGORITHMS:
        is_users = (settings.get("model_config") or {}).get("custom_model") or settings.get(
            "rl_module_spec"
        )
        return not (is_users or context.algorithm in _READ_MASKS_THEMSELVES)
    is_default = request.needs.observations not in ("own", "vectors") or settings.get(
        "env_to_module_connector"
    )
    return bool(is_default and request.needs.action_limits)


def with_mask(
    layout: Layout, request: ModelRequest, env: EnvInfo, *, redraws: bool = False
) -> Layout:
    key, seen, actions = (
        mask_key_of(request, env),
        request.spaces["observation"],
        request.spaces["action"],
    )
    parts = _parts_of_action(request)
    if key is None or all(place is None for _, _, place, _ in parts):
        return layout
    choices, start = (
        tuple(size for _, sizes, _, _ in parts for size in sizes),
        layout.previous.stop,
    )
    is_observed, is_one_leaf = key in (parts_of(seen) or ()), children_of(actions) is None
    if is_observed and is_one_leaf and not redraws:
        leaves = leaves_of(leaves_in(spec_of(seen))[key])
        size = sum(int(np.prod(leaf.shape)) for leaf in leaves)
        if size != sum(choices):
            raise EnvError(
                f"Agent {next(iter(env.spaces))!r}, step 0: its observation's {key!r} has {size} "
                f"entries for {sum(choices)} actions. Correct it, or turn masks off with "
                "environment(action_mask_key=None)."
            )
        if not (
            any(x.choices for x in leaves) or request.settings.get("_disable_preprocessor_api")
        ):
            start = leaves[0].start
    return layout._replace(
        mask_key=key,
        mask_start=start,
        mask_is_in_info=not is_observed,
        choices=choices,
        enumerates=request.actions.spec["kind"] == "enumerated",
        parts=() if is_one_leaf and not redraws else parts,
        redraws=redraws,
    )


def _parts_of_action(request: ModelRequest) -> tuple[MaskPart, ...]:
    space, place = request.spaces["action"], 0
    found: dict[KeyPath, MaskPart] = {}
    limits = (request.needs.action_limits or ActionLimits("RLlib"))._replace(multi_discrete=True)
    for path, leaf in leaf_spaces(space):
        if kind_of(leaf) in _CHOICES:
            spec = spec_of(leaf)
            found[path] = path, tuple(spec["choices"]), place, tuple(spec["start"])
            place += sum(spec["choices"])
        elif request.needs.action_limits:
            emitted = spec_of(action_codec(leaf, limits).space)
            sizes = emitted.get("choices") or [2 * int(np.prod(emitted["shape"]))]
            found[path] = path, tuple(sizes), None, ()
    is_nested = children_of(request.actions.space) is not None
    return tuple(
        found[path] for path in (_emitted_paths(space) if is_nested else found) if path in found
    )


def _emitted_paths(space: Space, path: KeyPath = ()) -> Iterator[KeyPath]:
    children = children_of(space)
    if children is None:
        yield path
        return
    for key in sorted(children) if all(isinstance(key, str) for key in children) else children:
        yield from _emitted_paths(children[key], (*path, key))
