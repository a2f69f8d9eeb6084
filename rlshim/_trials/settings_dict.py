"""`config.to_dict()`, which scripts hand to Tune and to RLlib's own classes too."""

from __future__ import annotations

from typing import Any, Dict, Iterator

from rlshim._build.base import ConfigBase, copied, write_as_dict
from rlshim._env.autowrap.callers import is_read_by_plain_rllib
from rlshim._releases.support import ALGORITHMS
from rlshim._settings.names import UNTRANSLATED, without_mark
from rlshim._trials.trial import Search, Trial
from rlshim._types import Settings
from rlshim.errors import ConfigError


class SettingsDict(Dict[str, Any]):
    """What `to_dict` returns. RLlib's own classes would ignore much of it, so they get it translated."""

    _config: ConfigBase
    inherited: frozenset[str]

    @classmethod
    def of(cls, config: ConfigBase) -> SettingsDict:
        settings = cls(copied(config._current()))
        settings._config, settings.inherited = config, config._inherited
        settings.algorithm = config.algorithm  # type: ignore[attr-defined]
        return settings

    # A plain copy, as by `{**settings}`, cannot know who reads it. So it gets one more entry, which
    # rlshim passes over and on which RLlib's own classes stop.

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # or a copy is made without asking for `keys`

    def keys(self) -> Any:
        return {**UNTRANSLATED, **dict.fromkeys(iter(self))}.keys()

    def __getitem__(self, name: str) -> object:
        return {**UNTRANSLATED, **dict(super().items()), **self._for_reader()}[name]

    def __contains__(self, name: object) -> bool:
        return name in self._for_reader()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and dict(super().items()) == without_mark(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def items(self) -> Any:
        return self._for_reader().items()

    def get(self, name: str, default: object = None) -> object:
        return self._for_reader().get(name, default)

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (), None, None, iter(self._for_reader().items())

    def _for_reader(self) -> Settings:
        given = dict(super().items())
        if not is_read_by_plain_rllib(_is_plain):
            return given
        search = Search(self._config.copy().update_from_dict(given))
        if search.spaces():
            raise ConfigError(
                f"RLlib's own {self._config.algorithm} cannot search {list(search.spaces())} in rlshim's "
                "settings. Run rlshim.tune(config, stop=...), or Tuner(config.algo_class, param_space=config)."
            )
        config = search.config.to_native()
        return config if isinstance(config, dict) else config.to_dict()


write_as_dict(SettingsDict)


def _is_plain(trainable: object) -> bool:
    if isinstance(trainable, type):
        is_algorithm = any(base.__module__.startswith("ray.rllib") for base in trainable.__mro__)
        return is_algorithm and not issubclass(trainable, Trial)
    return isinstance(trainable, str) and trainable in ALGORITHMS
