"""The "Did you mean" of error messages."""

from __future__ import annotations

import difflib
from typing import Iterable, Mapping


def did_you_mean(
    given: object, known: Iterable[str], shown_as: Mapping[str, str] | None = None
) -> str:
    """A sentence with a leading space, or nothing if no name is near.

    `shown_as` leads from a spelling to the name that is suggested for it.
    """
    by_lower_case = {name.lower(): (shown_as or {}).get(name, name) for name in known}
    nearest = difflib.get_close_matches(str(given).lower(), by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
