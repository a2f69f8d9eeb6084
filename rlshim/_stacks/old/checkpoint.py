"""Reads the checkpoints of the old stack."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace
from typing import Any, Mapping

from rlshim._files import unpickling
from rlshim._files.descriptions import describe_filter
from rlshim._files.reading import Contents, note_model, note_scaling, read_safely, single_file
from rlshim._files.unpickling import fields
from rlshim._releases import checkpoints as layout
from rlshim._stacks.interface import CheckpointApi, Inference
from rlshim._types import Filter, RLlibConfig


class OldCheckpoint(CheckpointApi):
    def read_checkpoint(self, contents: Contents) -> None:
        file = single_file(contents.folder)
        if file:
            _read_single_file(contents, file)
        else:
            _read_policies(contents)

    def detached_inference(
        self, policy: Any, config: RLlibConfig, filters: Mapping[str | None, Filter]
    ) -> Inference:
        from rlshim._stacks.old.inference import PolicyInference

        return PolicyInference(
            SimpleNamespace(policy_map={"": policy}, filters={"": filters.get(None)}), ""
        )

    def policy_folder(self, folder: Path, policy_id: str, is_rlshims: bool) -> Path | None:
        own = folder / layout.POLICIES / policy_id
        return own if own.is_dir() else None

    def load_policy(self, folder: Path) -> object:
        from ray.rllib.policy.policy import Policy

        return Policy.from_checkpoint(str(folder))


def _read_single_file(contents: Contents, file: Path) -> None:
    worker = fields(unpickling.loads(read_safely(file)["worker"]))
    config, beside = worker.get("policy_config"), contents.folder.parent / layout.TUNE_CONFIG
    if config is None and beside.is_file():  # Tune keeps the config in the trial's folder
        config = read_safely(beside)
    for policy_id, state in worker["state"].items():
        spec = worker.get("policy_specs", {}).get(policy_id)
        names = ("policy_class", "observation_space", "action_space", "config")
        spec = fields(spec) or dict(zip(names, getattr(spec, "args", ())))
        configs = [fields(config), fields(spec.get("config"))]
        _add_policy(contents, policy_id, state, spec, configs, worker["filters"])


def _read_policies(contents: Contents) -> None:
    worker = fields(contents.algorithm_state().get("worker"))
    pattern = (
        f"{layout.POLICIES}/*/{layout.POLICY_STATE}" if contents.is_whole else layout.POLICY_STATE
    )
    for file in sorted(contents.folder.glob(pattern)):
        state = fields(read_safely(file))
        spec = fields(state.get("policy_spec"))
        _add_policy(
            contents,
            file.parent.name,
            state,
            spec,
            [fields(spec.get("config"))],
            worker.get("filters"),
        )


def _add_policy(
    contents: Contents, policy_id: str, state: Any, spec: Any, configs: list[Any], filters: object
) -> None:
    """`configs` go from the algorithm's to the policy's own."""
    snapshot = contents.add("old", policy_id, fields(state).get("weights"), spec)
    for config in configs:
        note_scaling(snapshot, config)
    whole = {key: value for config in configs for key, value in config.items()}
    model = {key: value for config in configs for key, value in fields(config.get("model")).items()}
    note_model(snapshot, model, model.get("fcnet_activation", ...), "relu")
    if "dueling" in whole:
        snapshot.model["dueling"] = bool(whole["dueling"])
    if filters is not None:
        found = fields(filters).get(policy_id)
        is_filter = found is not None and unpickling.kind(found) != "NoFilter"
        snapshot.filters = [[None, describe_filter(found)]] if is_filter else []
