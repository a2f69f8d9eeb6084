"""Local paths and URIs: scratch space beside what is written, uploads and downloads."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import shutil
import uuid
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, NamedTuple
from urllib.parse import unquote, urlsplit

from rlshim._releases import checkpoints as layout
from rlshim.errors import CheckpointError

_URI = re.compile(r"([a-z][a-z\d+.-]+):/{1,2}(.*)", re.IGNORECASE)  # a Path keeps one slash of two
_SCRATCH = ".saving-"
_UNFINISHED = "rlshim_uploading-"  # starts the name of a file that is there until all others are


class Remote(NamedTuple):
    """A place in one of pyarrow's file systems."""

    system: Any
    path: str
    uri: str

    def child(self, name: str) -> Remote:
        base, mark, query = self.uri.partition("?")
        return Remote(self.system, f"{self.path}/{name}", f"{base.rstrip('/')}/{name}{mark}{query}")

    def files(self) -> list[str]:
        """All below it, by their relative paths."""
        selector = _pyarrow().FileSelector(self.path, recursive=True, allow_not_found=True)
        return [
            x.path[len(self.path) + 1 :] for x in self.system.get_file_info(selector) if x.is_file
        ]

    def is_file(self) -> bool:
        return bool(self.system.get_file_info(self.path).is_file)

    def download(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self.system.open_input_stream(self.path, compression=None) as source, file.open(
            "wb"
        ) as target:
            shutil.copyfileobj(source, target)

    def write(self, data: bytes) -> None:
        with self.system.open_output_stream(self.path, compression=None) as target:
            target.write(data)

    def read(self) -> bytes:
        with self.system.open_input_stream(self.path, compression=None) as source:
            return source.read()

    def __str__(self) -> str:
        return re.sub(r"//[^/]*@", "//", self.uri)  # without its keys


def _pyarrow() -> ModuleType:
    if find_spec("pyarrow") is None:
        raise CheckpointError("A URI needs pyarrow. Run: pip install pyarrow")
    return importlib.import_module("pyarrow.fs")


def place_of(given: Any) -> Path | Remote:
    """Of a path, a URI, or one of Tune's checkpoint objects."""
    if isinstance(given, Remote):
        return given
    system = getattr(given, "filesystem", None)
    if system is not None and system.type_name != "local":
        return Remote(system, given.path, f"{system.type_name}://{given.path}")
    for name in layout.PATH_ATTRIBUTES:  # first, because Tune's Checkpoint only poses as path-like
        if getattr(given, name, None):
            return place_of(getattr(given, name))
    if not isinstance(given, (str, os.PathLike)):
        raise CheckpointError(f"{given!r:.80} is no path, URI or checkpoint. Pass its folder.")
    uri = _URI.fullmatch(os.fspath(given).strip())
    if uri is None:
        return Path(given).expanduser().absolute()
    if uri[1].lower() == "file":
        return Path("/", unquote(urlsplit(uri[0]).path))
    text = f"{uri[1].lower()}://{uri[2]}"
    with reaching(Remote(None, "", text)):
        system, path = _pyarrow().FileSystem.from_uri(text)
    return Remote(system, path.rstrip("/"), text)


@contextlib.contextmanager
def reaching(place: Remote) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        raise CheckpointError(
            f"{place} cannot be reached ({error!s:.200}). Check the URI and your credentials; what "
            "was stored there before is whole."
        ) from error


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, locked while its writer lives. Those of dead writers are cleared first."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    for left in {path.with_suffix("") for path in folder.glob(f"{_SCRATCH}*")}:
        with contextlib.suppress(Timeout, OSError), FileLock(f"{left}.lock", timeout=0):
            _clear(left)
    scratch = folder / f"{_SCRATCH}{uuid.uuid4().hex}"
    while True:
        with FileLock(f"{scratch}.lock"):
            # Another saver cleared it before it was locked.
            if not os.path.exists(f"{scratch}.lock"):
                continue
            try:
                scratch.mkdir()
                yield scratch
                return
            finally:
                _clear(scratch)


def _clear(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    Path(f"{scratch}.lock").unlink(missing_ok=True)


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
