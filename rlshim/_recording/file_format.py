"""rlshim's recordings: Parquet files with a row for each transition. docs/data.md has the format."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence, TypeVar

import numpy as np

from rlshim._codecs.conversions import checked_parts
from rlshim._codecs.specs import CodecSpec, SpaceMismatch, as_array, leaf_specs
from rlshim._releases.dependencies import FAULTY_PYARROW
from rlshim._types import Array, Json
from rlshim.errors import DataError

_Value = TypeVar("_Value")
FORMAT = 1
METADATA_KEY = b"rlshim"
_GROUP_BYTES = 2**21  # a reader holds one row group at a time
_TYPES = {
    **{"eps_id": "string", "agent_id": "string", "life": "int32", "t": "int64"},
    **{"rewards": "float64", "terminateds": "bool", "truncateds": "bool", "action_logp": "float32"},
}


class Row(NamedTuple):
    """Observations and actions are lists of their leaves."""

    eps_id: str
    agent_id: str
    life: int
    t: int
    obs: list[Array]
    actions: list[Array]
    rewards: float
    new_obs: list[Array]
    terminateds: bool
    truncateds: bool
    action_mask: Array
    new_action_mask: Array
    action_logp: float | None = None


class Stretch(NamedTuple):
    """Consecutive transitions of one agent, in the env's own values."""

    observations: Sequence[Any]  # one more than there are transitions
    masks: Sequence[Any]  # likewise, if the infos had them
    actions: Sequence[Any]
    rewards: Sequence[float]
    terminated: bool
    first_row: int = 0  # in its table or batch


def pyarrow(module: str = "") -> ModuleType:
    if find_spec("pyarrow") is None:
        raise DataError('Recordings need pyarrow. Run: pip install "rlshim[data]"')
    if importlib.import_module("pyarrow").__version__ == FAULTY_PYARROW:
        raise DataError(
            f"pyarrow {FAULTY_PYARROW} cannot read Parquet files that later releases wrote. "
            f'Run: pip install "pyarrow!={FAULTY_PYARROW},<21"'
        )
    return importlib.import_module(f"pyarrow{module}")


def named_leaves(spec: CodecSpec, name: str) -> Iterator[tuple[str, CodecSpec]]:
    if "parts" not in spec:
        yield name, spec
    for key, part in spec.get("parts", ()):
        yield from named_leaves(part, f"{name}/{key}")


def leaf_values(spec: CodecSpec, value: Any) -> list[Array]:
    if "parts" not in spec:
        return [as_array(value, tuple(spec["shape"]), spec["dtype"])]
    parts = checked_parts(spec, value)
    return [leaf for key, part in spec["parts"] for leaf in leaf_values(part, parts[key])]


def nested_rows(spec: CodecSpec, name: str, columns: dict[str, Array]) -> Sequence[Any]:
    """From one array for each leaf to one value for each row."""
    if "parts" not in spec:
        return columns[name]
    parts = {key: nested_rows(part, f"{name}/{key}", columns) for key, part in spec["parts"]}
    rows = zip(*parts.values())
    return [dict(zip(parts, row)) for row in rows] if spec["kind"] == "dict" else list(rows)


def bytes_per_row(header: Json) -> int:
    leaves = leaf_specs(header["observation_space"]) * 2 + leaf_specs(header["action_space"])
    return 64 + sum(int(np.prod(x["shape"])) * np.dtype(x["dtype"]).itemsize for x in leaves)


def file_of(header: Json, rows: list[Row]) -> bytes:
    """The rows of each trajectory lie together, and no row group splits them."""
    if all(row.action_mask is None and row.new_action_mask is None for row in rows):
        header = {**header, "action_mask_key": None}
    arrow, table = pyarrow(), _table(header, rows)
    table = table.replace_schema_metadata({METADATA_KEY: json.dumps({"format": FORMAT, **header})})
    sink, first, most = arrow.BufferOutputStream(), 0, _GROUP_BYTES // bytes_per_row(header)
    with pyarrow(".parquet").ParquetWriter(sink, table.schema) as writer:
        for end in itertools.accumulate(_lengths(row[:3] for row in rows)):
            if end - first >= min(most, 4096) or end == len(rows):
                writer.write_table(table.slice(first, end - first))
                first = end
    return sink.getvalue().to_pybytes()


