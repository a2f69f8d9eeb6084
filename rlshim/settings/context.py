"""What a config is built for: one algorithm on one stack of the installed Ray."""

from __future__ import annotations

from typing import Any, NamedTuple

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases import audit, unread
from rlshim.releases.features import STACKS, support_in
from rlshim.releases.installed import installed_profile
from rlshim.releases.rllib import defaults_of
from rlshim.releases.settings import NEW_STACK_ONLY, native_key

PROFILE = installed_profile()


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
        """The audit's. The name of a key of the model config starts with `audit.MODEL`."""
        return audit.verdict(PROFILE.release.minor, self.algorithm, self.stack, self.key(name))

    def is_dead(self, name: str) -> bool:
        minor = PROFILE.release.minor
        return unread.is_dead(minor, self.algorithm, self.stack, self.key(name), name)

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
        (stack,) = set(STACKS) - {self.stack}
        other = self._replace(stack=stack)
        is_absent = name in NEW_STACK_ONLY and not other.has(name)
        if is_absent or not support_in(PROFILE, self.algorithm, stack) or other.is_dead(name):
            return unread.remedy_for(name) or "Remove it"
        return f'Remove it, or choose api_stack("{stack}")'
