"""A config with Tune's search spaces in it, and the algorithm as a trial that translates them."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterator, Mapping

from rlshim._build.base import ConfigBase, copied
from rlshim._codecs.specs import KeyPath, with_value
from rlshim._helpers import Forwarding, Parameters
from rlshim._lifecycle.callback import Dispatcher, finish_build
from rlshim._metrics.metrics import metrics, number_at
from rlshim._releases.member_table import Need
from rlshim._releases.members import has, owner_named, require_members
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import BOOKKEEPING
from rlshim._settings import names
from rlshim._settings.names import is_search_space
from rlshim._storing import stored
from rlshim._types import RLlibConfig, Settings, Space


@stored
class Search:
    """A trial's config holds the searched values by path, and may hold any other setting."""

    metric_paths: dict[str, tuple[str, ...]] = {}  # what Tune was told to read, by its name there

    def __init__(self, config: ConfigBase) -> None:
        self.config = config
        self._paths = {"/".join(map(str, path)): path for path, _ in self._found()}

    def _found(self) -> Iterator[tuple[KeyPath, Any]]:
        return _search_spaces(copied(self.config._current()))

    def spaces(self) -> Settings:
        return {
            name: type(space)(_Computed(self, space.func)) if _is_computed(space) else space
            for name, (_, space) in zip(self._paths, self._found())
        }

    def grid(self) -> list[Settings]:
        """The values of each trial. Spaces other than grids are drawn from."""
        spaces = dict(zip(self._paths, (space for _, space in self._found())))
        grids = {name: s["grid_search"] for name, s in spaces.items() if isinstance(s, dict)}
        points = itertools.product(*grids.values())
        return [dict(_Draws(self, spaces, dict(zip(grids, point))).complete()) for point in points]

    def example(self) -> Any:
        return self.filled(self.grid()[0])

    def native(self, values: Mapping[str, Any]) -> RLlibConfig:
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
                changes = with_value(changes, path, values[name])
        config = self.config.copy().update_from_dict(changes)
        for name, value in values.items():  # such as those that PBT adds
            is_as_before = name in self.config and names.same(value, self.config[name])
            if name not in (*self._paths, *BOOKKEEPING) and not is_as_before:
                config.update_from_dict({name: value})
        return config


def _search_spaces(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if is_search_space(value):
        yield path, value
    elif type(value) in (dict, list, tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _search_spaces(part, (*path, key))


def _is_computed(space: Space) -> bool:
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
    def __init__(self, search: Search, spaces: Settings, values: Settings) -> None:
        super().__init__(values)
        self._search, self._spaces = search, spaces

    def __missing__(self, name: str) -> Any:
        space = self._spaces[name]
        self[name] = (
            _Computed(self._search, space.func)(self) if _is_computed(space) else space.sample()
        )
        return self[name]

    def complete(self) -> Settings:
        return {name: self[name] for name in self._spaces}


class _Spec(Forwarding):
    """Reads as `spec.config.lr`, `spec["config"]["lr"]` and `config["lr"]` alike."""

    def __init__(self, search: Search, values: Any, path: KeyPath = ()) -> None:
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


@stored
class Trial:
    """The first base of a subclass of RLlib's algorithm."""

    search: Search
    _progress_metrics = ("episode_return_mean", "episode_len_mean", "env_steps_lifetime")

    def __init__(self, config: RLlibConfig = None, *args: Any, **kwargs: object) -> None:
        own = config if is_native_config(config) else self.search.native(dict(config or {}))
        super().__init__(own, *args, **kwargs)  # type: ignore[call-arg]
        finish_build(self)

    def __repr__(self) -> str:
        """Ray shows it with an error of the constructor, which RLlib's own would then hide."""
        return super().__repr__() if getattr(self, "config", None) else type(self).__name__

    def train(self) -> dict[str, Any]:
        result = super().train()  # type: ignore[misc]
        reported = metrics(result)
        for name, path in self.search.metric_paths.items():
            number = number_at(reported, path)
            result[name] = math.nan if number is None else number
        return result

    @classmethod
    def default_resource_request(cls, config: RLlibConfig) -> object:
        own = config if is_native_config(config) else cls.search.native(config)
        return algorithm_class(cls.search.config.algorithm).default_resource_request(own)


def is_native_config(config: RLlibConfig) -> bool:
    """Whether it is RLlib's own config, as a checkpoint gives it back."""
    if not isinstance(config, Mapping):
        return config is not None and not isinstance(config, ConfigBase)
    callbacks = config.get("callbacks", config.get("callbacks_class"))
    return isinstance(callbacks, type) and issubclass(callbacks, Dispatcher)


def trial_class(search: Search) -> type:
    algo_class = algorithm_class(search.config.algorithm)
    return type(algo_class.__name__, (Trial, algo_class), {"search": search})


def register_with_tune(cls: type) -> None:
    """Tune calls `to_dict` on a param_space whose class is registered here."""
    require_members(Need.CONFIGS)
    if has("tune._Config"):
        owner_named("tune")._Config.register(cls)
