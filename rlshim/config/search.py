"""A config with Tune's search spaces in it, and the config of each of its trials."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, Mapping, Tuple

from rlshim.config.base import ConfigBase
from rlshim.config.edits import copied
from rlshim.helpers.forwarding import Forwarding
from rlshim.helpers.signatures import Parameters
from rlshim.releases.settings import BOOKKEEPING
from rlshim.settings import names
from rlshim.settings.values import is_search_space

Path = Tuple[Any, ...]


class Search:
    """A trial's config holds the searched values by path, and may hold any other setting."""

    metric_paths: dict[str, tuple[str, ...]] = {}  # what Tune was told to read, by its name there

    def __init__(self, config: ConfigBase) -> None:
        self.config = config
        self._paths = {"/".join(map(str, path)): path for path, _ in self._found()}

    def _found(self) -> Iterator[tuple[Path, Any]]:
        return _search_spaces(copied(self.config._current()))

    def spaces(self) -> dict[str, Any]:
        return {
            name: type(space)(_Computed(self, space.func)) if _is_computed(space) else space
            for name, (_, space) in zip(self._paths, self._found())
        }

    def grid(self) -> list[dict[str, Any]]:
        """The values of each trial. Spaces other than grids are drawn from."""
        spaces = dict(zip(self._paths, (space for _, space in self._found())))
        grids = {name: s["grid_search"] for name, s in spaces.items() if isinstance(s, dict)}
        points = itertools.product(*grids.values())
        return [dict(_Draws(self, spaces, dict(zip(grids, point))).complete()) for point in points]

    def example(self) -> Any:
        return self.filled(self.grid()[0])

    def native(self, values: Mapping[str, Any]) -> Any:
        config = self.filled(values).to_native()
        for key in values.keys() & set(BOOKKEEPING):  # what Tune adds for its own use
            if isinstance(config, dict):
                config[key] = values[key]
            else:
                setattr(config, key, values[key])
        return config

    def filled(self, values: Mapping[str, Any]) -> Any:
        before = self.config._current()
        changes = {name: copied(before[name]) for name, *_ in self._paths.values()}
        for name, path in self._paths.items():
            if name in values:
                place = changes
                for key in path[:-1]:
                    place = place[key]
                place[path[-1]] = values[name]
        config = self.config.copy().update_from_dict(changes)
        for name, value in values.items():  # such as those that PBT adds
            if name not in (*self._paths, *BOOKKEEPING) and not names.same(
                value, before.get(name, ...)
            ):
                config.update_from_dict({name: value})
        return config


def _search_spaces(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if is_search_space(value):
        yield path, value
    elif type(value) in (dict, list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _search_spaces(part, (*path, key))


def _is_computed(space: Any) -> bool:
    return type(space).__name__ == "Function"  # what `sample_from` gives


class _Computed:
    """A function of `sample_from`. It sees all of the config, and not only the searched values."""

    def __init__(self, search: Search, function: Any) -> None:
        self._search, self._function = search, function

    def __call__(self, spec: Any) -> Any:
        if not Parameters(self._function).positional:
            return self._function()
        values = spec["config"] if "config" in spec else spec  # noqa: SIM401  (by release)
        return self._function(_Spec(self._search, values))


class _Draws(dict):  # type: ignore[type-arg]
    def __init__(self, search: Search, spaces: dict[str, Any], values: dict[str, Any]) -> None:
        super().__init__(values)
        self._search, self._spaces = search, spaces

    def __missing__(self, name: str) -> Any:
        space = self._spaces[name]
        self[name] = (
            _Computed(self._search, space.func)(self) if _is_computed(space) else space.sample()
        )
        return self[name]

    def complete(self) -> dict[str, Any]:
        return {name: self[name] for name in self._spaces}


class _Spec(Forwarding):
    """Reads as `spec.config.lr`, `spec["config"]["lr"]` and `config["lr"]` alike."""

    def __init__(self, search: Search, values: Any, path: Path = ()) -> None:
        self._search, self._values, self._path = search, values, path

    def __getitem__(self, key: Any) -> Any:
        if not self._path and key == "config":
            return self
        path = (*self._path, key) if self._path else (*names.todays_name(key).split("."),)
        name = "/".join(map(str, path))
        if name in self._search._paths:
            # By attribute, Tune's own object notices a value that is not drawn yet.
            return (
                self._values[name]
                if type(self._values) in (dict, _Draws)
                else getattr(self._values, name)
            )
        value = self._search.config
        for part in path:
            value = value[part]
        return _Spec(self._search, self._values, path) if isinstance(value, dict) else value

    def _forwarded(self, name: str) -> Any:
        return self[name]
