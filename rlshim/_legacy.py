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

_PACKAGES = """acting algo checkpoints config envs networks policies releases results settings
spaces stacks training""".split()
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
    loader: Any = SimpleNamespace(create_module=lambda spec: None, exec_module=_fill)
    return ModuleSpec(name, loader, is_package=True) if name.split(".")[1] in _PACKAGES else None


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
