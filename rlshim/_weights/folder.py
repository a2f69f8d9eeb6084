"""Finds a checkpoint of any release, and reads it and its manifest without running anything."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
from pathlib import Path

from rlshim._files.places import Remote, download, place_of
from rlshim._files.reading import (
    Contents,
    check_format,
    checksum,
    origin,
    read_json,
    read_safely,
    reading,
    single_file,
)
from rlshim._files.unpickling import fields
from rlshim._releases import checkpoints as layout
from rlshim._stacks.stored_stack import stack_of_checkpoint
from rlshim._storing import FORMAT
from rlshim._types import Json
from rlshim.errors import CheckpointError

MANIFEST = "rlshim_manifest.json"
COUNTS = "rlshim_counts.json"  # stands in for it where RLlib or Tune has chosen the folder
# It names the folder's highest checkpoint number, so it stops counting once a higher one is saved.
_SAVED_AFTER = "rlshim_saved_after_{}"


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(lambda: stream.read(2**20), b""):
            digest.update(block)
    return digest.hexdigest()


def write_manifest(folder: Path, contents: Json) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    digests = {path.relative_to(folder).as_posix(): _digest(path) for path in files}
    manifest = {**origin(FORMAT), **contents, "files": digests}
    (folder / MANIFEST).write_text(json.dumps({**manifest, "checksum": checksum(manifest)}))


def read_manifest(folder: Path) -> Json | None:
    """None for a checkpoint that plain RLlib wrote. Raises unless every file is whole."""
    path = folder / MANIFEST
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


def numbered(folder: Path) -> list[tuple[int, Path]]:
    """The checkpoints that `save` or Tune put in a folder, by their numbers."""
    found = ((re.fullmatch(r"checkpoint_(\d+)", p.name), p) for p in folder.iterdir() if p.is_dir())
    return sorted((int(match[1]), path) for match, path in found if match)


def mark_as_latest(saved: Path, folder: Path) -> None:
    """RLlib numbers by iteration, so a second run in a folder saves below the first one's last."""
    below = numbered(folder)
    for checkpoint in (folder, *(path for _, path in below)):
        for mark in checkpoint.glob(_SAVED_AFTER.format("*")):
            mark.unlink(missing_ok=True)
    if below and below[-1][1] != saved:
        (saved / _SAVED_AFTER.format(below[-1][0])).touch()


def _latest_first(folder: Path) -> list[Path]:
    below = numbered(folder)
    if not below:
        return [folder]
    number, highest = below[-1]
    candidates = (folder, *(path for _, path in below))
    marked = [path for path in candidates if (path / _SAVED_AFTER.format(number)).exists()]
    # RLlib may have saved into the folder itself since, unless `save` wrote the highest.
    by_save = [highest] if (highest / MANIFEST).exists() else []
    return [*marked, *by_save, folder, highest]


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
        for folder in _latest_first(path):
            if single_file(folder) or any((folder / name).is_file() for name in layout.STATE_FILES):
                return folder
    raise CheckpointError(
        f"{path} is not an RLlib checkpoint, or has lost files. Pass the path that save() "
        "returned, its folder, or a Tune trial's checkpoint."
    )


class Checkpoint(Contents):
    """RLlib's own files, completed by those that rlshim put beside them."""

    def __init__(self, given: object) -> None:
        place = place_of(given)
        if isinstance(place, Remote):
            self._copy = tempfile.TemporaryDirectory(prefix="rlshim-")  # it lasts as long as this
            download(place, Path(self._copy.name))
            place = Path(self._copy.name)
        super().__init__(locate(place))
        self.manifest = read_manifest(self.folder)
        self.ray: str | None = None
        with reading(self.folder):
            self._read_metadata()
            self.stack = stack_of_checkpoint(self.folder)
            self.stack.checkpoint.read_checkpoint(self)
            if not self.snapshots:
                raise ValueError("it holds no policy")
            if self.has(COUNTS):
                counts = read_json(self.folder / COUNTS)
                self.iteration, self.steps = counts["iteration"], counts["env_steps"]
                self._describe(counts.get("policies", {}))
            if self.manifest:
                self.iteration, self.steps = self.manifest["iteration"], self.manifest["env_steps"]
                self.ray = self.manifest["ray"]
                self._describe(self.manifest["policies"])

    def _describe(self, policies: Json) -> None:
        for policy_id in policies.keys() & self.snapshots.keys():
            vars(self.snapshots[policy_id]).update(policies[policy_id])

    def _read_metadata(self) -> None:
        for name in filter(self.has, layout.METADATA_FILES):
            self.ray = read_json(self.folder / name).get("ray_version")
        for file in self.folder.glob(layout.TUNE_METADATA):
            metadata = fields(read_safely(file))
            self.ray = metadata.get("ray_version", self.ray)
            self.iteration = metadata.get("iteration")
            self.count_steps(metadata.get("last_result"))
            self.count_steps({"num_steps_sampled": metadata.get("timesteps_total")})
