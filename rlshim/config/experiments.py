"""The experiments in a file: those of `rllib train`, or the one trial of a `params.json`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from rlshim.config.documents import read_document
from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases.algorithms import ALGORITHMS
from rlshim.releases.checkpoints import EXPERIMENT_OPTIONS, TUNE_PARAMS


class Experiment(NamedTuple):
    file: Path
    name: str
    algorithm: str | None  # as the file states it
    config: dict[str, Any]
    stop: dict[str, Any]
    options: dict[str, Any]  # by the names of `EXPERIMENT_OPTIONS`

    @property
    def likely_algorithm(self) -> str | None:
        """Tune names a trial's folder after it."""
        start = re.split("_|Trainer", self.file.absolute().parent.name)[0].lower()
        is_trials = self.file.name == TUNE_PARAMS
        return next((name for name in ALGORITHMS if is_trials and name.lower() == start), None)


def choose_experiment(path: str | os.PathLike[str], name: str | None) -> Experiment:
    file = Path(path).expanduser()
    file = file / TUNE_PARAMS if file.is_dir() else file
    document = read_document(file)
    if not isinstance(document, dict) or not document:
        found = "is empty" if not document else f"holds {document!r:.60}"
        raise ConfigError(
            f"{file}, line 1: the file {found}. It needs settings, or `run` and `config`."
        )
    named = {str(key): part for key, part in document.items() if _is_experiment(part)}
    if _is_experiment(document):
        named = {file.stem: document}
    elif not named:
        named = {file.stem: {"config": document}}
    if name is None and len(named) == 1:
        (name,) = named
    if name is None or name not in named:
        asked = (
            "Choose one"
            if name is None
            else f"None is called {name!r}.{did_you_mean(name, named)} Choose one"
        )
        raise ConfigError(
            f"{file} has the experiments {list(named)}. {asked} with experiment= or --experiment."
        )
    return _experiment(file, name, named[name])


def _is_experiment(part: object) -> bool:
    return isinstance(part, dict) and (
        "run" in part or ("config" in part and part.keys() & {"env", "stop"} != set())
    )


def _experiment(file: Path, name: str, given: dict[str, Any]) -> Experiment:
    parts = {key: given.get(key) or {} for key in ("config", "stop", "checkpoint_config")}
    for key, part in parts.items():
        if not isinstance(part, dict):
            raise ConfigError(f"{file}: `{key}` is {part!r:.60}. Write it as names with values.")
    config = dict(parts["config"])
    if given.get("env") is not None:
        config["env"] = given["env"]
    if str(config.pop("use_pytorch", "")).lower() == "true":
        config["framework"] = "torch"
    options = {}
    for key, value in {**given, **parts["checkpoint_config"]}.items():
        if key in EXPERIMENT_OPTIONS:
            options[EXPERIMENT_OPTIONS[key]] = value
        elif key not in ("run", "env", *parts):
            hint = did_you_mean(key, ["run", "env", *parts, *EXPERIMENT_OPTIONS])
            raise ConfigError(
                f"{file}: an experiment has no `{key}`.{hint} Settings go under `config`."
            )
    return Experiment(file, name, given.get("run"), config, parts["stop"], options)
