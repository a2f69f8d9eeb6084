"""RLlib's own config while it is being worked out."""

from __future__ import annotations

from typing import Any

from rlshim.settings.context import BuildContext


class Draft:
    """A rule takes the settings that need more than a new name out of `todo`.

    It puts what stands for them back into `todo`, or under this release's own names into `keys`.
    """

    def __init__(self, settings: dict[str, Any], context: BuildContext) -> None:
        self.context = context
        self.given = settings
        self.todo = dict(settings)
        self.keys: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        """The value that is still to be translated, or else the release's default."""
        return self.todo.get(name, self.context.default(name))
