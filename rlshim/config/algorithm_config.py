"""Today's fluent RLlib configs, for every release."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, Mapping, TypeVar

from rlshim.config.resolution import Resolution
from rlshim.config.sections import Sections
from rlshim.errors import UnsupportedError
from rlshim.helpers.forwarding import Forwarding
from rlshim.releases.algorithms import algorithm_name, default_stack, refusal
from rlshim.releases.rllib import algorithm_class, defaults_of
from rlshim.releases.settings import native_key
from rlshim.settings import names
from rlshim.settings.context import PROFILE
from rlshim.stacks import Algorithm

Self = TypeVar("Self", bound="AlgorithmConfig")
_LOG = logging.getLogger("rlshim")


def _copied(value: Any) -> Any:
    """Fresh containers around the same objects, which may be classes or too large to copy."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, set) else value


class AlgorithmConfig(Sections, Forwarding):
    """The config of any algorithm that the installed Ray has, by name.

    Takes today's setting names and all older ones. A setting takes effect or raises.
    """

    algorithm: str
    _settings: dict[str, Any]

    def __init__(self, algorithm: str) -> None:
        name = algorithm_name(algorithm)
        reason = refusal(PROFILE, name, default_stack(PROFILE, name))
        if reason:
            raise UnsupportedError(reason)
        vars(self).update(algorithm=name, _settings={})

    def update_from_dict(self: Self, config_dict: Mapping[str, Any]) -> Self:
        """Apply settings in any release's spelling. If one is refused, none is applied."""
        changes = _copied(names.read(self.algorithm, config_dict))
        vars(self)["_settings"] = names.merged(self._settings, changes)
        return self

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, under today's names."""
        return _copied(self._settings)

    def copy(self: Self, copy_frozen: bool | None = None) -> Self:
        """An independent copy. rlshim's configs are never frozen."""
        twin = object.__new__(type(self))
        vars(twin).update(algorithm=self.algorithm, _settings=self.to_dict())
        return twin

    @classmethod
    def overrides(cls, **settings: Any) -> dict[str, Any]:
        """Settings for one policy or for evaluation. They are checked when the algorithm is built."""
        return settings

    @property
    def adjustments(self) -> list[str]:
        """The settings and codecs that rlshim adds for this release, each with its reason."""
        return Resolution(self.algorithm, self.to_dict()).adjustments

    @property
    def algo_class(self) -> type[Algorithm]:
        """RLlib's own Algorithm or Trainer class."""
        return algorithm_class(self.algorithm)

    def to_native(self) -> Any:
        """RLlib's own config for `algo_class`: an AlgorithmConfig, or a dict up to Ray 2.1.

        Makes one env in this process to read its spaces, and closes it.
        """
        resolution = Resolution(self.algorithm, self.to_dict())
        for remark in (*resolution.adjustments, *resolution.cautions):
            _LOG.warning("rlshim: %s", remark)
        return resolution.native

    def build_algo(self, env: Any = None) -> Algorithm:
        """RLlib's own Algorithm or Trainer."""
        config = self if env is None else self.copy().environment(env)
        return self.algo_class(config=config.to_native())

    build = build_algo

    def __getitem__(self, spelling: str) -> Any:
        """A setting's value: the one given, or else this release's default."""
        name = names.todays_name(spelling)
        if name not in names.known_names(self.algorithm):
            raise KeyError(spelling)
        settings = {"framework": "torch", **self._settings}
        return settings.get(
            name, _copied(defaults_of(self.algorithm).get(native_key(PROFILE, name)))
        )

    def __setitem__(self, spelling: str, value: Any) -> None:
        self.update_from_dict({spelling: value})

    __setattr__ = __setitem__

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _forwards(self, name: str) -> bool:
        return super()._forwards(name) and name != "algorithm"

    def _forwarded(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(
                f"{type(self).__name__} has no method or setting {name!r}"
            ) from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.algorithm}: {self._settings}>"


class PPOConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("PPO")


class APPOConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("APPO")


class IMPALAConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("IMPALA")


class DQNConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("DQN")


class SACConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("SAC")
