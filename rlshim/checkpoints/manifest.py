"""The small file that `save` puts beside RLlib's own."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from rlshim.weights.files import read_json, reading
from rlshim.weights.header import check_format, checksum, origin

NAME = "rlshim_manifest.json"
TRIAL_COUNTS = "rlshim_counts.json"  # stands in for it in the checkpoints of `tune`
FORMAT = 3


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def write(folder: Path, contents: dict[str, Any]) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    digests = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    manifest = {**origin(FORMAT), **contents, "files": digests}
    (folder / NAME).write_text(json.dumps({**manifest, "checksum": checksum(manifest)}))


def read(folder: Path) -> dict[str, Any] | None:
    """None for a checkpoint that plain RLlib wrote. Raises unless every file is whole."""
    path = folder / NAME
    if not path.exists():
        return None
    with reading(path):
        manifest = read_json(path)
        check_format(manifest, path, FORMAT)
        if manifest.pop("checksum") != checksum(manifest):
            raise ValueError("its checksum does not match")
        for name, digest in manifest["files"].items():
            with reading(folder / name):
                if _digest(folder / name) != digest:
                    raise ValueError("it has changed since it was saved")
    return manifest
