"""The settings of `offline_data`: which data rlshim reads and writes, and what it leaves to RLlib."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ray.tune import registry

from rlshim._env.adapter_config import LOG_FOLDER
from rlshim._files.places import place_of
from rlshim._releases.settings import OUTPUT_SETTINGS, OWN_READER_SETTINGS, READER_TUNING
from rlshim._releases.support import CLONING
from rlshim._settings.context import NativeConfig
from rlshim._stacks.traits import TRAITS
from rlshim._types import Settings
from rlshim.errors import ConfigError, UnsupportedError

SAMPLER = "sampler"  # as `input_`: the env
ESTIMATORS = "off_policy_estimation_methods"
_CLASS_PATH = re.compile(r"(\w+\.)+[A-Z]\w*|d4rl\..*")


def given_paths(settings: Settings) -> list[str]:
    """Those that `input_` names, in any of its forms."""
    given, options = settings.get("input_"), settings.get("input_config") or {}
    if given == "dataset":
        given = options.get("paths") or options.get("path")
    each: Any = given if isinstance(given, (list, tuple, dict)) else [given]
    return [absolute(x) for x in each if _is_path(x)]


def _is_path(given: object) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    is_reader = _CLASS_PATH.fullmatch(given) and not os.path.exists(given)
    is_registered = registry._global_registry.contains(registry.RLLIB_INPUT, given)
    return not (given == SAMPLER or is_reader or is_registered)


def absolute(given: str | os.PathLike[str]) -> str:
    """An env runner has another working folder."""
    place = place_of(given)
    return str(place) if isinstance(place, Path) else place.uri


def uses_rllibs_reader(settings: Settings, algorithm: str) -> bool:
    given, paths = settings.get("input_"), given_paths(settings)
    if given in (None, SAMPLER):
        return False
    if algorithm not in (*CLONING, "DQN", "SAC") or isinstance(given, dict) or not paths:
        return True
    return any(map(settings.get, OWN_READER_SETTINGS)) or any(x.endswith(".zip") for x in paths)


def dataset_paths(settings: Settings, algorithm: str) -> list[str]:
    """Empty, unless rlshim is to read them."""
    return [] if uses_rllibs_reader(settings, algorithm) else given_paths(settings)


def translate_data(native: NativeConfig) -> None:
    """To RLlib, rlshim's data is what its env runners sample."""
    pending, algorithm = native.pending, native.context.algorithm
    output = pending.pop("output", None)
    if output:
        is_async = "async" in str(pending.get("gym_env_vectorize_mode")).lower()
        if is_async or pending.get("remote_worker_envs"):
            remedy = "It needs envs in the env runner's own process; use more env runners"
            raise native.context.ignores("output", output, remedy)
        output = output if output == LOG_FOLDER else absolute(output)
        sizes = {name: pending.get(name) for name in OUTPUT_SETTINGS if "_max_" in name}
        native.for_adapter.update(sizes, output=output)
    if "output" not in native.unchecked:
        for name in OUTPUT_SETTINGS:
            pending.pop(name, None)
    if uses_rllibs_reader(native.given, algorithm):
        _refuse_unread_json(native)
        return
    paths, updates = given_paths(native.given), pending.pop("dataset_num_iters_per_learner", None)
    if paths:
        is_normalized = pending.pop("actions_in_input_normalized", None)
        native.for_adapter.update(dataset=tuple(paths), actions_are_normalized=is_normalized)
        order = (pending.get("input_config") or {}).get("dict_order")
        if order not in (None, "sorted", "declared"):
            raise ConfigError(f'dict_order is {order!r}. Write "sorted" or "declared".')
        native.for_adapter.update(dict_order=order)
    for name in ("input_", "input_config", *READER_TUNING):
        pending.pop(name, None)
    if native.get(ESTIMATORS):  # a default of some releases, which fails with named policies
        pending.setdefault(ESTIMATORS, {})
    if algorithm in CLONING and (updates or 1) > 1:
        rows = updates * native.get("train_batch_size")
        pending.setdefault("min_sample_timesteps_per_iteration", rows)


def _refuse_unread_json(native: NativeConfig) -> None:
    if TRAITS[native.context.stack].reads_json or "input_read_method" in native.given:
        return
    for path in map(Path, given_paths(native.given)):
        if path.suffix == ".json" or (path.is_dir() and any(path.glob("*.json"))):
            raise UnsupportedError(
                f"{native.context} reads Parquet files, and {path} has JSON. "
                'Choose api_stack("old"), or give input_read_method.'
            )
