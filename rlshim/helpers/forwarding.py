"""Objects that look elsewhere for the attributes that they lack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any


class Forwarding:
    def _forwarded(self, name: str) -> Any:
        raise NotImplementedError

    def _forwards(self, name: str) -> bool:
        """Private names are also asked for while an object is unpickled, and still empty."""
        return not name.startswith("_")

    if not TYPE_CHECKING:  # or an editor would accept any misspelt name

        def __getattr__(self, name: str) -> Any:
            if hasattr(type(self), name):  # a property failed: let its own error through
                return object.__getattribute__(self, name)
            if not self._forwards(name):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._forwarded(name)
