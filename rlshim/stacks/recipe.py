"""The class and config of an algorithm, for releases whose checkpoints hold neither."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune

from rlshim.errors import CheckpointError
from rlshim.releases.installed import installed_profile
from rlshim.stacks.algorithms import algorithm_class

RECIPE = "rlshim_algorithm.pkl"
TRIAL_COUNTS = "rlshim_counts.json"  # in the checkpoints of `tune`; several releases store none
_ALGORITHM_OF_POLICY = {
    **{name: name for name in ("PPO", "APPO", "DQN", "SAC")},
    **{"AsyncPPO": "APPO", "VTrace": "IMPALA", "Impala": "IMPALA"},
}


def write_recipe(algo: Any, folder: str | Path) -> None:
    if not installed_profile().checkpoint_holds_config:
        recipe = type(algo), dict(algo.config), algo.env_creator
        Path(folder, RECIPE).write_bytes(cloudpickle.dumps(recipe))


def read_recipe(folder: Path) -> tuple[Any, Any]:
    cls, config, env_creator = cloudpickle.loads((folder / RECIPE).read_bytes())
    if isinstance(config["env"], str):  # these releases replace an env class with its name
        tune.register_env(config["env"], env_creator)
    return cls, _as_given(config)


def rebuilt_recipe(file: Any) -> tuple[Any, Any]:
    """For a checkpoint without a recipe: Tune's copy of the config, or the worker's."""
    worker = cloudpickle.loads(cloudpickle.loads(file.read_bytes())["worker"])
    beside = file.parents[1] / "params.pkl"
    config = (
        cloudpickle.loads(beside.read_bytes()) if beside.is_file() else worker.get("policy_config")
    )
    policy = next(iter(worker["policy_specs"].values())).policy_class.__name__
    name = _ALGORITHM_OF_POLICY.get(re.split("Torch|TF", policy)[0])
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
