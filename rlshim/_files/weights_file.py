"""The portable weights file: safetensors, with a JSON description in its metadata."""

from __future__ import annotations

import hashlib
import importlib
import json
import re
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rlshim._files.places import Remote, place_of, reaching, write_whole
from rlshim._files.reading import check_format, checksum, origin, read_bytes, reading
from rlshim._files.snapshot import Snapshot
from rlshim._releases import checkpoints as layout
from rlshim._types import Array, Json
from rlshim.errors import CheckpointError

FORMAT = 3


def _safetensors() -> ModuleType:
    if find_spec("safetensors") is None:
        raise CheckpointError("Weights files need safetensors. Run: pip install safetensors")
    return importlib.import_module("safetensors.numpy")


def _checksum(header: Json, tensors: dict[str, Array]) -> str:
    digests = {
        name: [str(t.dtype), list(t.shape), hashlib.sha256(t.tobytes()).hexdigest()]
        for name, t in tensors.items()
    }
    return checksum([header, digests])


def write(path: Path | Remote, snapshots: dict[str, Snapshot]) -> None:
    tensors = {
        f"{policy_id}/{name}": np.array(tensor, order="C")
        for policy_id, snapshot in snapshots.items()
        for name, tensor in snapshot.tensors.items()
    }
    policies = {
        policy_id: {**snapshot.description(), "tensors": list(snapshot.tensors)}
        for policy_id, snapshot in snapshots.items()
    }
    header = {**origin(FORMAT), "policies": policies}
    text = json.dumps({**header, "checksum": _checksum(header, tensors)})
    data = _safetensors().save(tensors, metadata={"rlshim": text})
    write_whole(path, data)


def is_one(path: Path | Remote) -> bool:
    """Whatever its name: any file, but for the pickles and archives of a checkpoint."""
    if isinstance(path, Remote):
        with reaching(path):
            return path.is_file()
    is_rllibs = path.name in layout.STATE_FILES or re.fullmatch(layout.SINGLE_FILE, path.name)
    if not (path.is_file() and is_rllibs):
        return path.is_file()
    with path.open("rb") as stream:
        return stream.read(10)[8:] == b'{"'


def read(given: Any) -> dict[str, Snapshot]:
    path = place_of(given)
    if not is_one(path):
        raise CheckpointError(f"{path} is no weights file. Write one with rlshim.export_weights.")
    if isinstance(path, Remote):
        with reaching(path):
            data = path.read()
    with reading(path):
        data = read_bytes(path) if isinstance(path, Path) else data
        tensors = _safetensors().load(data)
        # The library gives metadata only for a path; it is the JSON after an 8-byte length.
        outer = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        header = json.loads(outer["__metadata__"]["rlshim"])
        check_format(header, path, FORMAT)
        if header.pop("checksum") != _checksum(header, tensors):
            raise ValueError("its checksum does not match")
        return {
            policy_id: Snapshot(
                **{**entry, "tensors": {n: tensors[f"{policy_id}/{n}"] for n in entry["tensors"]}}
            )
            for policy_id, entry in header["policies"].items()
        }
