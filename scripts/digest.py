"""One short name for the state of all that a test run depends on, the locks included."""

from __future__ import annotations

import hashlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
_TESTED = ("rlshim", "tests", "examples")


def source_digest(root: Path = ROOT, folders: tuple[str, ...] = _TESTED) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for folder in folders for path in (root / folder).rglob("*")):
        name = path.relative_to(root)
        if path.is_file() and "__pycache__" not in name.parts:
            digest.update(name.as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


def library_digest(root: Path = ROOT) -> str:
    return source_digest(root, ("rlshim",))
