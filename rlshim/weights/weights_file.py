"""The portable weights file: safetensors, with a JSON description in its metadata."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import uuid
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rlshim.errors import CheckpointError
from rlshim.weights.files import read_bytes, reading
from rlshim.weights.header import check_format, checksum, origin
from rlshim.weights.snapshot import Snapshot

FORMAT = 1


def _safetensors() -> Any:
    if find_spec("safetensors") is None:
        raise CheckpointError("Weights files need safetensors. Run: pip install safetensors")
    return importlib.import_module("safetensors.numpy")


def _checksum(header: dict[str, Any], tensors: dict[str, Any]) -> str:
    digests = {
        name: [str(t.dtype), list(t.shape), hashlib.sha256(t.tobytes()).hexdigest()]
        for name, t in tensors.items()
    }
    return checksum([header, digests])


def write(path: Path, snapshots: dict[str, Snapshot]) -> None:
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
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise CheckpointError(f"{path} cannot be written ({error}); it is as it was.") from error
    finally:
        if partial.exists():
            partial.unlink()


def read(path: Path) -> dict[str, Snapshot]:
    with reading(path):
        data = read_bytes(path)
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
