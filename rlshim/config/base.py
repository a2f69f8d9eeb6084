"""The settings that a config holds: giving them, reading them, and editing them in place."""

from __future__ import annotations

import contextlib
import logging
import warnings
from typing import TYPE_CHECKING, Any, Iterator, Mapping, TypeVar

from rlshim.config import inheritance
from rlshim.config.edits import HandedOut, WithDefaults, copied
from rlshim.config.nodes import check_nodes
from rlshim.config.resolution import Resolution
from rlshim.config.values_read import defaults_of_entries, value_of
from rlshim.errors import ConfigWarning, RlshimError
from rlshim.helpers.forwarding import Forwarding
from rlshim.releases import settings as table
from rlshim.settings import names, saved

Self = TypeVar("Self", bound="ConfigBase")
_LOG = logging.getLogger("rlshim")


class ConfigBase(Forwarding):
    """Checkpoints hold configs, so a new attribute needs a default."""

    algorithm: str
    _settings: dict[str, Any]  # up to date only through `_current`
    _inherited: frozenset[str] = frozenset()  # the paths of a saved config's untouched defaults

    def update_from_dict(self: Self, config_dict: Mapping[str, Any]) -> Self:
        """Apply settings in any release's spelling, up to a whole config that RLlib has saved.

        If one is refused, none is applied.
        """
        given: Any = config_dict
        given = given if isinstance(given, Mapping) else given.to_dict()
        stated, inherited = saved.load(self.algorithm, given, self._current())
        self._apply(copied(stated), copied(inherited))
        vars(self)["_inherited"] = self._inherited | getattr(given, "inherited", frozenset())
        for name in {*stated, *inherited}:
            self._handed_out.show(name, self._value(name))
        return self

    def _apply(self, stated: dict[str, Any], inherited: dict[str, Any]) -> None:
        paths = inheritance.paths_in(stated)
        overruled = self._inherited & inheritance.overruled_by(paths)
        settings = names.merged(inheritance.without(self._settings, overruled), inherited)
        settings = names.merged(settings, stated)
        marked = (self._inherited - overruled | inheritance.paths_in(inherited)) - paths
        vars(self).update(_settings=settings, _inherited=marked & inheritance.paths_in(settings))

    @property
    def _handed_out(self) -> HandedOut:
        return vars(self).setdefault("_containers", HandedOut())

    def _current(self) -> dict[str, Any]:
        """The settings, with the edits that were made in place."""
        for name, container, changed in self._handed_out.edited():
            value, gone = copied(container), set()
            if name in table.MERGED:
                value = {key: value[key] for key in changed}
                gone = {
                    f"{name}.{key}"
                    for key in self._settings.get(name) or ()
                    if key not in container
                }
            elif name in table.MERGED_DEEPLY:
                gone = {name}
            stated = names.read(self.algorithm, {name: value})
            vars(self)["_settings"] = inheritance.without(self._settings, gone)
            self._apply(stated, {})
        return self._settings

    def _resolved(self) -> Resolution:
        return Resolution(self.algorithm, copied(self._current()), self._inherited)

    def to_native(self) -> Any:
        """RLlib's own config for `algo_class`: an AlgorithmConfig, or a dict up to Ray 2.1.

        Makes one env to read its spaces, and closes it.
        """
        check_nodes()
        resolution = self._resolved()
        for remark in resolution.adjustments:
            _LOG.warning("rlshim: %s", remark)
        for text in resolution.warnings.values():
            warnings.warn(text, ConfigWarning, stacklevel=2)
        return resolution.native

    def copy(self: Self, copy_frozen: bool | None = None) -> Self:
        """An independent copy. rlshim's configs are never frozen."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        settings = copied(self._current())
        return {"algorithm": self.algorithm, "_settings": settings, "_inherited": self._inherited}

    def __getitem__(self, spelling: str) -> Any:
        """A setting's value: the one given, or else this release's default."""
        if spelling not in self:
            raise KeyError(spelling)
        self._current()
        name, _, key = names.todays_name(spelling).partition(".")
        value = self._handed_out.hand_out(name, self._value(name))
        return (value or {}).get(key) if key else value

    def _value(self, name: str) -> Any:
        value = copied(value_of(self.algorithm, self._settings, name))
        if name == "batch_mode" and name not in self._settings and self._settings.get("env"):
            with contextlib.suppress(RlshimError):  # the env decides; the build will say why not
                value = self._resolved().settings.get(name, value)
        defaults = defaults_of_entries(self.algorithm, self._settings, name)
        return (
            WithDefaults(value or {}, defaults)
            if defaults and isinstance(value or {}, dict)
            else value
        )

    def __setitem__(self, spelling: str, value: Any) -> None:
        self.update_from_dict({spelling: value})

    __setattr__ = __setitem__

    def __contains__(self, spelling: object) -> bool:
        name = names.todays_name(str(spelling)).partition(".")[0]
        return name == "multiagent" or name in names.known_names(self.algorithm)

    def get(self, spelling: str, default: Any = None) -> Any:
        return self[spelling] if spelling in self else default  # noqa: SIM401

    def keys(self) -> list[str]:
        """Today's names of all the settings that there are here."""
        return sorted(names.known_names(self.algorithm))

    def values(self) -> list[Any]:
        return [self[name] for name in self.keys()]

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.keys(), self.values()))

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _forwards(self, name: str) -> bool:
        return super()._forwards(name) and name != "algorithm"

    def _forwarded(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{type(self).__name__} has no method or setting {name!r}")
        return self[name]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.algorithm}: {self._current()}>"
