"""The arguments of any release's `tune.run`, as those of the installed one."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from ray import tune as ray_tune

from rlshim._checkpoints.rllib_files import as_rllib_takes
from rlshim._files.places import Remote, place_of
from rlshim._helpers import Parameters, Refusals, did_you_mean
from rlshim._releases.rllib_names import CHECKPOINT_ARGUMENTS, RETIRED_TUNE_ARGUMENTS, spelling_of
from rlshim._settings.context import PROFILE
from rlshim._types import Settings
from rlshim.errors import ConfigError


def run_arguments(given: Settings) -> Settings:
    known = Parameters(ray_tune.run).names
    # Some releases still list a retired argument, only to raise when it is given.
    options = {
        name: value
        for name, value in given.items()
        if not (name in RETIRED_TUNE_ARGUMENTS and value in RETIRED_TUNE_ARGUMENTS[name])
    }
    if "checkpoint_config" not in known:
        options.update(_from_checkpoint_config(options.pop("checkpoint_config", None)))
    options.update(_storage_options(options))
    if options.get("restore"):
        options["restore"] = _restorable(place_of(options["restore"]))
    refusals = Refusals()
    for name in options.keys() - set(known):
        value = options.pop(name)
        with refusals.of(name):
            if value is not None:
                raise ConfigError(
                    f"tune.run of Ray {PROFILE.version} has no argument {name}."
                    f"{did_you_mean(name, known) or ' Remove it.'}"
                )
    refusals.raise_all()
    return options


def _restorable(place: Path | Remote) -> str:
    return place.uri if isinstance(place, Remote) else str(as_rllib_takes(place))


def _from_checkpoint_config(config: object) -> Settings:
    found = {name: getattr(config, field, None) for name, field in CHECKPOINT_ARGUMENTS.items()}
    if found["checkpoint_score_attr"] and getattr(config, "checkpoint_score_order", None) == "min":
        found["checkpoint_score_attr"] = f"min-{found['checkpoint_score_attr']}"
    return {name: value for name, value in found.items() if value}


def _storage_options(given: Settings) -> Settings:
    """It takes what says where results go out of `given`. A URI beside a local folder wins."""
    key = spelling_of(PROFILE, "tune_storage")
    path, local, upload = (given.pop(x, None) for x in ("storage_path", "local_dir", "upload_dir"))
    if path is not None and given.get("storage_filesystem") is not None:  # it is one inside that
        return {"storage_path": os.fspath(path)}
    place = None if (path or upload or local) is None else place_of(path or upload or local)
    is_remote, sync = isinstance(place, Remote), given.get("sync_config")
    has_other_uri = (path and upload) or getattr(sync, "upload_dir", None) not in (
        None,
        "DEPRECATED",
    )
    if has_other_uri if is_remote else path and local:
        other = "upload_dir" if is_remote else "local_dir"
        raise ConfigError(f"storage_path and {other} both say where results go. Keep one.")
    if not isinstance(place, Remote):
        return {} if place is None else {key: str(place)}
    if key == "storage_path":
        return {key: place.uri}
    return {
        "sync_config": dataclasses.replace(sync or ray_tune.SyncConfig(), upload_dir=place.uri),
        key: local,
    }
