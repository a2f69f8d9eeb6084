"""What a config is built for, and RLlib's own config while it is being worked out."""

from __future__ import annotations

from typing import Any, NamedTuple

from rlshim._releases import audit
from rlshim._releases.profile import installed_profile
from rlshim._releases.rllib_names import defaults_of
from rlshim._releases.settings import came_with_new_stack, native_key, setting_named
from rlshim._releases.support import other_stack, support_in
from rlshim._storing import stored
from rlshim._types import Settings
from rlshim.errors import ConfigError, UnsupportedError

PROFILE = installed_profile()


@stored
class BuildContext(NamedTuple):
    algorithm: str
    stack: str
    multi_agent: bool = False

    def __str__(self) -> str:
        return f"{self.algorithm} on the {self.stack} API stack of Ray {PROFILE.version}"

    def key(self, name: str) -> str:
        """The setting's key in this algorithm's own config. Some keep it behind a property."""
        key, defaults = native_key(PROFILE, name), defaults_of(self.algorithm)
        return next((each for each in (key, f"_{name}", name) if each in defaults), key)

    def has(self, name: str) -> bool:
        return self.key(name) in defaults_of(self.algorithm)

    def default(self, name: str) -> Any:
        return defaults_of(self.algorithm).get(self.key(name))

    def verdict(self, name: str) -> str | None:
        """The audit's. The name of a key of the model config starts with `MODEL`."""
        return audit.verdict(PROFILE.release.minor, self.algorithm, self.stack, self.key(name))

    def is_dead(self, name: str) -> bool:
        return self.verdict(name) == audit.NO_EFFECT

    def require(self, feature: str) -> None:
        support = support_in(PROFILE, feature, self.stack)
        if not support:
            raise UnsupportedError(support.reason)

    def ignores(self, name: str, value: object, remedy: str = "Remove it") -> ConfigError:
        """The error for a setting that would have no effect."""
        return ConfigError(f"{self} would ignore {name}={value!r:.200}. {remedy}.")

    def other_stack_only(self, name: str, value: object, setting: str = "") -> ConfigError:
        return self.ignores(name, value, self.way_out(setting or name))

    def way_out(self, name: str) -> str:
        """It names the other stack only if that is here, and has a use for the setting."""
        stack, setting = other_stack(self.stack), setting_named(name)
        other = self._replace(stack=stack)
        is_absent = setting.stack == stack and came_with_new_stack(setting) and not other.has(name)
        if is_absent or not support_in(PROFILE, self.algorithm, stack) or other.is_dead(name):
            return setting.remedy or "Remove it"
        return f'Remove it, or choose api_stack("{stack}")'


class NativeConfig:
    """A rule takes the settings that need more than a new name out of `pending`.

    It puts what stands for them back into `pending`, or under this release's own names into `keys`.
    """

    def __init__(self, settings: Settings, context: BuildContext) -> None:
        self.context = context
        self.given = settings
        self.has_network = self.has_default_network = False  # in place of RLlib's model
        self.unchecked: Settings = {}  # the user's `native_options`
        self.pending = dict(settings)
        self.keys: Settings = {}
        self.for_adapter: Settings = {}  # the settings that rlshim's adapter carries out
        self.optimizer_options: Settings = {}  # set on the built optimizers
        self.warnings: dict[str, str] = {}  # by the setting that has no effect

    @property
    def is_audited(self) -> bool:
        """The audit runs RLlib's own torch code. TensorFlow, or the user's, may read more."""
        own_code = any(map(self.given.get, ("learner_class", "env_runner_cls", "rl_module_spec")))
        return self.given.get("framework") == "torch" and not own_code

    def get(self, name: str) -> Any:
        """The value that is still to be translated, or else the release's default."""
        return self.pending.get(name, self.context.default(name))

    def warn(self, name: str, value: object, remedy: str) -> None:
        """Of a setting that has no effect on this release."""
        self.warnings[name] = f"{self.context} ignores {name}={value!r:.200}. {remedy}."