def _lengths(keys: Iterable[object]) -> Iterator[int]:
    return (sum(1 for _ in same) for _, same in itertools.groupby(keys))


def _table(header: Json, rows: list[Row]) -> Any:
    arrow, given = pyarrow(), dict(zip(Row._fields, zip(*rows)))
    columns = {x: arrow.array(given[x], kind, from_pandas=True) for x, kind in _TYPES.items()}
    columns["policy_id"] = arrow.array([header["policy_id"]] * len(rows))
    for name, role in ("obs", "observation"), ("actions", "action"), ("new_obs", "observation"):
        leaves = named_leaves(header[f"{role}_space"], name)
        for (path, leaf), values in zip(leaves, zip(*given[name])):
            flat = np.ravel(values).astype(
                np.float32 if leaf["dtype"] == "float16" else leaf["dtype"]
            )
            columns[path] = arrow.array(flat)
            if leaf["shape"]:
                columns[path] = arrow.FixedSizeListArray.from_arrays(flat, len(flat) // len(rows))
    if header["action_mask_key"]:
        for name in ("action_mask", "new_action_mask"):
            columns[name] = arrow.array(given[name], arrow.list_(arrow.int8()))
    return arrow.table(columns)


def stretches_in(table: Any, specs: Sequence[CodecSpec]) -> Iterator[Stretch]:
    """`specs` are those of the observations and of the actions."""
    names = ("eps_id", "agent_id", "life", "t", "rewards", "terminateds")
    leaves = (named_leaves(specs[x == "actions"], x) for x in ("obs", "actions", "new_obs"))
    _refuse_gaps(table, [*names, *(path for each in leaves for path, _ in each)])
    *owners, steps, rewards, terminateds = (table[name].to_pylist() for name in names)
    before, actions, after = (
        nested_rows(spec, name, {x: _array(table[x], leaf) for x, leaf in named_leaves(spec, name)})
        for name, spec in (("obs", specs[0]), ("actions", specs[1]), ("new_obs", specs[0]))
    )
    masks, new_masks = (
        table[name].to_pylist() if name in table.column_names else [None] * len(steps)
        for name in ("action_mask", "new_action_mask")
    )
    first = 0  # users may have filtered or sorted the rows, so `t` must run on too
    for end in itertools.accumulate(_lengths(zip(*owners, np.subtract(steps, range(len(steps)))))):
        own, last = slice(first, end), end - 1
        seen = [*before[own], after[last]], [*masks[own], new_masks[last]]
        yield Stretch(*seen, actions[own], rewards[own], terminateds[last], first)
        first = end


def _refuse_gaps(table: Any, names: list[str]) -> None:
    """pandas saves NaN as a missing value."""
    for name in names:
        if name not in table.column_names:
            raise SpaceMismatch(f"a column {name!r}", f"the columns {table.column_names}")
        if table[name].null_count:
            with at_row(table[name].to_pylist().index(None)):
                raise SpaceMismatch(f"a value in the column {name!r}", "none")


@contextlib.contextmanager
def at_row(row: int) -> Iterator[None]:
    """Note on a mismatch in this block the row that it is in."""
    try:
        yield
    except SpaceMismatch as mismatch:
        vars(mismatch)["row"] = row
        raise


def by_row(
    function: Callable[[Any], _Value], values: Iterable[Any], first: int = 0
) -> list[_Value]:
    """As `map`, and a mismatch notes its row."""
    found: list[_Value] = []
    try:
        for value in values:
            found.append(function(value))
    except SpaceMismatch:
        with at_row(first + len(found)):
            raise
    return found


def _array(column: Any, leaf: CodecSpec) -> Array:
    whole = pyarrow().concat_arrays(column.chunks)
    flat = whole.flatten() if hasattr(whole, "offsets") or leaf["shape"] else whole
    size = int(np.prod(leaf["shape"]))
    if len(flat) != len(whole) * size:
        raise SpaceMismatch(f"{size} numbers", f"{len(flat) / len(whole):g}")
    return flat.to_numpy(zero_copy_only=False).reshape(len(whole), *leaf["shape"])
