"""Reads stored files without running anything in them, and checks their format and checksum."""

from __future__ import annotations

import contextlib
import hashlib
import json
import platform
import re
from pathlib import Path
from typing import Any, Iterator

from rlshim._checkpoints import unpickling
from rlshim._releases import checkpoints as layout
from rlshim._releases.profile import installed_profile
from rlshim._types import Json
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
