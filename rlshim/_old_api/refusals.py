"""Gives RLlib's own objects a word for each member that an old Ray's had."""

from __future__ import annotations

from typing import Any, NoReturn

from rlshim._helpers import Forwarding
from rlshim._releases.old_members import members, refusal
from rlshim._settings.context import PROFILE


class Refused(Forwarding):
    """Any use of it raises, with the route."""

    def __init__(self, kind: str, name: str) -> None:
        self._kind, self._name = kind, name

    def _forwarded(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal(self._kind, self._name)

    __call__ = __bool__ = __iter__ = __getitem__ = __len__ = __float__ = __str__ = _forwarded
    __lt__ = __gt__ = __add__ = __mul__ = _forwarded


def refuse_dropped(native: object, kind: str) -> None:
    for name in members(kind, PROFILE.release.minor) - set(dir(native)):
        vars(native)[name] = Refused(kind, name)
