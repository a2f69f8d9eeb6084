"""Marks the classes and functions that checkpoints pickle. `_stored.py` lists them by name."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any, TypeVar

from rlshim._types import Json
from rlshim.errors import CheckpointError

FORMAT = 3
_STORED_MODULE = "rlshim._stored"
_FIELDS_BEFORE_FORMAT_3 = {
    "_function": "function",
    "_policies": "policies",
    "likes": "templates",
    "plan": "adapter_config",
    "scripts": "scripted_policies",
    "stand_in": "spaces_only",
    "target": "context",
    "view_config": "adapter_config",
}
_Stored = TypeVar("_Stored")


def stored(thing: _Stored) -> _Stored:
    """Make pickles name it as a member of `_stored.py`, and also its methods, which Ray copies."""
    for part in (thing, *filter(inspect.isfunction, vars(thing).values())):
        part.__module__ = _STORED_MODULE
    return thing


class StoredRecord:
    """A dataclass with this base is stored as its fields. A field that is added needs a default."""

    def __getstate__(self) -> Json:
        return {"format": FORMAT, **{name: getattr(self, name) for name in self._field_names()}}

    def __setstate__(self, state: Json) -> None:
        if "format" not in state:
            renamed = {_FIELDS_BEFORE_FORMAT_3.get(name, name): x for name, x in state.items()}
            state = self._upgraded(renamed)
        elif state["format"] > FORMAT:
            raise CheckpointError(
                f"The checkpoint has the format version {state['format']}, and this rlshim reads "
                f"up to version {FORMAT}. Upgrade rlshim."
            )
        type(self).__init__(self, **{x: state[x] for x in self._field_names() if x in state})

    @staticmethod
    def _upgraded(fields: dict[str, Any]) -> Json:
        """Return today's values for the fields that formats 1 and 2 stored."""
        return fields

    def _field_names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
