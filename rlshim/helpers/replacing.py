"""Changes that hold for one call into RLlib."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator, MutableMapping


@contextlib.contextmanager
def replaced(entries: MutableMapping[str, Any], /, **changes: Any) -> Iterator[None]:
    before = {key: entries[key] for key in changes if key in entries}
    for key, value in changes.items():
        entries[key] = value  # not update(), which passes a SampleBatch's cache by
    try:
        yield
    finally:
        for key in changes:
            if key in before:
                entries[key] = before[key]
            else:
                del entries[key]
