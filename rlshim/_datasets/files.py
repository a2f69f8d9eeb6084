"""Finds the files of a dataset, and reads them block by block. Each error names its file."""

from __future__ import annotations

import contextlib
import glob
import io
import json
from pathlib import Path
from typing import IO, Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np

from rlshim._codecs.specs import ROLES, CodecSpec, SpaceMismatch, bounds_of
from rlshim._datasets import rllib_rows
from rlshim._files.places import Remote, place_of, reaching
from rlshim._recording.file_format import (
    FORMAT,
    METADATA_KEY,
    Stretch,
    named_leaves,
    pyarrow,
    stretches_in,
)
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._types import Json
from rlshim.errors import DataError, RlshimError

_SUFFIXES = (".parquet", ".json", ".jsonl")
_BLOCK_BYTES = 2**20
_NO_BOUND = 1e30  # gym wrote that as the largest float32


class TrainedPolicy(NamedTuple):
    """The policy that some rows are for."""

    policy_id: str
    specs: Sequence[CodecSpec]  # of its observations and actions
    actions_are_normalized: bool | None  # in RLlib's files; None if the user has not said


# From the recorded policy, and the agent if that is known. None for rows that nobody learns from.
FindPolicy = Callable[[str, Any], "TrainedPolicy | None"]


class DataFile:
    blocks: int
    policies: list[str]  # as far as its start tells
    header: Json | None = None  # if it is rlshim's

    def __init__(self, place: Path | Remote) -> None:
        self.place = place

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        raise NotImplementedError

    def _open(self) -> IO[bytes]:
        if isinstance(self.place, Path):
            return self.place.open("rb")
        with reaching(self.place):
            return io.BufferedReader(self.place.system.open_input_file(self.place.path))

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except SpaceMismatch as mismatch:
            raise DataError(
                f"{self.place} is for other spaces: a value{mismatch.path} should have "
                f"{mismatch.expected}, but has {mismatch.found}. Train on the env that it was "
                "recorded on, or leave the file out."
            ) from None
        except RlshimError:
            raise
        except Exception as error:  # each library has its own
            raise DataError(
                f"{self.place} is cut off, or is no recording of rlshim's or RLlib's "
                f"({type(error).__name__}: {error!s:.150}). Leave the file out."
            ) from None


class ParquetFile(DataFile):
    def __init__(self, place: Path | Remote) -> None:
        super().__init__(place)
        with self.named_in_errors(), self._open() as stream:
            file = pyarrow(".parquet").ParquetFile(stream)
            self.blocks, schema = file.num_row_groups, file.schema_arrow
            if METADATA_KEY in (schema.metadata or {}):
                self.header = json.loads(schema.metadata[METADATA_KEY])
            elif not ("item" in schema.names or {"obs", "actions"} <= set(schema.names)):
                raise ValueError(f"its columns are {schema.names}")
        if self.header and self.header["format"] > FORMAT:
            raise DataError(
                f"{place} has the format version {self.header['format']}, and this rlshim reads up "
                f"to version {FORMAT}. Upgrade rlshim."
            )
        self.policies = [self.header["policy_id"] if self.header else DEFAULT_POLICY]

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        with self._open() as stream:
            table = pyarrow(".parquet").ParquetFile(stream).read_row_group(block, use_threads=False)
        if self.header is None:
            yield from _of_rllib(rllib_rows.parquet_batches(table), find_policy)
            return
        agents = table["agent_id"].to_pylist() if self.header["multi_agent"] else None
        recorded = [self.header[f"{role}_space"] for role in ROLES]
        fitting: set[str] = set()
        for first, stretch in stretches_in(table, recorded):
            trained = find_policy(self.policies[0], agents and agents[first])
            if trained:
                if trained.policy_id not in fitting:
                    self.check_spaces(trained)
                    fitting.add(trained.policy_id)
                yield trained, stretch

    def check_spaces(self, trained: TrainedPolicy) -> None:
        assert self.header is not None
        for role, spec in zip(ROLES, trained.specs):
            found, needed = (_outline(x, role) for x in (self.header[f"{role}_space"], spec))
            for path in sorted(found.keys() | needed.keys()):
                if found.get(path) != needed.get(path):
                    raise DataError(
                        f"{self.place} is for other spaces: its {path} is "
                        f"{found.get(path, 'missing'):.150}, and that of policy {trained.policy_id!r} "
                        f"is {needed.get(path, 'missing'):.150}. Train on the env that it was recorded "
                        "on, or leave the file out."
                    )


