"""The names of rlshim's that checkpoints hold. Each must resolve in every later release."""

from __future__ import annotations

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# All that a new checkpoint may name, below `rlshim`. To move one, add its present name to FORMER.
CURRENT = {
    "algo.league": ("always",),
    "config.algorithm_config": (
        *("AlgorithmConfig", "APPOConfig", "DQNConfig", "IMPALAConfig", "PPOConfig", "SACConfig"),
    ),
    "config.env_entry": ("EnvEntry", "make_gym_env"),
    "config.off_policy": ("SearchableType",),
    "config.search": ("Search",),
    "config.trial": ("Trial",),  # and its methods, which Ray copies into its actor
    "envs.adapt": ("create_adapted",),
    "envs.base": ("Env", "MultiAgentEnv"),
    "envs.handover.noticing": ("ResetHook",),
    "envs.stand_in": ("StandIn",),
    "networks.layout": ("Layout", "Leaf"),
    "networks.network": ("Network",),
    "policies.encoding": ("TrainingViewConfig",),
    "policies.league": ("League",),
    "policies.mapping": ("PolicyMapping",),
    "results.callbacks": ("Callbacks",),
    "results.dispatch": ("DispatchedHook", "Dispatcher"),
    "results.setup": ("CallbackSetup",),
    "spaces.backports": ("Box", "Dict", "Discrete", "MultiDiscrete"),
    "stacks.blueprint": ("Blueprint",),
    "stacks.new.connectors": ("ConnectorFactory",),
    "stacks.new.full_batch_runners": ("FullBatchMultiAgentRunner", "FullBatchSingleAgentRunner"),
    "stacks.new.learner_mixin": ("LearnerMixin",),
    "stacks.new.q_module_mixin": ("QModuleMixin",),
    "stacks.old.policy_mixin": ("PolicyMixin",),
    "stacks.new.mean_std_filter": ("MeanStdFilter",),
    "stacks.new.structured_catalog": ("StructuredCatalog", "StructuredModule"),
    "stacks.new.planned_catalog": ("PlannedCatalog",),
    "stacks.old.planned_model": ("PlannedModel",),
}

# By a module that is gone: where each of its names is now. A bare module keeps the name.
# Format 1 also holds bytecode that calls these, so they must go on taking the same calls.
FORMER: dict[str, dict[str, str]] = {
    "stacks.recipe": {"write_recipe": "checkpoints.saved_config:write_config"},
    "stacks.whole_share": {
        f"WholeShare{kind}EnvRunner": f"stacks.new.full_batch_runners:FullBatch{kind}Runner"
        for kind in ("MultiAgent", "SingleAgent")
    },
    "training": {},
    "training.actor": {"Actor": "acting.actor"},
    "training.callbacks": dict.fromkeys(("Callbacks", "Episode"), "results.callbacks"),
    "training.config": dict.fromkeys(CURRENT["config.algorithm_config"], "config.algorithm_config"),
    "training.encoding": {
        "ModelNeeds": "stacks.records",
        "TrainingPlan": "policies.encoding:TrainingViewConfig",
    },
    "training.env_entry": {
        "EnvEntry": "config.env_entry",
        "_make_gym_env": "config.env_entry:make_gym_env",
    },
    "training.metrics": dict.fromkeys(("Metrics", "Numbers", "metrics"), "results.metrics"),
    "training.modules": {"_WithMeanStdFilter": "stacks.new.connectors:ConnectorFactory"},
    "training.policies": {"PolicyMapping": "policies.mapping"},
    "training.recorder": {
        **dict.fromkeys(("Recorder", "recorder_of"), "results.recorder"),
        "Setup": "results.setup:CallbackSetup",
    },
    "training.target": {"Target": "settings.context:BuildContext"},
    "training.tuning": {"tune": "algo.tuning", "_Limits": "algo.tuning"},
}


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        homes = FORMER[module.__name__.partition(".")[2]]

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            home, _, new_name = homes[name].partition(":")
            return getattr(importlib.import_module(f"rlshim.{home}"), new_name or name)

        vars(module)["__getattr__"] = find


def former_module(name: str) -> ModuleSpec | None:
    if name.partition(".")[2] not in FORMER:
        return None
    loader: Any = _Loader()
    return ModuleSpec(name, loader, is_package=True)
