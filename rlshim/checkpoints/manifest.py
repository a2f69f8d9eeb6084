"""The small file that `save` puts beside RLlib's own."""

from __future__ import annotations

import hashlib
import json
import platform
from pathlib import Path
from typing import Any

from rlshim.checkpoints.location import read_json, reading
from rlshim.errors import CheckpointError
from rlshim.releases.installed import installed_profile

NAME = "rlshim_manifest.json"
FORMAT = 1


def origin() -> dict[str, Any]:
    return {
        "format": FORMAT,
        "ray": installed_profile().version,
        "python": platform.python_version(),
    }


def check_format(header: Any, path: Path) -> None:
    if header["format"] != FORMAT:
        raise CheckpointError(
            f"{path} has the format version {header['format']!r}, and this rlshim reads version "
            f"{FORMAT}. Upgrade rlshim."
        )


def checksum(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def write(folder: Path, contents: dict[str, Any]) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    digests = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    manifest = {**origin(), **contents, "files": digests}
    (folder / NAME).write_text(json.dumps({**manifest, "checksum": checksum(manifest)}))


def read(folder: Path) -> dict[str, Any] | None:
    """None for a checkpoint that plain RLlib wrote. Raises unless every file is whole."""
    path = folder / NAME
    if not path.exists():
        return None
    with reading(path):
        manifest = read_json(path)
        check_format(manifest, path)
        if manifest.pop("checksum") != checksum(manifest):
            raise ValueError("its checksum does not match")
        for name, digest in manifest["files"].items():
            with reading(folder / name):
                if _digest(folder / name) != digest:
                    raise ValueError("it has changed since it was saved")
    return manifest
