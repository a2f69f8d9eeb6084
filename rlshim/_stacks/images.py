"""Which observations RLlib's default models take for images."""

from __future__ import annotations

import functools

import numpy as np

from rlshim._codecs.specs import Leaf, kind_of, leaf_spaces, leaves_in, leaves_of, spec_of
from rlshim._models.convolutions import filters_for
from rlshim._models.spec import ModelNeeds
from rlshim._releases.checkpoints import ATARI_SCREEN, PRESET_IMAGES
from rlshim._releases.members import owner_named
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import PolicyPlan
from rlshim._types import Settings, Space


def is_image(space: Space, needs: ModelNeeds) -> bool:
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
def _has_preset(size: tuple[int, ...], is_for_model_v2: bool) -> bool:
    """A ModelV2's convolutions must also end in one pixel."""
    presets = owner_named("model_utils" if is_for_model_v2 or not PROFILE.new_stack else "catalog")
    try:
        *padded, (_, kernel, stride) = presets.get_filter_config([*size, 3])
    except ValueError:
        return False
    for _, _, step in padded:
        size = tuple(np.ceil(np.divide(size, step)))
    return not is_for_model_v2 or bool(np.all(np.subtract(size, kernel) < stride))


def shaping_keys(model: Settings, policy: PolicyPlan) -> Settings:
    """Those of a default model's config that apply to this policy's observations."""
    spaces = [
        x for _, x in leaf_spaces(getattr(policy.observations, "core", policy.observations).space)
    ]
    has_image = any(is_image(space, policy.needs) for space in spaces)
    has_mlp = len(spaces) > 1 or not has_image
    if policy.model_spec and policy.model_spec.is_default:
        seen = leaves_in(spec_of(policy.model_spec.arguments["observation_space"]))
        shapes = [leaf.shape for leaf in leaves_of(seen) if not leaf.choices]
        has_image = any(filters_for(shape, model["conv_filters"]) for shape in shapes)
        has_mlp = not (has_image and isinstance(seen, Leaf))
    applies = {
        **dict.fromkeys(("conv_filters", "conv_activation"), has_image),
        **dict.fromkeys(("fcnet_hiddens", "fcnet_activation"), has_mlp),
        **dict.fromkeys(("lstm_cell_size", "max_seq_len"), model.get("use_lstm")),
        **{"head_fcnet_hiddens": True, "head_fcnet_activation": model.get("head_fcnet_hiddens")},
    }
    kind = ("CNN" if has_image else "MLP") + (" and LSTM" if model.get("use_lstm") else "")
    return {"kind": kind, **{key: model.get(key) for key in applies if applies[key]}}
