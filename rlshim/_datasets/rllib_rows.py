"""RLlib's own recordings, whose values are as its models saw and emitted them. No pickle is run."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Mapping
from typing import Any, Iterator, Sequence

import lz4.frame
import msgpack
import numpy as np

from rlshim._codecs.specs import (
    CodecSpec,
    SpaceMismatch,
    bounds_of,
    leaf_specs,
    width_of,
    with_sorted_keys,
)
from rlshim._files.unpickling import PickleRecord, array_of, fields, kind, loads
from rlshim._recording.file_format import Stretch, by_row
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._types import Array, Json

_OWNERS = ("eps_id", "agent_index", "agent_id")


class Ambiguous(Exception):
    """The rows can be read in two ways. Its text follows the file's name."""


def json_batches(line: bytes) -> dict[str, Json]:
    """The columns of each policy."""
    batch = json.loads(line)
    if not isinstance(batch, dict) or "type" not in batch:
        raise ValueError("a line of it is no SampleBatch")
    return batch.get("policy_batches", {DEFAULT_POLICY: batch})


def parquet_batches(table: Any) -> Iterator[tuple[str, Json]]:
    """It has an episode in each row, or a transition."""
    if "item" not in table.column_names:
        yield DEFAULT_POLICY, table.to_pydict()
        return
    for packed in table["item"].to_pylist():
        episode = msgpack.unpackb(packed, object_hook=_numbers, strict_map_key=False)
        seen, actions, rewards = (
            _rows(_data(episode[name]))[episode[name].get("lookback", 0) :]
            for name in ("observations", "actions", "rewards")
        )
        is_last = np.arange(len(rewards), 0, -1) == 1
        columns = {"obs": seen[:-1], "new_obs": seen[1:], "actions": actions, "rewards": rewards}
        columns["terminateds"] = is_last & bool(episode["is_terminated"])
        yield DEFAULT_POLICY, {**dict.fromkeys(episode["extra_model_outputs"] or ()), **columns}


def _data(column: Json) -> Any:
    """msgpack has made a list of the tuple that holds a finished episode's arrays."""
    is_tuple = column.get("finalized") and isinstance(column["data"], list)
    return tuple(column["data"]) if is_tuple else column["data"]


def _numbers(entries: dict[Any, Any]) -> Any:
    """msgpack-numpy's own hook would unpickle an array of objects."""
    if b"nd" not in entries or entries.get(b"kind"):
        return entries
    return np.frombuffer(entries[b"data"], entries[b"type"]).reshape(entries.get(b"shape", ()))


def _unpacked(value: Any) -> Any:
    if isinstance(value, str):
        value = loads(lz4.frame.decompress(base64.b64decode(value)))
    if isinstance(value, dict) or kind(value) == "OrderedDict":
        return {key: _unpacked(part) for key, part in fields(value).items()}
    if isinstance(value, tuple):
        return tuple(map(_unpacked, value))
    if not isinstance(value, PickleRecord):
        return value
    array = array_of(value)
    if array is None:
        raise ValueError(f"a compressed column holds a {value.name}")
    return array


def _rows(column: Any) -> list[Any]:
    column = _unpacked(column)
    if isinstance(column, dict):
        return [dict(zip(column, row)) for row in zip(*map(_rows, column.values()))]
    if isinstance(column, tuple):
        return list(zip(*map(_rows, column)))
    return [_unpacked(row) for row in column]


def stretches_in(
    columns: Json, specs: Sequence[CodecSpec], are_normalized: bool | None, dict_order: str | None
) -> Iterator[Stretch]:
    """What a model emitted is normalized. Actions that were written by hand are not."""
    if are_normalized is None:
        are_normalized = "action_dist_inputs" in columns
        if not are_normalized and any(np.any(x.get("start", 0)) for x in leaf_specs(specs[1])):
            raise Ambiguous(
                "does not tell whether its actions are the env's own or are counted from 0. Give "
                "actions_in_input_normalized: False for the env's own, and True otherwise."
            )
    read_action = functools.partial(_action, specs[1], are_normalized)
    read_observation = functools.partial(_observation, specs, dict_order, are_normalized)
    actions = by_row(read_action, _rows(columns["actions"]))
    before, after = (_rows(columns[name]) if name in columns else [] for name in ("obs", "new_obs"))
    rewards = _rows(columns.get("rewards", [0.0] * len(actions)))
    if not len(before) == len(actions) == len(rewards):
        raise ValueError("its columns differ in length")
    terminateds, ends = _flags(columns, len(actions))
    owners = list(zip(*(columns[x] for x in _OWNERS if isinstance(columns.get(x), list))))
    first = 0
    for last in range(len(actions)):
        end = last + 1
        goes_on = (
            end < len(actions) and not ends[last] and owners[last:end] == owners[end : end + 1]
        )
        if goes_on and (not after or np.array_equal(_flat(after[last]), _flat(before[end]))):
            continue
        # With no next observation, only a termination is a whole transition.
        final = after[last:end] or (before[last:end] if terminateds[last] else [])
        seen, masks = zip(
            *by_row(read_observation, before[first:end], first),
            *by_row(read_observation, final, last),
        )
        own = slice(first, first + len(seen) - 1)
        if len(seen) > 1:
            yield Stretch(seen, masks, actions[own], rewards[own], terminateds[last], first)
        first = end