def _outline(spec: CodecSpec, role: str) -> dict[str, str]:
    """What gives the numbers their meaning. Libraries differ in dtypes, and in their infinity."""
    found = {}
    for path, leaf in named_leaves(spec, role):
        if "choices" in leaf:
            starts = np.resize(leaf["start"], len(leaf["choices"])).tolist()
            found[path] = f"a choice among {leaf['choices']} from {starts}"
        else:
            low, high = (
                np.where(abs(x) < _NO_BOUND, np.float32(x), np.sign(x) * np.inf).ravel().tolist()
                for x in np.clip(bounds_of(leaf, float), -_NO_BOUND, _NO_BOUND)
            )
            found[path] = f"of shape {tuple(leaf['shape'])}, from {low} to {high}"
    return found


class JsonFile(DataFile):
    """A line for each batch. A block is the lines that start in its range of bytes."""

    def __init__(self, place: Path | Remote) -> None:
        super().__init__(place)
        with self.named_in_errors(), self._open() as stream:
            first = next(filter(bytes.strip, stream), None)
            self.policies = list(rllib_rows.json_batches(first)) if first else []
            size = stream.seek(0, io.SEEK_END)
            self.blocks = -(-size // _BLOCK_BYTES) if first else 0
            stream.seek(max(size - 1, 0))
            if first and stream.read(1) not in b"}\r\n":
                raise ValueError("it ends inside a line")

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        with self._open() as stream:
            if block:
                stream.seek(block * _BLOCK_BYTES - 1)
                stream.readline(_BLOCK_BYTES + 1)
            while stream.tell() < (block + 1) * _BLOCK_BYTES and (line := stream.readline()):
                if line.strip():
                    yield from _of_rllib(rllib_rows.json_batches(line).items(), find_policy)


def _of_rllib(batches: Any, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
    for recorded, columns in batches:
        trained = find_policy(recorded, None)
        if trained:
            for stretch in rllib_rows.stretches_in(columns, *trained[1:]):
                yield trained, stretch


def files_at(path: str) -> list[DataFile]:
    """A file, a pattern, or all that is below a folder."""
    files = [
        ParquetFile(place) if _name(place).endswith(".parquet") else JsonFile(place)
        for place in places_at(path)
    ]
    if not any(file.blocks for file in files):
        raise DataError(
            f"{place_of(path)} holds no recording. Give input_ a file, a pattern, or a folder with "
            "Parquet or JSON files."
        )
    return [file for file in files if file.blocks]


def places_at(path: str) -> list[Path | Remote]:
    place = place_of(path)
    if isinstance(place, Remote):
        with reaching(place):
            names = sorted(filter(_is_data, place.files())) if not place.is_file() else None
        return [place] if names is None else [place.child(name) for name in names]
    found: list[Path | Remote] = []
    for match in [place] if place.exists() else map(Path, sorted(glob.glob(path, recursive=True))):
        below = (x for x in match.rglob("*") if _is_data(x.relative_to(match).as_posix()))
        found += [match] if match.is_file() else sorted(x for x in below if x.is_file())
    return found


def _is_data(name: str) -> bool:
    return name.endswith(_SUFFIXES) and not any(part.startswith(".") for part in name.split("/"))


def _name(place: Path | Remote) -> str:
    return place.name if isinstance(place, Path) else place.path
