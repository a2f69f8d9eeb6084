"""Which observations the default models of both stacks take for images."""

from __future__ import annotations

from typing import Any

from rlshim.releases.networks import PRESET_IMAGES
from rlshim.spaces.library import kind_of
from rlshim.stacks.records import ModelNeeds


def is_image(space: Any, needs: ModelNeeds) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3:
        return False
    return needs.has_filters or tuple(space.shape[:2]) in PRESET_IMAGES
