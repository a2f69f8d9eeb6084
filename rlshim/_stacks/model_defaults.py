"""Gives the keys of each stack's model config, by today's names, without loading the stack."""

from __future__ import annotations

import dataclasses

from rlshim._releases.members import owner_named
from rlshim._releases.support import stacks_of
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.names import todays_model_keys
from rlshim._types import Settings


def model_defaults(context: BuildContext) -> Settings:
    if context.stack == "new" and PROFILE.default_model_config:
        return dataclasses.asdict(owner_named("DefaultModelConfig")())
    return todays_model_keys(context.default("model"))


def model_defaults_of_all_stacks(context: BuildContext) -> Settings:
    found: Settings = {}
    for stack in stacks_of(PROFILE):
        found.update(model_defaults(context._replace(stack=stack)))
    return found
