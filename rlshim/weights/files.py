"""Reads stored files without running anything in them, and reports damage as one error."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path
from typing import Any, Iterator

from rlshim.errors import CheckpointError, RlshimError
from rlshim.releases import checkpoints as layout
from rlshim.weights import inert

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


def single_file(folder: Path) -> Path | None:
    """The one pickle that is the whole checkpoint, up to Ray 2.0."""
    return next((p for p in folder.iterdir() if re.fullmatch(layout.SINGLE_FILE, p.name)), None)
