"""What a config is built for: one algorithm on one stack of the installed Ray."""

from __future__ import annotations

from typing import Any, NamedTuple

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases.features import STACKS, support_in
from rlshim.releases.installed import installed_profile
from rlshim.releases.rllib import defaults_of
from rlshim.releases.settings import native_key

PROFILE = installed_profile()


class BuildContext(NamedTuple):
    algorithm: str
    stack: str
    multi_agent: bool = False

    def __str__(self) -> str:
        return f"{self.algorithm} on the {self.stack} API stack of Ray {PROFILE.version}"

    def has(self, name: str) -> bool:
        return native_key(PROFILE, name) in defaults_of(self.algorithm)

    def default(self, name: str) -> Any:
        return defaults_of(self.algorithm).get(native_key(PROFILE, name))

    def require(self, feature: str) -> None:
        support = support_in(PROFILE, feature, self.stack)
        if not support:
            raise UnsupportedError(support.reason)

    def ignores(self, name: str, value: object, remedy: str = "Remove it") -> ConfigError:
        """The error for a setting that would have no effect."""
        return ConfigError(f"{self} would ignore {name}={value!r:.200}. {remedy}.")

    def other_stack_only(self, name: str, value: object) -> ConfigError:
        (other,) = set(STACKS) - {self.stack}
        if not support_in(PROFILE, self.algorithm, other):
            return self.ignores(name, value)
        return self.ignores(name, value, f'Remove it, or choose api_stack("{other}")')
