"""Local paths and URIs: scratch space beside what is written, uploads and downloads."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from rlshim._releases import checkpoints as layout
from rlshim.errors import CheckpointError

_URI = re.compile(
    r"([a-z][a-z\d+.-]+):/{1,2}(.*)", re.IGNORECASE | re.DOTALL
)  # a Path keeps one slash of two
_KEYS = re.compile(r"([^/:@?]+:(?!\d+[/?]).*)(@[^@]*)", re.DOTALL)
_HARMLESS_OPTIONS = {"region", "scheme", "endpoint_override", "allow_bucket_creation"}
_WITHOUT_FOLDERS = ("s3", "gcs")
_LONGEST_PAUSE_S = 900  # of a live upload from another machine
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
        if self.system.type_name not in _WITHOUT_FOLDERS:
            self.system.create_dir(self.path.rpartition("/")[0])
        with self.system.open_output_stream(self.path, compression=None) as target:
            target.write(data)

    def read(self) -> bytes:
        with self.system.open_input_stream(self.path, compression=None) as source:
            return source.read()

    def __str__(self) -> str:
        return without_secrets(self.uri)

    def __repr__(self) -> str:
        return str(self)


def without_secrets(uri: str) -> str:
    """Any character may be in a secret, so all before the last @ goes, and so does a query."""
    scheme, slashes, rest = uri.partition("://")
    before, _, place = rest.rpartition("@")
    return f"{scheme}{slashes}{'...' if '?' in before else re.split('[?#]', place)[0]}"


def _pyarrow() -> ModuleType:
    if find_spec("pyarrow") is None:
        raise CheckpointError("A URI needs pyarrow. Run: pip install pyarrow")
    return importlib.import_module("pyarrow.fs")


def place_of(given: Any) -> Path | Remote:
    """Of a path, a URI, or one of Tune's checkpoint objects."""
    if isinstance(given, Remote):
        return given
    given = str(given) if isinstance(given, str) else given  # a subclass may have those attributes
    system = getattr(given, "filesystem", None)
    if system is not None and system.type_name != "local":
        return Remote(system, given.path, f"{system.type_name}://{given.path}")
    for name in layout.PATH_ATTRIBUTES:  # first, because Tune's Checkpoint only poses as path-like
        if getattr(given, name, None):
            return place_of(getattr(given, name))
    if not isinstance(given, (str, os.PathLike)):
        raise CheckpointError(
            f"A {type(given).__name__} is no path, URI or checkpoint. Pass its folder."
        )
    uri = _URI.fullmatch(os.fspath(given).strip())
    if uri is None:
        return Path(given).expanduser().absolute()
    scheme = uri[1].lower()
    if scheme.rpartition("+")[2] in ("file", "local"):
        host = re.match("//([^/]*)", uri[0][len(scheme) + 1 :])
        if host and host[1].lower() not in ("", "localhost"):
            raise CheckpointError(
                f"{without_secrets(uri[0])} names a host, which a local path has not. Write three "
                f"slashes, as in {scheme}:///runs, or give a plain path."
            )
    if scheme == "file":
        return Path("/", unquote(urlsplit(uri[0]).path))
    keys = _KEYS.fullmatch(uri[2])  # people paste a secret as it is
    text = f"{scheme}://{quote(keys[1], safe=':%') + keys[2] if keys else uri[2]}"
    with reaching(Remote(None, "", text)):
        system, path = _pyarrow().FileSystem.from_uri(text)
    return Remote(system, path.rstrip("/"), text)


@contextlib.contextmanager
def reaching(place: Remote) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, NotImplementedError) as error:
        options = parse_qs(place.uri.partition("?")[2], keep_blank_values=True)
        is_secret = "@" in place.uri or options.keys() - _HARMLESS_OPTIONS  # pyarrow may repeat it
        cause = type(error).__name__ if is_secret else f"{error!s:.200}"
        raise CheckpointError(
            f"{place} cannot be reached ({cause}). Check the URI and your credentials; what was "
            "stored there before is whole."
        ) from None


def write_files(folder: Path | Remote, files: dict[str, bytes | None]) -> None:
    """A file that is given as None is deleted, if it is there."""
    for name, data in files.items():
        if isinstance(folder, Path):
            if data is None:
                (folder / name).unlink(missing_ok=True)
            else:
                (folder / name).write_bytes(data)
        elif data is not None:
            folder.child(name).write(data)
        elif folder.child(name).is_file():
            folder.system.delete_file(folder.child(name).path)


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder, locked while its writer lives. Those of dead writers are cleared first."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    for left in filter(Path.is_dir, list(folder.glob(f"{_SCRATCH}*"))):
        if not _is_held(Path(f"{left}.lock")):  # it was locked before it was made
            shutil.rmtree(left, ignore_errors=True)
    scratch = folder / f"{_SCRATCH}{uuid.uuid4().hex}"
    try:
        with FileLock(f"{scratch}.lock"):
            scratch.mkdir()
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        _delete_lock(Path(f"{scratch}.lock"))


def _is_held(lock: Path) -> bool:
    """No lock is taken twice, so a free one is deleted."""
    from filelock import FileLock

    try:
        with FileLock(lock, timeout=0):
            pass
    except OSError:  # a Timeout is one too
        return True
    _delete_lock(lock)
    return False


def _delete_lock(lock: Path) -> None:
    """Windows deletes no file that is open, so it comes after the release."""
    with contextlib.suppress(OSError):  # another saver has it open, and will delete it
        lock.unlink()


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
    from filelock import FileLock

    mark = f"{_UNFINISHED}{_machine()}-{uuid.uuid4().hex}"
    try:
        with reaching(parent), FileLock(_lock_of(mark)):
            _clear_dead_uploads(parent)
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
    finally:
        _delete_lock(_lock_of(mark))
    return target.uri


def _machine() -> str:
    """Those processes that see one another's locks."""
    return hashlib.sha256(f"{socket.gethostname()} {tempfile.gettempdir()}".encode()).hexdigest()[
        :8
    ]


def _lock_of(mark: str) -> Path:
    return Path(tempfile.gettempdir(), f"{mark}.lock")


def _clear_dead_uploads(parent: Remote) -> None:
    for files in _numbered(parent.files()).values():
        marks = [file for file in files if _UNFINISHED in file]
        if marks and not any(_is_alive(parent, mark, files) for mark in marks):
            for file in sorted(files, key=marks.__contains__):  # so that it never looks whole
                with contextlib.suppress(FileNotFoundError):  # another saver may clear it too
                    parent.system.delete_file(parent.child(file).path)


def _is_alive(parent: Remote, mark: str, files: list[str]) -> bool:
    name = mark.rpartition("/")[2]
    machine = name[len(_UNFINISHED) :].rpartition("-")[0]
    if machine not in ("", _machine()):
        found = parent.system.get_file_info([parent.child(file).path for file in files])
        return any(
            not x.mtime or time.time() - x.mtime.timestamp() < _LONGEST_PAUSE_S for x in found
        )
    return _is_held(_lock_of(name))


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


def write_whole(path: Path | Remote, data: bytes) -> None:
    """If it fails, an earlier file there stays whole."""
    if isinstance(path, Remote):
        with reaching(path):
            path.write(data)
        return
    try:
        with scratch_in(path.parent) as scratch:
            with (scratch / "file").open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            (scratch / "file").replace(path)
    except OSError as error:
        raise CheckpointError(f"{path} cannot be written ({error}); it is as it was.") from error
