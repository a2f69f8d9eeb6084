"""All that a checkpoint pickles of rlshim's, besides the public names.

Each name here is part of the checkpoint format, and pickles say that it lies in this module. So the
code behind it can move. `_storing.py` has the mark that each of them bears.
"""

from __future__ import annotations

import importlib
from typing import Any

HOMES = {
    # Data
    "AlgorithmSpec": "_algorithm.spec",
    "BuildContext": "_settings.context",
    "ConnectorFactory": "_stacks.new.config",
    "League": "_league.league",
    "ModelSpec": "_models.spec",
    "PolicyMapping": "_policies.mapping",
    "Params": "_old_api.params",
    "Search": "_trials.trial",
    "TrainingAdapterConfig": "_policies.encoding",
    "ActionLimits": "_codecs.actions",
    "ModelNeeds": "_models.spec",
    "Layout": "_codecs.specs",
    "Leaf": "_codecs.specs",
    # The classes and functions that RLlib's config holds, or derives its own from
    "always": "_league.self_play",
    "CalledAsModelV2": "_old_api.exported_model",
    "create_adapted": "_env.adapt",
    "DefaultNetwork": "_models.default_network",
    "Dispatcher": "_lifecycle.callback",
    "DispatchedHook": "_lifecycle.callback",
    "EnvEntry": "_build.env_entry",
    "FullBatchMultiAgentRunner": "_stacks.new.full_batch_runners",
    "FullBatchSingleAgentRunner": "_stacks.new.full_batch_runners",
    "GivenItsOptions": "_old_api.model_options",
    "LearnerMixin": "_stacks.new.learner_mixin",
    "Lifecycle": "_lifecycle.callback",
    "make_gym_env": "_env.creators",
    "MeanStdFilter": "_stacks.new.mean_std_filter",
    "ModelV2Network": "_old_api.model_v2",
    "ObservationFunction": "_old_api.observation_fn",
    "OldApi": "_old_api.hooks",
    "PolicyMixin": "_stacks.old.policy_mixin",
    "Postprocessing": "_old_api.postprocessing",
    "ResetHook": "_env.autowrap.detect",
    "SearchableType": "_build.replay_keys",
    "SpacesOnlyEnv": "_env.declarations",
    **dict.fromkeys(("NumberLife", "TextLife", "TupleLife"), "_env.lives"),
    "StructuredCatalog": "_stacks.new.model",
    "StructuredModule": "_stacks.new.model",
    "Trial": "_trials.trial",
    "WrappedCatalog": "_stacks.new.wrapped_catalog",
    "WrappedModel": "_stacks.old.wrapped_model",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"rlshim has no stored {name!r}. Upgrade it to open this checkpoint.")
    return getattr(importlib.import_module(f"rlshim.{HOMES[name]}"), name)
