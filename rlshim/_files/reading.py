"""Reads stored files without running anything in them, and holds what a checkpoint's have told."""

from __future__ import annotations

import contextlib
import hashlib
import json
import platform
import re
from pathlib import Path
from typing import Any, Iterator

from rlshim._codecs.specs import ROLES
from rlshim._files import unpickling
from rlshim._files.descriptions import describe_space, numbers
from rlshim._files.layers import activations_by_config
from rlshim._files.snapshot import NETWORK, Snapshot, portable_names
from rlshim._files.unpickling import fields
from rlshim._models.convolutions import pair
from rlshim._releases import checkpoints as layout
from rlshim._releases.profile import installed_profile
from rlshim._types import Json, Settings
from rlshim.errors import CheckpointError, RlshimError

_NO_MEMORY = re.compile(r"out ?of ?memory|allocate memory", re.IGNORECASE)


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """A damaged file can fail in any way. Each becomes one error that names it."""
    try:
        yield
    except RlshimError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or _NO_MEMORY.search(f"{type(error).__name__} {error}"):
            raise
        raise CheckpointError(
            f"{path} cannot be read: it is damaged, or is not what rlshim or RLlib wrote "
            f"({type(error).__name__}: {error!s:.200}). Use another copy or an earlier checkpoint."
        ) from error


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > unpickling.MAX_BYTES:
        raise CheckpointError(
            f"{path} is past the size limit of {unpickling.MAX_BYTES} bytes. Save without the replay "
            "buffer, or export from the built algorithm."
        )
    return path.read_bytes()


def read_safely(path: Path) -> Any:
    with reading(path):
        return unpickling.loads(read_bytes(path))


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(read_bytes(path))


def single_file(folder: Path) -> Path | None:
    """The one pickle that is the whole checkpoint, up to Ray 2.0."""
    return next((p for p in folder.iterdir() if re.fullmatch(layout.SINGLE_FILE, p.name)), None)


def origin(format_: int) -> Json:
    ray = installed_profile().version
    return {"format": format_, "ray": ray, "python": platform.python_version()}


def check_format(header: Json, path: object, newest: int) -> None:
    if header["format"] not in range(1, newest + 1):
        raise CheckpointError(
            f"{path} has the format version {header['format']!r}, and this rlshim reads up to "
            f"version {newest}. Upgrade rlshim."
        )


def checksum(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


class Contents:
    """`snapshots` by policy, and where known the iteration and the step count."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.snapshots: dict[str, Snapshot] = {}
        self.iteration: int | None = None
        self.steps: int | None = None
        self.is_whole = bool(single_file(folder)) or self.has(layout.ALGORITHM_STATE)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def count_steps(self, counters: object) -> None:
        for count in filter(None, map(fields(counters).get, layout.STEP_COUNTERS)):
            self.steps = int(numbers(count))

    def algorithm_state(self) -> Json:
        state = fields(read_safely(self.folder / layout.ALGORITHM_STATE)) if self.is_whole else {}
        self.iteration = state.get("training_iteration", self.iteration)
        self.count_steps(state.get("counters"))
        return state

    def add(self, stack: str, policy_id: str, weights: object, spec: Json) -> Snapshot:
        family, names = portable_names(fields(weights), stack)
        tensors = {
            name: unpickling.array_of(fields(weights)[native]) for native, name in names.items()
        }
        if any(tensor is None for tensor in tensors.values()):
            raise ValueError(f"the weights of policy {policy_id!r} are not arrays")
        spaces = {r: [describe_space(spec[f"{r}_space"])] for r in ROLES if spec.get(f"{r}_space")}
        self.snapshots[policy_id] = Snapshot(stack, family, tensors, spaces=spaces)
        return self.snapshots[policy_id]


def note_model(snapshot: Snapshot, model: Settings, hidden: object, head: object) -> None:
    """From RLlib's config of its own model. The activations are `...` where that does not tell."""
    if snapshot.family not in (NETWORK, "soft_actor_critic") and hidden is not ...:
        snapshot.activations.update(activations_by_config(snapshot.tensors, hidden, model, head))
    if model.get("conv_filters"):
        snapshot.model["strides"] = [
            list(pair(numbers(x[2]).tolist())) for x in model["conv_filters"]
        ]


def note_scaling(snapshot: Snapshot, config: Settings) -> None:
    if "normalize_actions" in config:
        snapshot.normalize_actions = bool(config["normalize_actions"])


def module_states(folder: Path) -> dict[str, Path]:
    """Return the weights file of each RLModule in a checkpoint, by policy."""
    for pattern in layout.MODULE_STATES:
        files = sorted(folder.glob(pattern))
        if files:
            level = layout.EARLY_MODULE_FOLDER in pattern
            return {file.parents[level].name: file for file in files}
    return {}
