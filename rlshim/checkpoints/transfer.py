"""Checkpoints in an object store, which cannot rename a folder once it is whole."""

from __future__ import annotations

import re
import uuid
from pathlib import Path

from rlshim.errors import CheckpointError
from rlshim.weights.places import Remote, reaching

_UNFINISHED = "rlshim_uploading-"  # starts the name of a file that is there until all others are


def _numbered(files: list[str]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for file in files:
        match = re.fullmatch(r"checkpoint_(\d+)/.+", file)
        if match:
            found.setdefault(int(match[1]), []).append(file)
    return found


def _is_whole(files: list[str]) -> bool:
    return not any(_UNFINISHED in file for file in files)


def upload(folder: Path, parent: Remote, number: int) -> str:
    """Into a folder with this number, or the next that is free."""
    mark = f"{_UNFINISHED}{uuid.uuid4().hex}"
    with reaching(parent):
        while True:
            number = max([number, *(taken + 1 for taken in _numbered(parent.files()))])
            target = parent.child(f"checkpoint_{number:06d}")
            target.child(mark).write(b"")
            if target.files() == [mark]:
                break
            parent.system.delete_file(target.child(mark).path)  # another saver wants it too
            number += 1
        for file in filter(Path.is_file, folder.rglob("*")):
            target.child(file.relative_to(folder).as_posix()).write(file.read_bytes())
        parent.system.delete_file(target.child(mark).path)
    return target.uri


def download(source: Remote, into: Path) -> None:
    """The checkpoint that is there, or the latest whole one below."""
    with reaching(source):
        files = source.files()
        below = _numbered(files)
        whole = [number for number, inside in below.items() if _is_whole(inside)]
        wanted = below[max(whole)] if whole else files
        if not wanted or not _is_whole(wanted):
            found = "an upload that was not finished" if wanted else "nothing"
            raise CheckpointError(f"{source} holds {found}. Pass the URI that save() returned.")
        for name in wanted:
            if ".." not in name.split("/"):
                source.child(name).download(into / name.lstrip("/"))
