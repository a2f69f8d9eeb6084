"""The mask that an `Actor` is to obey."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlshim.errors import ConfigError, RlshimWarning, SpaceError
from rlshim.helpers.misfit import Misfit
from rlshim.networks.layout import Layout, allows_an_action, flat_mask


def mask_for(policy_id: str, layout: Layout | None, observation: Any, given: Any) -> Any:
    """Flat, or None if there is none."""
    if given is not None and not (layout and layout.mask_is_in_info):
        raise ConfigError(
            f"Policy {policy_id!r} takes no mask beside its observation. Drop action_mask, or train "
            "with environment(action_mask_key=...) on an env that has it in its infos."
        )
    if layout is None or not layout.choices:
        return None
    if not layout.mask_is_in_info and isinstance(observation, Mapping):
        given = observation[layout.mask_key]
    if given is None:
        warnings.warn(
            f"Policy {policy_id!r} got no mask, so it may choose any action. Pass "
            f"action_mask=info[{layout.mask_key!r}].",
            RlshimWarning,
            stacklevel=5,
        )
        return None
    try:
        mask = flat_mask(given, layout.choices)
        if not allows_an_action(mask, layout.choices):
            raise Misfit("an allowed action", "none")
    except Misfit as misfit:
        raise SpaceError(
            f"Policy {policy_id!r} needs a mask with {misfit.expected}, and got {misfit.found}."
        ) from None
    return np.asarray(mask) > 0
