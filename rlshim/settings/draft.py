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
        self.for_view: dict[str, Any] = {}  # the settings that rlshim's view carries out
        self.optimizer_options: dict[str, Any] = {}  # set on the built optimizers
        self.warnings: dict[str, str] = {}  # by the setting that has no effect

    @property
    def is_audited(self) -> bool:
        """The audit runs RLlib's own torch code. TensorFlow, or the user's, may read more."""
        own_code = any(map(self.given.get, ("learner_class", "env_runner_cls", "rl_module_spec")))
        return self.given.get("framework") == "torch" and not own_code

    def get(self, name: str) -> Any:
        """The value that is still to be translated, or else the release's default."""
        return self.todo.get(name, self.context.default(name))

    def warn(self, name: str, value: object, remedy: str) -> None:
        """Of a setting that has no effect, and that earlier versions of rlshim accepted."""
        self.warnings[name] = f"{self.context} ignores {name}={value!r:.200}. {remedy}."
