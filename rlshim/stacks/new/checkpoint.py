"""Reads the checkpoints of the new stack."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rlshim.releases import checkpoints as layout
from rlshim.stacks.interface import Stack
from rlshim.weights.contents import Contents, note_activation, note_scaling
from rlshim.weights.descriptions import agent_key, describe_filter
from rlshim.weights.files import read_inert, read_json
from rlshim.weights.inert import fields


class NewCheckpoint(Stack):
    def read_checkpoint(self, contents: Contents) -> None:
        _read_modules(contents, module_states(contents.folder))

    def policy_folder(self, folder: Path, policy_id: str) -> Path | None:
        own = module_states(folder)[policy_id].parent
        return own.parent if own.name == layout.EARLY_MODULE_FOLDER else own

    def load_policy(self, folder: Path) -> object:
        from ray.rllib.core.rl_module.rl_module import RLModule

        return RLModule.from_checkpoint(str(folder))


def module_states(folder: Path) -> dict[str, Path]:
    """The weights file of each policy."""
    for pattern in layout.MODULE_STATES:
        files = sorted(folder.glob(pattern))
        if files:
            level = layout.EARLY_MODULE_FOLDER in pattern
            return {file.parents[level].name: file for file in files}
    return {}


def _read_modules(contents: Contents, files: dict[str, Path]) -> None:
    config = fields(contents.algorithm_state().get("config"))
    if contents.is_whole and not config:
        config = _constructor_arguments(contents.folder)
    has_connectors = not config or config.get("_env_to_module_connector") is not None
    filters = _read_connector_filters(contents, has_connectors)
    for policy_id, file in files.items():
        if file.parent.name == layout.EARLY_MODULE_FOLDER:
            spec = read_json(file.parents[1] / layout.EARLY_MODULE_METADATA)
            spec = spec["module_spec_dict"]["module_config"]
        else:
            spec = _constructor_arguments(file.parent)
        snapshot = contents.add("new", policy_id, read_inert(file), spec)
        if has_connectors:  # they change the space, and what it was is not stored
            snapshot.spaces.pop("observation", None)
        model = fields(spec.get("model_config") or spec.get("model_config_dict"))
        note_activation(snapshot, model.get("fcnet_activation", "tanh"))
        note_scaling(snapshot, config)
        snapshot.filters = filters


def _read_connector_filters(contents: Contents, has_connectors: bool) -> list[list[Any]] | None:
    """Every agent's: which policy serves which is decided by code, and no code is run."""
    if not contents.has(layout.RUNNER_STATE):
        return None if has_connectors else []
    contents.count_steps(read_inert(contents.folder / layout.RUNNER_STATE))
    for file in contents.folder.glob(layout.FILTER_STATE):
        by_agent = fields(read_inert(file))
        return [[agent_key(agent), describe_filter(f)] for agent, f in by_agent.items()]
    return []


def _constructor_arguments(folder: Path) -> dict[str, Any]:
    """Its keywords, or the fields of the one config that is passed instead."""
    positional, keywords = read_inert(folder / layout.CONSTRUCTOR)["ctor_args_and_kwargs"]
    return fields(positional[0]) if positional else fields(keywords.get("config")) or keywords
