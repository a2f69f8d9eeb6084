"""The algorithm as a Tune trial: it gets the searched values, and translates them itself."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Iterator, Mapping

from rlshim.checkpoints.manifest import TRIAL_COUNTS
from rlshim.checkpoints.saved_config import write_config
from rlshim.config.algorithm_config import AlgorithmConfig
from rlshim.results.recorder import recorder_of
from rlshim.stacks import stack_of


class Search:
    """A config with search spaces in it. A trial's config holds their values, by path."""

    def __init__(self, config: AlgorithmConfig) -> None:
        self.config = config
        self._paths = {"/".join(map(str, path)): path for path, _ in self._found()}

    def _found(self) -> Iterator[tuple[tuple[Any, ...], Any]]:
        return _search_spaces(self.config.to_dict())

    def spaces(self) -> dict[str, Any]:
        return {name: space for name, (_, space) in zip(self._paths, self._found())}

    def example(self) -> AlgorithmConfig:
        return self._filled({name: _one_value(space) for name, space in self.spaces().items()})

    def is_trial_config(self, config: object) -> bool:
        """Not so for RLlib's own config, which a checkpoint gives back."""
        return isinstance(config, dict) and "env" not in config.keys() - self._paths.keys()

    def native(self, values: Mapping[str, Any]) -> Any:
        config = self._filled(values).to_native()
        for key in values.keys() - self._paths.keys():  # what Tune adds for its own use
            if isinstance(config, dict):
                config[key] = values[key]
            else:
                setattr(config, key, values[key])
        return config

    def _filled(self, values: Mapping[str, Any]) -> AlgorithmConfig:
        filled = self.config.to_dict()
        for name, path in self._paths.items():
            place = filled
            for key in path[:-1]:
                place = place[key]
            place[path[-1]] = values[name]
        return self.config.copy().update_from_dict(filled)


def _search_spaces(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    is_grid = isinstance(value, dict) and list(value) == ["grid_search"]
    if is_grid or (type(value).__module__.startswith("ray.tune") and hasattr(value, "sample")):
        yield path, value
    elif type(value) in (dict, list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _search_spaces(part, (*path, key))


def _one_value(space: Any) -> Any:
    return space["grid_search"][0] if isinstance(space, dict) else space.sample()


class Trial:
    """The first base of a subclass of RLlib's algorithm."""

    search: Search
    iteration: int

    def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
        native = self.search.native(config) if self.search.is_trial_config(config) else config
        super().__init__(native, *args, **kwargs)  # type: ignore[call-arg]

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        write_config(self, checkpoint_dir)
        recorder: Any = recorder_of(self)
        counts = {"iteration": self.iteration, "env_steps": recorder.steps_before}
        Path(checkpoint_dir, TRIAL_COUNTS).write_text(json.dumps(counts))
        return super().save_checkpoint(checkpoint_dir)  # type: ignore[misc]

    def load_checkpoint(self, checkpoint: str) -> None:
        super().load_checkpoint(checkpoint)  # type: ignore[misc]
        folder = Path(checkpoint) if os.path.isdir(checkpoint) else Path(checkpoint).parent
        if (folder / TRIAL_COUNTS).is_file():  # so that a resumed trial still meets its limit
            counts = json.loads((folder / TRIAL_COUNTS).read_bytes())
            stack_of(self).resume(self, counts["iteration"], counts["env_steps"])
            recorder: Any = recorder_of(self)
            recorder.resume(self, counts["env_steps"], counts["iteration"])

    @classmethod
    def default_resource_request(cls, config: Mapping[str, Any]) -> Any:
        return cls.search.config.algo_class.default_resource_request(cls.search.native(config))


def trial_class(search: Search) -> type:
    algo_class = search.config.algo_class
    return type(algo_class.__name__, (Trial, algo_class), {"search": search})
