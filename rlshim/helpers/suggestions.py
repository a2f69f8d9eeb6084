"""The "Did you mean" of error messages."""

from __future__ import annotations

import difflib
from typing import Iterable, Mapping


def did_you_mean(given: object, known: Iterable[str] | Mapping[str, str]) -> str:
    """A sentence with a leading space, or nothing if no name is near.

    A mapping leads from each spelling to the name that is suggested for it.
    """
    names = known if isinstance(known, Mapping) else {name: name for name in known}
    by_lower_case = {spelling.lower(): name for spelling, name in names.items()}
    nearest = difflib.get_close_matches(str(given).lower(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
