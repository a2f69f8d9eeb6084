"""The algorithm, release and stack that settings are translated for."""

from __future__ import annotations

from typing import Any, NamedTuple

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases.features import support_in
from rlshim.releases.installed import installed_profile
from rlshim.releases.settings import native_key
from rlshim.stacks.algorithms import defaults_of

PROFILE = installed_profile()


class Target(NamedTuple):
    algorithm: str
    stack: str
    multi_agent: bool = False

    @property
    def is_new(self) -> bool:
        return self.stack == "new"

    def has(self, name: str) -> bool:
        return native_key(PROFILE, name) in defaults_of(self.algorithm)

    def default(self, name: str) -> Any:
        return defaults_of(self.algorithm).get(native_key(PROFILE, name))

    def require(self, feature: str) -> None:
        support = support_in(PROFILE, feature, self.stack)
        if not support:
            raise UnsupportedError(support.reason)

    def ignores(self, name: str, value: Any, remedy: str = "") -> ConfigError:
        """The error for a setting that would have no effect."""
        return ConfigError(
            f"{self.algorithm} on the {self.stack} API stack of Ray {PROFILE.version} would ignore "
            f"{name}={value!r:.200}. {remedy or 'Remove it'}."
        )

    def other_stack_only(self, name: str, value: Any) -> ConfigError:
        switch = not self.is_new
        return self.ignores(
            name,
            value,
            f"Remove it, or choose the other stack with api_stack(enable_rl_module_and_learner="
            f"{switch}, enable_env_runner_and_connector_v2={switch})",
        )
