"""What checkpoints of formats 1 and 2 name, and how their data becomes today's.

They name modules that are gone. Each such module answers by the bare name of what is asked for.
Format 1 also holds bytecode, so what it names must go on taking the same calls.
"""

from __future__ import annotations

import functools
import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import rlshim
from rlshim import _stored
from rlshim._types import Algorithm, Array, Space

_MODULES = {  # by package
    "acting": "actor describing first_format heads live masks models programs stored",
    "algo": "conformance evaluation league local_cluster tuning video",
    "checkpoints": """architecture descriptions inert league live location manifest
        native pickled_names portable repairs saved_config snapshot stored
        transfer weights_file""",
    "config": """algorithm_config base documents edits env_entry experiments explanation
        for_tune inheritance model nodes off_policy resolution sample_env search
        sections translation trial values_read""",
    "envs": """adapt base creation declarations dialects door groups host ledger
        multi_spaces multi_view pettingzoo plan roster scripts single_view
        stand_in stream tally view""",
    "envs.checker": "actions check inspector repairs report values",
    "envs.handover": "callers interception noticing serving",
    "envs.source": "by_position declarations dialects layers pettingzoo recognition roster",
    "envs.view": """agent_spaces base config episode_totals extras journal ledger
        multi_agent older_forms scripted_agents single_agent""",
    "networks": "checks layout masking network runner",
    "policies": "encoding league mapping own_spaces planning requests",
    "releases": """algorithms audit checkpoints classes dependencies features hooks
        installed networks profile results rllib setting_types settings span
        table unread""",
    "results": """callbacks columns dispatch episodes hooks logger metrics news recorder
        setup summaries""",
    "settings": "context draft names saved texts values",
    "spaces": """backports codecs convert flat_actions flat_observations flattening
        library packed roles""",
    "stacks": """algorithms base blueprint images interface local new new_brain old
        old_brain optimizers recipe records sampler_handle whole_share""",
    "stacks.new": """algorithm checkpoint connectors encoders full_batch_runners
        inference league learner_care learner_thread mean_std_filter model
        module_specs moments off_policy planned_catalog sampler settings
        structured_catalog""",
    "stacks.old": """algorithm checkpoint inference league model off_policy planned_model
        sampler settings""",
    "training": """actor audit bridge callbacks config encoding env_entry metrics models
        modules names off_policy policies policy_spaces recorder resolution
        summaries target translation tuning""",
}
_MOVED = {
    "Blueprint": "_stored:ModelSpec",
    "CallbackSetup": "_stored:AlgorithmSpec",
    "Head": "_stored:ActionLimits",
    "Recorder": "_stored:Lifecycle",
    "Setup": "_stored:AlgorithmSpec",
    "StandIn": "_stored:SpacesOnlyEnv",
    "Target": "_stored:BuildContext",
    "TrainingPlan": "_stored:TrainingAdapterConfig",
    "TrainingViewConfig": "_stored:TrainingAdapterConfig",
    "WholeShareMultiAgentEnvRunner": "_stored:FullBatchMultiAgentRunner",
    "WholeShareSingleAgentEnvRunner": "_stored:FullBatchSingleAgentRunner",
    "_Limits": "_tune.run:_Limits",
    "_make_gym_env": "_stored:make_gym_env",
    "_WithMeanStdFilter": "_stored:ConnectorFactory",
    "create": "_env.creators:create",
    "Numbers": "_metrics.metrics:Numbers",
    "recorder_of": "_algorithm.spec:lifecycle_of",
}


def former_module(name: str) -> ModuleSpec | None:
    if f"{name}.".startswith("rlshim.old.ray."):  # a former module of Ray's
        from rlshim._old_scripts.ray_paths import module_spec

        return module_spec(name)
    loader: Any = SimpleNamespace(create_module=lambda spec: None, exec_module=_fill)
    path = name.partition(".")[2]
    package, _, module = path.rpartition(".")
    existed = path in _MODULES or module in _MODULES.get(package, "").split()
    return ModuleSpec(name, loader, is_package=True) if existed else None


def _fill(module: ModuleType) -> None:
    vars(module)["__getattr__"] = _find


def _find(name: str) -> object:
    if name in _MOVED:
        home, _, name = _MOVED[name].partition(":")
        return getattr(importlib.import_module(f"rlshim.{home}"), name)
    if name in _BRIDGES:
        return _BRIDGES[name]
    if name == "Trial":
        return _trial()
    if name in ("PlannedCatalog", "PlannedModel"):
        return _with_blueprint(name)
    if name in ("Box", "Dict", "Discrete", "MultiDiscrete", *rlshim.spaces.__all__):
        return getattr(rlshim.spaces, name)
    return getattr(rlshim if name in rlshim.__all__ else _stored, name)


class _Blueprint:
    def __get__(self, instance: object, owner: Any) -> object:
        return getattr(owner, "blueprint", None)


def _model_from_blueprint(cls: type, *args: Any, blueprint: object, **options: object) -> object:
    return _stored.WrappedModel.__new__(cls, *args, model_spec=blueprint, **options)


@functools.lru_cache(maxsize=None)
def _with_blueprint(name: str) -> type:
    """These took their model spec under that name."""
    if name == "PlannedCatalog":
        from rlshim._stacks.new.format2_catalog import Format2Catalog

        return type(name, (Format2Catalog,), {"model_spec": _Blueprint(), "__module__": __name__})
    return type(
        name, (_stored.WrappedModel,), {"__new__": _model_from_blueprint, "__module__": __name__}
    )


class _Codec:
    """Format 1 stored the codec that gives a user's catalog its nested observations."""

    space: Space
    plain: _Codec

    def restructure(self, batch: Array, stack: object) -> object:
        from rlshim._stacks.new.model import restructured

        return restructured(self.plain.space, batch)


def _stack_of(algo: Algorithm) -> object:
    from rlshim._checkpoints.extras import resume_counts

    return SimpleNamespace(resume=resume_counts)


def _write_recipe(algo: Algorithm, folder: str) -> None:
    """Each checkpoint gets that file by itself."""


@functools.lru_cache(maxsize=None)
def _trial() -> type:
    """Ray wraps each method of an actor's class, and its wrappers name these two."""

    class Trial(_stored.Trial):
        __qualname__ = "Trial"

        def save_checkpoint(self, *args: Any, **kwargs: object) -> object:
            return super().save_checkpoint(*args, **kwargs)

        def load_checkpoint(self, *args: Any, **kwargs: object) -> object:
            return super().load_checkpoint(*args, **kwargs)

    return Trial


_CODECS = ("ArrayCodec", "DiscreteCodec", "FlatCodec", "MultiDiscreteCodec", "NestedCodec")
_BRIDGES = {"stack_of": _stack_of, "write_recipe": _write_recipe, **dict.fromkeys(_CODECS, _Codec)}


def __getattr__(name: str) -> Any:
    """A checkpoint that was opened and saved again names this module."""
    return _find(name)
