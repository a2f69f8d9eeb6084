"""Reads the checkpoints of the new stack."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

from rlshim._files.descriptions import describe_filter
from rlshim._files.reading import (
    Contents,
    module_states,
    note_model,
    note_scaling,
    read_json,
    read_safely,
)
from rlshim._files.snapshot import Filters
from rlshim._files.unpickling import fields
from rlshim._filters.statistics import agent_key
from rlshim._releases import checkpoints as layout
from rlshim._releases.checkpoints import FILTERS_KEY
from rlshim._settings.context import PROFILE
from rlshim._settings.names import todays_model_keys
from rlshim._stacks.interface import CheckpointApi, Inference
from rlshim._stacks.new.config import ConnectorFactory
from rlshim._stacks.new.runner import with_spaces
from rlshim._types import Filter, RLlibConfig, Settings
from rlshim.errors import UnsupportedError


class NewCheckpoint(CheckpointApi):
    def read_checkpoint(self, contents: Contents) -> None:
        config = fields(contents.algorithm_state().get("config"))
        if contents.is_whole and not config:
            config = _constructor_arguments(contents.folder)
        has_connectors = not config or config.get("_env_to_module_connector") is not None
        filters = _read_connector_filters(contents, has_connectors)
        for policy_id, file in module_states(contents.folder).items():
            if file.parent.name == layout.EARLY_MODULE_FOLDER:
                spec = read_json(file.parents[1] / layout.EARLY_MODULE_METADATA)
                spec = spec["module_spec_dict"]["module_config"]
            else:
                spec = _constructor_arguments(file.parent)
            snapshot = contents.add("new", policy_id, read_safely(file), spec)
            if has_connectors:  # they change the space, and what it was is not stored
                snapshot.spaces.pop("observation", None)
            model = fields(spec.get("model_config") or spec.get("model_config_dict"))
            head = todays_model_keys(model).get("head_fcnet_activation", "relu")
            note_model(snapshot, model, model.get("fcnet_activation", "tanh"), head)
            note_scaling(snapshot, config)
            snapshot.filters = (
                None if filters is None else filters.get(policy_id, filters.get(None, []))
            )

    def detached_inference(
        self, policy: Any, config: RLlibConfig, filters: Mapping[str | None, Filter]
    ) -> Inference:
        from rlshim._stacks.new.inference import ModuleInference

        described = with_spaces(policy)
        stated = config if isinstance(config, dict) else vars(config) if config else {}
        before, after = (
            ConnectorFactory(False, stated.get(f"_{way}_connector"), filters=False)()
            for way in ("env_to_module", "module_to_env")
        )
        if filters and not any(type(each).__name__ == "MeanStdFilter" for each in before):
            before += ConnectorFactory(False, None)()
        if any(type(each).__name__ == "FlattenObservations" for each in before):
            raise UnsupportedError(
                "A policy that was loaded alone does not tell the space that FlattenObservations "
                "flattens. Load the algorithm with from_checkpoint(path), and give Actor that."
            )
        spaces = described.observation_space, described.action_space
        return ModuleInference(policy, spaces, (before, after), lambda: filters)

    def policy_folder(self, folder: Path, policy_id: str, is_rlshims: bool) -> Path | None:
        if is_rlshims and PROFILE.restore_rebuilds_modules:  # the folder lacks the model spec
            return None
        own = module_states(folder)[policy_id].parent
        return own.parent if own.name == layout.EARLY_MODULE_FOLDER else own

    def load_policy(self, folder: Path) -> object:
        from ray.rllib.core.rl_module.rl_module import RLModule

        return RLModule.from_checkpoint(str(folder))


def _read_connector_filters(
    contents: Contents, has_connectors: bool
) -> dict[str | None, Filters] | None:
    """By policy. RLlib's own are under None: code decides whom a policy serves, and none is run."""
    if not contents.has(layout.RUNNER_STATE):
        return None if has_connectors else {}
    contents.count_steps(read_safely(contents.folder / layout.RUNNER_STATE))
    file = next(contents.folder.glob(layout.FILTER_STATE), None)
    state = fields(read_safely(file)) if file else {}
    return {
        policy_id: [[agent_key(agent), describe_filter(x)] for agent, x in fields(own).items()]
        for policy_id, own in fields(state.get(FILTERS_KEY, {None: state})).items()
    }


def _constructor_arguments(folder: Path) -> Settings:
    """Its keywords, or the fields of the one config that is passed instead."""
    positional, keywords = read_safely(folder / layout.CONSTRUCTOR)["ctor_args_and_kwargs"]
    return fields(positional[0]) if positional else fields(keywords.get("config")) or keywords
