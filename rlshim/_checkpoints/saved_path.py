"""A checkpoint as scripts of any release take it: a path, or one of Tune's objects."""

from __future__ import annotations

import os
import shutil
from typing import Any

from rlshim._files.places import Remote, place_of
from rlshim._helpers import Forwarding


class SavedPath(Forwarding, str):
    """It is the path as text. Other attributes are those of the object that Ray has given."""

    _native: Any

    def __new__(cls, native: Any) -> SavedPath:
        place = place_of(native)
        path = super().__new__(cls, place.uri if isinstance(place, Remote) else place)
        path._native = native
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def to_directory(self, path: Any = None) -> str:
        if hasattr(self._native, "to_directory"):
            return self._native.to_directory(path)
        folder = self if os.path.isdir(self) else os.path.dirname(self)
        return str(folder if path is None else shutil.copytree(folder, path, dirs_exist_ok=True))

    def _forwarded(self, name: str) -> Any:
        if name == "checkpoint" and not hasattr(self._native, name):
            return self
        is_path = name in ("path", "value", "dir_or_data") and not hasattr(self._native, name)
        return str(self) if is_path else getattr(self._native, name)
