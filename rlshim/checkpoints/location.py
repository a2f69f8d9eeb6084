"""Finds the checkpoint that a user means."""

from __future__ import annotations

import re
from pathlib import Path

from rlshim.errors import CheckpointError
from rlshim.releases import checkpoints as layout
from rlshim.weights.files import single_file


def numbered(folder: Path) -> list[tuple[int, Path]]:
    """The checkpoints that `save` or Tune put in a folder, oldest first."""
    found = ((re.fullmatch(r"checkpoint_(\d+)", p.name), p) for p in folder.iterdir() if p.is_dir())
    return sorted((int(match[1]), path) for match, path in found if match)


def locate(path: Path) -> Path:
    """The checkpoint's own folder, from that, a file in it, or the folder that it was saved to."""
    if not path.exists():
        raise CheckpointError(f"{path} does not exist. Pass the path that save() returned.")
    if path.is_file():
        if path.name in layout.STATE_FILES or path.name.startswith(
            ("checkpoint-", "rllib_check", "rlshim")
        ):
            path = path.parent
    if path.is_dir():
        for folder in (*(folder for _, folder in numbered(path)[-1:]), path):
            if single_file(folder) or any((folder / name).is_file() for name in layout.STATE_FILES):
                return folder
    raise CheckpointError(
        f"{path} is not an RLlib checkpoint, or has lost files. Pass the path that save() "
        "returned, its folder, or a Tune trial's checkpoint."
    )
