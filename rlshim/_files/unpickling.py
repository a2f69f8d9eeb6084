"""Reads pickles without importing or calling anything that they name.

Arrays and torch tensors are rebuilt by the code here. Every other object becomes an `PickleRecord` record
of what the pickle would have done.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from typing import Any, Callable

import numpy as np

from rlshim._types import Array

MAX_BYTES = 2**32  # of one file
MAX_NESTING = 100  # of tuples, which are hashed recursively when they are keys
_MAX_ITEMS = 10**7  # in one tuple, counting those that it shares

_TORCH_DTYPES = {
    **{"Float": "f4", "Double": "f8", "Half": "f2", "Bool": "?", "Byte": "u1"},
    **{"Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1"},
}


class PickleRecord:
    """`name` is the class or function; `args`, `state` and `items` are what it would have got."""

    name = ""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: object) -> Any:
        record = super().__new__(cls)
        record.args, record.state, record.items = args, None, {}
        return record

    def __call__(self, *args: Any) -> Any:
        return PickleRecord(*args)

    def __setitem__(self, key: Any, value: object) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    add = append


def kind(value: Any) -> str:
    """The bare name of a record's class or function, or of such a class itself."""
    is_record = isinstance(value, PickleRecord) or (
        isinstance(value, type) and issubclass(value, PickleRecord)
    )
    return value.name.rpartition(".")[2] if is_record else ""


def fields(value: Any) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of a recorded object."""
    if isinstance(value, PickleRecord):
        if kind(value) == "OrderedDict" and value.args:
            return dict(value.args[0])
        state = value.state if isinstance(value.state, dict) else {}
        return value.items or state
    return value if isinstance(value, dict) else {}


def array_of(value: Any) -> Array:
    """The numbers that a record stands for, or None if it is no array, scalar or tensor."""
    name = kind(value)
    if isinstance(value, (int, float)):
        return np.asarray(value)
    if name == "_reconstruct":
        _, shape, dtype, fortran, raw = value.state
        return _from_bytes(raw, _dtype(dtype), shape, "F" if fortran else "C")
    if name == "_frombuffer":
        raw, dtype, shape, order = value.args[:4]
        return _from_bytes(raw, _dtype(dtype), shape, order)
    if name == "scalar":
        return _from_bytes(value.args[1], _dtype(value.args[0]), (), "C")
    if name == "_rebuild_parameter":
        return array_of(value.args[0])
    return _tensor(*value.args[:4]) if name == "_rebuild_tensor_v2" else None


def _dtype(record: PickleRecord) -> Any:
    dtype = np.dtype(str(record.args[0])[:4]).newbyteorder(record.state[1])
    if dtype.kind not in "biuf":
        raise ValueError(f"an array of {dtype} is not made of numbers")
    return dtype


def _from_bytes(raw: Any, dtype: Any, shape: Any, order: Any) -> Any:
    if kind(raw) == "encode":  # how protocol 2 writes bytes
        raw = raw.args[0].encode("latin1")
    return np.frombuffer(raw, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))


def _tensor(storage: Any, offset: int, shape: Any, strides: Any) -> Any:
    if kind(storage) == "_load_from_bytes":  # five pickles, a length, then the numbers
        stream = io.BytesIO(storage.args[0])
        described = [_Unpickler(stream, lambda key: b"").load() for _ in range(5)][3]
        storage = np.frombuffer(stream.read()[8:], described.dtype)
    size = storage.itemsize
    view = np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])
    if view.size > storage.size:
        raise ValueError("a tensor is larger than its storage")
    return view.copy()


class _Unpickler(pickle._Unpickler):
    """The Python unpickler: unlike the C one, it allocates no more than the file holds."""

    dispatch = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, stream: io.BytesIO, storage: Callable[[str], bytes] | None = None) -> None:
        super().__init__(stream)
        self._storage = storage
        self._classes: dict[str, type] = {}
        self._tuples: dict[int, tuple[Any, int, int]] = {}  # the tuple, its depth, its items

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name not in self._classes:
            self._classes[full_name] = type("PickleRecord", (PickleRecord,), {"name": full_name})
        return self._classes[full_name]

    def persistent_load(self, saved_id: Any) -> Any:
        if self._storage is None:
            raise ValueError("it refers to data outside the file")
        dtype = _TORCH_DTYPES[kind(saved_id[1]).replace("Storage", "")]
        return np.frombuffer(self._storage(saved_id[2]), dtype)

    def _load_build(self) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], PickleRecord):
            self.stack[-1].state = state

    def _measure_tuple(self) -> None:
        made = self.stack[-1]
        inner = [self._tuples[id(item)] for item in made if id(item) in self._tuples]
        depth = 1 + max((entry[1] for entry in inner), default=0)
        items = len(made) + sum(entry[2] for entry in inner)
        if depth > MAX_NESTING or items > _MAX_ITEMS:
            raise ValueError(f"its nesting is past the limit of {MAX_NESTING} levels")
        self._tuples[id(made)] = made, depth, items


def _measured(load: Any) -> Any:
    def load_and_measure(unpickler: _Unpickler) -> None:
        load(unpickler)
        unpickler._measure_tuple()

    return load_and_measure


_Unpickler.dispatch[pickle.BUILD[0]] = _Unpickler._load_build  # type: ignore[assignment]
_Unpickler.dispatch[pickle.BYTEARRAY8[0]] = _Unpickler.dispatch[pickle.BINBYTES8[0]]
for _opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
    _Unpickler.dispatch[_opcode[0]] = _measured(_Unpickler.dispatch[_opcode[0]])


def loads(data: bytes) -> Any:
    """A pickle, or the zip archive that torch.save writes."""
    if not data.startswith(b"PK\x03\x04"):
        return _Unpickler(io.BytesIO(data)).load()
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > len(data):
        raise ValueError("it is compressed, and torch compresses nothing")
    root = archive.namelist()[0].partition("/")[0]
    stream = io.BytesIO(archive.read(f"{root}/data.pkl"))
    return _Unpickler(stream, lambda key: archive.read(f"{root}/data/{key}")).load()