def _flags(columns: Json, rows: int) -> tuple[list[bool], list[bool]]:
    """Whether each row terminates its trajectory, and whether it ends it in any way."""
    dones, truncateds = (
        [bool(flag) for flag in _rows(next(filter(_is_given, map(columns.get, names)), [0] * rows))]
        for names in (("terminateds", "dones"), ("truncateds",))
    )
    infos = columns.get("infos") if "terminateds" not in columns else None
    infos = infos if isinstance(infos, list) else None
    limited = [isinstance(x, dict) and x.get(TIME_LIMIT) for x in infos or ()] or [False] * rows
    terminateds = [done and not cut for done, cut in zip(dones, limited)]
    return terminateds, [any(both) for both in zip(dones, truncateds)]


def _is_given(column: object) -> bool:
    return column is not None


def _flat(value: Any) -> Array:
    """Dicts in the order of their keys, as RLlib flattens actions."""
    if isinstance(value, Mapping):
        return _flat(tuple(value[key] for key in sorted(value)))
    is_nested = isinstance(value, (tuple, list)) and not all(map(np.isscalar, value))
    return np.concatenate([_flat(part) for part in value]) if is_nested else np.ravel(value)


def _observation(
    specs: Sequence[CodecSpec], dict_order: str | None, is_models: bool, given: Any
) -> tuple[Any, Array]:
    """And the mask that rlshim has appended to it."""
    spec, mask_size = specs[0], sum(sum(x.get("choices", ())) for x in leaf_specs(specs[1]))
    if isinstance(given, Mapping):
        return given, None
    flat, width = _flat(given), width_of(spec)
    if not (mask_size and len(flat) == width + mask_size):  # or else rlshim has flattened it
        spec = _in_recorded_order(spec, dict_order)
    if len(flat) not in (width, width + mask_size):
        return _nested(spec, _pieces(spec, flat, _size), False, is_models), None
    mask = flat[width:] if len(flat) > width else None
    if mask is not None and not np.isin(mask, (0, 1)).all():
        raise SpaceMismatch(f"{width} numbers", str(len(flat)))
    pieces = zip(leaf_specs(spec), _pieces(spec, flat[:width], width_of))
    values = (_from_one_hot(leaf["choices"], x) if "choices" in leaf else x for leaf, x in pieces)
    return _nested(spec, values, False, True), None if "parts" in specs[1] else mask


def _in_recorded_order(spec: CodecSpec, dict_order: str | None) -> CodecSpec:
    """RLlib sorts a plain dict's keys. It leaves those of an OrderedDict, and so does rlshim."""
    if "parts" not in spec or dict_order == "declared":
        return spec
    in_order = with_sorted_keys(spec)
    if dict_order is None and in_order != spec:
        raise Ambiguous(
            "has flattened a Dict whose keys are not sorted, and does not tell in which order. Give "
            'input_config={"dict_order": "sorted"} if plain RLlib recorded plain dicts, and '
            '"declared" for OrderedDicts, or if one of rlshim\'s configs recorded it.'
        )
    return in_order


def _from_one_hot(choices: list[int], entries: Array) -> Array:
    places = np.flatnonzero(entries)
    if len(places) != len(choices) or entries.sum() != len(choices):
        raise SpaceMismatch(f"one-hot choices among {choices}", f"{entries!s:.80}")
    return places - (np.cumsum(choices) - choices)


def _action(spec: CodecSpec, is_normalized: bool, given: Any) -> Any:
    spec = with_sorted_keys(spec)
    return _nested(spec, _pieces(spec, _flat(given), _size), is_normalized, is_normalized)


def _size(leaf: CodecSpec) -> int:
    return int(np.prod(leaf["shape"]))


def _pieces(spec: CodecSpec, flat: Array, size_of: Any) -> Iterator[Array]:
    edges = np.cumsum([size_of(leaf) for leaf in leaf_specs(spec)])
    if edges[-1] != len(flat):
        raise SpaceMismatch(f"{edges[-1]} numbers", str(len(flat)))
    return iter(np.split(flat, edges[:-1]) if len(edges) > 1 else [flat])


def _nested(
    spec: CodecSpec, pieces: Iterator[Array], is_normalized: bool, is_from_zero: bool
) -> Any:
    if "parts" in spec:
        parts = {
            key: _nested(part, pieces, is_normalized, is_from_zero) for key, part in spec["parts"]
        }
        return parts if spec["kind"] == "dict" else tuple(parts.values())
    value = next(pieces).reshape(spec["shape"])
    if "choices" in spec:
        return value + np.resize(spec["start"], spec["shape"]) if is_from_zero else value
    if not (is_normalized and np.dtype(spec["dtype"]).kind == "f"):
        return value
    low, high = bounds_of(spec, float)
    is_scaled = np.isfinite([low, high]).all()
    return np.clip(low + (value + 1) * (high - low) / 2 if is_scaled else value, low, high)
