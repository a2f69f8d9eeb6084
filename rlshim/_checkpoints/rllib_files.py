"""What some releases leave out of their own checkpoints, or need in order to read them."""

from __future__ import annotations

import contextlib
import pickle
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, Iterator

from ray import cloudpickle, tune
from ray.rllib.utils.spaces.simplex import Simplex

from rlshim._files.reading import single_file
from rlshim._releases import checkpoints as layout
from rlshim._releases.rllib_names import ALGORITHM_OF_CLASS, algorithm_class
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import on_all_runners
from rlshim._types import Algorithm, Json, Settings
from rlshim._weights.folder import locate, numbered
from rlshim.errors import CheckpointError

CONFIG_FILE = "rlshim_algorithm.pkl"
_originals: list[Any] = []


def config_as_bytes(algo: Algorithm) -> bytes | None:
    """None where the checkpoint holds it."""
    if PROFILE.checkpoint_holds_config:
        return None
    return cloudpickle.dumps((type(algo), dict(algo.config), algo.env_creator))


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
    config = state["config"]
    if not isinstance(config, dict):  # it was saved frozen, and a build may write to it
        config = config.copy(copy_frozen=False)
    return state["algorithm_class"], config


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


def _as_given(config: Settings) -> Json:
    """A trainer fills in its evaluation config, with one key that it then refuses."""
    evaluation = {
        k: v for k, v in config.get("evaluation_config", {}).items() if k != "in_evaluation"
    }
    return {**config, "evaluation_config": evaluation}


def _relax_simplex(runner: Any = None) -> None:
    original = Simplex.__init__
    _originals.append(original)

    def construct(
        self: Any, shape: object, concentration: object = None, *args: object, **kw: object
    ) -> None:
        original(self, shape, None, *args, **kw)
        if concentration is not None:
            self.concentration = concentration

    Simplex.__init__ = construct


def _reinstate_simplex(runner: Any = None) -> None:
    Simplex.__init__ = _originals.pop()


@contextlib.contextmanager
def readable_simplex(algo: Algorithm = None) -> Iterator[None]:
    """The one patch in rlshim. It lasts for this block, here and in the algorithm's env runners.

    Each env runner rebuilds its spaces from the checkpoint by this constructor, and nothing else in
    the checkpoint could carry the concentration past its faulty check.
    """
    with contextlib.ExitStack() as undo:
        if PROFILE.simplex_refuses_concentration:
            _relax_simplex()
            undo.callback(_reinstate_simplex)
            if algo is not None:
                on_all_runners(algo, _relax_simplex)
                undo.callback(on_all_runners, algo, _reinstate_simplex)
        yield


def _drop_unset_options(optimizers: list[Json]) -> None:
    for optimizer in optimizers:
        for group in optimizer.get("param_groups", ()):
            for key in [key for key, value in group.items() if value is None]:
                del group[key]  # torch puts the None back


def is_msgpack(folder: Path) -> bool:
    """RLlib alone reads such a checkpoint."""
    return any(folder.glob("*.msgpack"))


def as_rllib_takes(path: Path) -> Path:
    """RLlib does not look below a folder, and some releases want the one file inside it."""
    if not path.is_dir() or is_msgpack(path):
        return path
    folder = locate(path) if numbered(path) else path
    return (PROFILE.restores_from_file and single_file(folder)) or folder


@contextlib.contextmanager
def restorable_path(folder: Path) -> Iterator[str]:
    """The path to give RLlib's `restore`: of a repaired copy, if the release needs one."""
    file = single_file(folder)
    if file is None or not PROFILE.restores_from_file:
        yield str(folder)
    else:
        state = pickle.loads(file.read_bytes())
        worker = pickle.loads(state["worker"])
        for policy in worker["state"].values():
            optimizers = policy.get("_optimizer_variables", ())
            if isinstance(optimizers, list):  # torch's
                _drop_unset_options(optimizers)
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(folder, Path(scratch, folder.name))) / file.name
            copy.write_bytes(cloudpickle.dumps({**state, "worker": cloudpickle.dumps(worker)}))
            yield str(copy)
