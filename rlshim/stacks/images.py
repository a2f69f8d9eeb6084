"""Which observations the default models of both stacks take for images."""

from __future__ import annotations

from typing import Any

from rlshim.releases.networks import PRESET_IMAGES
from rlshim.spaces.flat_observations import leaf_codecs
from rlshim.spaces.library import kind_of
from rlshim.stacks.interface import PolicyBuild
from rlshim.stacks.records import ModelNeeds


def is_image(space: Any, needs: ModelNeeds) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3:
        return False
    return needs.has_filters or tuple(space.shape[:2]) in PRESET_IMAGES


def shaping_keys(model: dict[str, Any], policy: PolicyBuild) -> dict[str, Any]:
    """Those of a default model's config that apply to this policy's observations."""
    spaces = [leaf.space for _, leaf in leaf_codecs(policy.observations)]
    has_image = any(is_image(space, policy.needs) for space in spaces)
    keys = ["conv_filters", "conv_activation"] * has_image
    keys += ["fcnet_hiddens", "fcnet_activation"] * (len(spaces) > 1 or not has_image)
    keys += ["lstm_cell_size", "max_seq_len"] * bool(model.get("use_lstm"))
    keys += [
        "head_fcnet_hiddens",
        *["head_fcnet_activation"] * bool(model.get("head_fcnet_hiddens")),
    ]
    kind = ("CNN" if has_image else "MLP") + " and LSTM" * bool(model.get("use_lstm"))
    return {"kind": kind, **{key: model.get(key) for key in keys}}
