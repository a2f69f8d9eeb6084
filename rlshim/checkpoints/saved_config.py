"""The class and config of a saved algorithm. Up to Ray 2.0, rlshim stores them itself."""

from __future__ import annotations

import pickle
import re
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune

from rlshim.errors import CheckpointError
from rlshim.releases import checkpoints as layout
from rlshim.releases.classes import ALGORITHM_OF_CLASS
from rlshim.releases.installed import installed_profile
from rlshim.releases.rllib import algorithm_class
from rlshim.stacks import Algorithm
from rlshim.weights.files import single_file

CONFIG_FILE = "rlshim_algorithm.pkl"


def write_config(algo: Algorithm, folder: str | Path) -> None:
    if not installed_profile().checkpoint_holds_config:
        saved = type(algo), dict(algo.config), algo.env_creator
        Path(folder, CONFIG_FILE).write_bytes(cloudpickle.dumps(saved))


def class_and_config(folder: Path) -> tuple[type[Any], Any]:
    """It runs the checkpoint's pickles."""
    if (folder / CONFIG_FILE).is_file():
        return _read_config(folder)
    if (folder / layout.CONSTRUCTOR).is_file():
        saved = pickle.loads((folder / layout.CONSTRUCTOR).read_bytes())
        return saved["class"], saved["ctor_args_and_kwargs"][0][0]
    file = single_file(folder)
    if file is not None:
        return _rebuilt_config(file)
    state = pickle.loads((folder / layout.ALGORITHM_STATE).read_bytes())
    return state["algorithm_class"], state["config"]


def _read_config(folder: Path) -> tuple[Any, Any]:
    cls, config, env_creator = cloudpickle.loads((folder / CONFIG_FILE).read_bytes())
    if isinstance(config["env"], str):  # these releases replace an env class with its name
        tune.register_env(config["env"], env_creator)
    return cls, _as_given(config)


def _rebuilt_config(file: Path) -> tuple[Any, Any]:
    """For a checkpoint that plain RLlib wrote: Tune's copy of the config, or the worker's."""
    worker = cloudpickle.loads(cloudpickle.loads(file.read_bytes())["worker"])
    beside = file.parents[1] / layout.TUNE_CONFIG
    config = (
        cloudpickle.loads(beside.read_bytes()) if beside.is_file() else worker.get("policy_config")
    )
    policy = next(iter(worker["policy_specs"].values())).policy_class.__name__
    name = ALGORITHM_OF_CLASS.get(re.split("Torch|TF", policy)[0])
    if config is None or name is None:
        raise CheckpointError(
            f"{file} does not say which algorithm and config it came from. Build the algorithm, "
            "and call rlshim.restore(algo, path)."
        )
    return algorithm_class(name), _as_given(config)


def _as_given(config: dict[str, Any]) -> dict[str, Any]:
    """A trainer fills in its evaluation config, with one key that it then refuses."""
    evaluation = {
        k: v for k, v in config.get("evaluation_config", {}).items() if k != "in_evaluation"
    }
    return {**config, "evaluation_config": evaluation}
