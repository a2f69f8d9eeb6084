"""All that a checkpoint pickles of rlshim's, besides the public names.

Each name here is part of the checkpoint format, and pickles say that it lies in this module. So the
code behind it can move. Data is stored as a dict of fields with the format's version.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
from typing import Any, TypeVar

from rlshim.errors import CheckpointError

FORMAT = 3
HOMES = {
    # Data
    "AlgorithmSpec": "_algorithm.spec",
    "BuildContext": "_settings.context",
    "ConnectorFactory": "_stacks.new.config",
    "League": "_policies.league",
    "ModelSpec": "_models.spec",
    "PolicyMapping": "_policies.mapping",
    "Search": "_tune.trial",
    "TrainingAdapterConfig": "_policies.encoding",
    "ActionLimits": "_codecs.actions",
    "ModelNeeds": "_models.spec",
    "Layout": "_codecs.specs",
    "Leaf": "_codecs.specs",
    # The classes and functions that RLlib's config holds, or derives its own from
    "always": "_policies.self_play",
    "create_adapted": "_env.adapt",
    "DefaultNetwork": "_models.default_network",
    "Dispatcher": "_algorithm.lifecycle",
    "DispatchedHook": "_algorithm.lifecycle",
    "EnvEntry": "_config.env_entry",
    "FullBatchMultiAgentRunner": "_stacks.new.full_batch_runners",
    "FullBatchSingleAgentRunner": "_stacks.new.full_batch_runners",
    "LearnerMixin": "_stacks.new.learner_mixin",
    "Lifecycle": "_algorithm.lifecycle",
    "make_gym_env": "_config.env_entry",
    "MeanStdFilter": "_stacks.new.mean_std_filter",
    "ModelV2Network": "_old_api.model_v2",
    "OldApi": "_old_api.hooks",
    "PolicyMixin": "_stacks.old.policy_mixin",
    "ResetHook": "_env.autowrap.detect",
    "SearchableType": "_config.replay_keys",
    "SpacesOnlyEnv": "_env.declarations",
    **dict.fromkeys(("NumberLife", "TextLife", "TupleLife"), "_env.lives"),
    "StructuredCatalog": "_stacks.new.model",
    "StructuredModule": "_stacks.new.model",
    "Trial": "_tune.trial",
    "WrappedCatalog": "_stacks.new.wrapped_catalog",
    "WrappedModel": "_stacks.old.wrapped_model",
}
_Stored = TypeVar("_Stored")


def stored(thing: _Stored) -> _Stored:
    """Marks a class or function of `HOMES`. Its methods too, which Ray copies into its actors."""
    for part in (thing, *filter(inspect.isfunction, vars(thing).values())):
        part.__module__ = __name__
    return thing


class StoredRecord:
    """The base of a dataclass that checkpoints hold. A field that is added needs a default."""

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, **{name: getattr(self, name) for name in self._field_names()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "format" not in state:
            state = importlib.import_module("rlshim._legacy").upgraded(state)
        elif state["format"] > FORMAT:
            raise CheckpointError(
                f"The checkpoint has the format version {state['format']}, and this rlshim reads "
                f"up to version {FORMAT}. Upgrade rlshim."
            )
        type(self).__init__(self, **{x: state[x] for x in self._field_names() if x in state})

    def _field_names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"rlshim has no stored {name!r}. Upgrade it to open this checkpoint.")
    return getattr(importlib.import_module(f"rlshim.{HOMES[name]}"), name)
