"""Finds the checkpoint that a user means, and says how it is laid out."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, Iterator

from rlshim.checkpoints import inert
from rlshim.errors import CheckpointError, RlshimError

_MARKERS = ("algorithm_state.pkl", "policy_state.pkl", "module_state.pkl", "module_state.pt")
_MODULE_STATES = (
    "learner_group/learner/rl_module/*/module_state.p*",
    "learner/module_state/*/module_state_dir/module_state.pt",
    "*/module_state.p*",
    "module_state.p*",
)
# What Tune's checkpoint objects and `Algorithm.save` results have called their path.
_PATH_ATTRIBUTES = ("checkpoint", "dir_or_data", "local_path", "_local_path", "value", "path")


def as_path(given: Any) -> Path:
    for name in _PATH_ATTRIBUTES:  # first, because Tune's Checkpoint only poses as path-like
        if getattr(given, name, None):
            return as_path(getattr(given, name))
    if isinstance(given, (str, os.PathLike)):
        return Path(given).expanduser().absolute()
    raise CheckpointError(f"{given!r:.80} is no path and no local checkpoint. Pass its folder.")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """A damaged file can fail in any way. Each becomes one error that names it."""
    try:
        yield
    except RlshimError:
        raise
    except Exception as error:
        raise CheckpointError(
            f"{path} cannot be read: it is damaged, or is not what rlshim or RLlib wrote "
            f"({type(error).__name__}: {error!s:.200}). Use another copy or an earlier checkpoint."
        ) from error


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > inert.MAX_BYTES:
        raise CheckpointError(
            f"{path} is past the size limit of {inert.MAX_BYTES} bytes. Save without the replay "
            "buffer, or export from the built algorithm."
        )
    return path.read_bytes()


def read_inert(path: Path) -> Any:
    with reading(path):
        return inert.loads(read_bytes(path))


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(read_bytes(path))


def numbered(folder: Path) -> list[tuple[int, Path]]:
    """The checkpoints that `save` or Tune put in a folder, oldest first."""
    found = ((re.fullmatch(r"checkpoint_(\d+)", p.name), p) for p in folder.iterdir() if p.is_dir())
    return sorted((int(match[1]), path) for match, path in found if match)


def single_file(folder: Path) -> Path | None:
    """The one pickle that is the whole checkpoint, up to Ray 2.0."""
    files = (p for p in folder.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", p.name))
    return next(files, None)


def module_states(folder: Path) -> dict[str, Path]:
    """The new stack's weights file of each policy."""
    for pattern in _MODULE_STATES:
        files = sorted(folder.glob(pattern))
        if files:
            return {file.parents["module_state_dir" in pattern].name: file for file in files}
    return {}


def locate(given: Any) -> Path:
    """The checkpoint's own folder, from that, a file in it, or the folder that it was saved to."""
    path = as_path(given)
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Pass the path that save() returned.")
    if path.is_file():
        if path.name in _MARKERS or path.name.startswith(("checkpoint-", "rllib_check", "rlshim")):
            path = path.parent
    if path.is_dir():
        for folder in (*(folder for _, folder in numbered(path)[-1:]), path):
            if single_file(folder) or any((folder / name).is_file() for name in _MARKERS):
                return folder
    raise CheckpointError(
        f"{path} is not an RLlib checkpoint, or has lost files. Pass the path that save() "
        "returned, its folder, or a Tune trial's checkpoint."
    )
