"""Finds the files of a dataset, and reads them block by block. Each error names its file."""

from __future__ import annotations

import contextlib
import glob
import io
import itertools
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
    dict_order: str | None = None  # likewise


# From the recorded policy, and the agent if that is known. None for rows that nobody learns from.
FindPolicy = Callable[[str, Any], "TrainedPolicy | None"]


class DataFile:
    blocks: int
    policies: list[str]  # as far as its start tells
    header: Json | None = None  # if it is rlshim's
    is_rlshims = False  # also if it has lost its header

    def __init__(self, place: Path | Remote) -> None:
        self.place = place

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        raise NotImplementedError

    def _row(self, row: int) -> str:
        """Say where that row of the batch lies that is being read."""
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
            row = vars(mismatch).get("row")
            where = "a row" if row is None else self._row(row)
            raise DataError(
                f"{self.place} is damaged, or is for other spaces: in {where}, a value{mismatch.path} "
                f"should have {mismatch.expected}, but has {mismatch.found}. Correct or drop that "
                "row, or train on the env that the file was recorded on."
            ) from None
        except rllib_rows.Ambiguous as doubt:
            raise DataError(f"{self.place} {doubt}") from None
        except RlshimError:
            raise
        except Exception as error:  # each library has its own
            raise DataError(
                f"{self.place} is cut off, or is no recording of rlshim's or RLlib's "
                f"({type(error).__name__}: {error!s:.150}). Leave the file out."
            ) from None


class ParquetFile(DataFile):
    _episode: int | None  # that is being read, if each row holds one

    def __init__(self, place: Path | Remote) -> None:
        super().__init__(place)
        with self.named_in_errors(), self._open() as stream:
            file = pyarrow(".parquet").ParquetFile(stream)
            self.blocks, schema = file.num_row_groups, file.schema_arrow
            if METADATA_KEY in (schema.metadata or {}):
                self.header = json.loads(schema.metadata[METADATA_KEY])
            elif not ("item" in schema.names or {"obs", "actions"} <= set(schema.names)):
                raise ValueError(f"its columns are {schema.names}")
            self.is_rlshims = {"policy_id", "life"} <= set(schema.names)
            self._sizes = [file.metadata.row_group(i).num_rows for i in range(self.blocks)]
            self.policies = [self.header["policy_id"] if self.header else DEFAULT_POLICY]
            if self.is_rlshims and not self.header:  # as when pandas has saved it
                self.policies = _policies_in(place, file) or self.policies
        if self.header and self.header["format"] > FORMAT:
            raise DataError(
                f"{place} has the format version {self.header['format']}, and this rlshim reads up "
                f"to version {FORMAT}. Upgrade rlshim."
            )

    def _row(self, row: int) -> str:
        if self._episode is not None:
            return f"step {row} of the episode in row {self._first_row + self._episode}"
        return f"row {self._first_row + row}"

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        with self._open() as stream:
            table = pyarrow(".parquet").ParquetFile(stream).read_row_group(block, use_threads=False)
        self._first_row, self._episode = sum(self._sizes[:block]), None
        if self.is_rlshims:
            yield from self._own_rows(table, find_policy)
            return
        for number, batch in enumerate(rllib_rows.parquet_batches(table)):
            self._episode = number if "item" in table.column_names else None
            yield from _of_rllib([batch], find_policy)

    def _own_rows(
        self, table: Any, find_policy: FindPolicy
    ) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        if not len(table):
            return
        has_agents = self.header["multi_agent"] if self.header else True
        agents = table["agent_id"].to_pylist() if has_agents else [None] * len(table)
        trained = {agent: find_policy(self.policies[0], agent) for agent in dict.fromkeys(agents)}
        learners = list(filter(None, trained.values()))
        if not learners:
            return
        specs = learners[0].specs
        if self.header:
            specs = [self.header[f"{role}_space"] for role in ROLES]
            for learner in learners:
                self.check_spaces(learner)
        for stretch in stretches_in(table, specs):
            own = trained[agents[stretch.first_row]]
            if own:
                yield own, stretch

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


def _policies_in(place: Path | Remote, file: Any) -> list[str]:
    names = sorted(set(file.read(["policy_id"], use_threads=False)["policy_id"].to_pylist()))
    if len(names) > 1:
        raise DataError(f"{place} has rows of the policies {names}. Save a file for each.")
    return names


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

    def _row(self, row: int) -> str:
        with self._open() as stream:
            ends = itertools.accumulate(map(len, stream))
            line = next(number for number, end in enumerate(ends, 1) if end > self._start)
        return f"row {row} of line {line}"

    def read(self, block: int, find_policy: FindPolicy) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        with self._open() as stream:
            if block:
                stream.seek(block * _BLOCK_BYTES - 1)
                stream.readline(_BLOCK_BYTES + 1)
            while stream.tell() < (block + 1) * _BLOCK_BYTES and (line := stream.readline()):
                self._start = stream.tell() - len(line)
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
