"""Which observations the default models of both stacks take for images."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from ray.rllib.models.utils import get_filter_config

from rlshim.releases.networks import ATARI_SCREEN, PRESET_IMAGES
from rlshim.spaces.flat_observations import leaf_codecs
from rlshim.spaces.library import kind_of
from rlshim.stacks.interface import PolicyBuild
from rlshim.stacks.records import ModelNeeds


def is_image(space: Any, needs: ModelNeeds) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3:
        return False
    size = tuple(space.shape[:2])
    if needs.has_filters or size in PRESET_IMAGES:
        return True
    return (
        needs.all_presets
        and size != ATARI_SCREEN
        and _has_preset(size, needs.observations == "old")
    )


@functools.lru_cache(maxsize=None)
def _has_preset(size: tuple[int, ...], must_end_in_one_pixel: bool) -> bool:
    try:
        *padded, (_, kernel, stride) = get_filter_config([*size, 3])
    except ValueError:
        return False
    for _, _, step in padded:
        size = tuple(np.ceil(np.divide(size, step)))
    return not must_end_in_one_pixel or bool(np.all(np.subtract(size, kernel) < stride))


def shaping_keys(model: dict[str, Any], policy: PolicyBuild) -> dict[str, Any]:
    """Those of a default model's config that apply to this policy's observations."""
    spaces = [
        leaf.space
        for _, leaf in leaf_codecs(getattr(policy.observations, "core", policy.observations))
    ]
    has_image = any(is_image(space, policy.needs) for space in spaces)
    has_mlp = len(spaces) > 1 or not has_image
    has_image |= bool(policy.blueprint and policy.blueprint.images)
    keys = ["conv_filters", "conv_activation"] * has_image + [
        "fcnet_hiddens",
        "fcnet_activation",
    ] * has_mlp
    keys += ["lstm_cell_size", "max_seq_len"] * bool(model.get("use_lstm"))
    keys += [
        "head_fcnet_hiddens",
        *["head_fcnet_activation"] * bool(model.get("head_fcnet_hiddens")),
    ]
    kind = ("CNN" if has_image else "MLP") + " and LSTM" * bool(model.get("use_lstm"))
    return {"kind": kind, **{key: model.get(key) for key in keys}}
