"""The algorithm as a Tune trial: it gets the searched values, and translates them itself."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, Mapping

from rlshim.checkpoints import league, live, native
from rlshim.checkpoints.manifest import TRIAL_COUNTS
from rlshim.checkpoints.repairs import readable_simplex, restorable_path
from rlshim.checkpoints.saved_config import write_config
from rlshim.checkpoints.stored import Stored
from rlshim.config.search import Search
from rlshim.releases.rllib import algorithm_class
from rlshim.results.columns import number_at
from rlshim.results.dispatch import Dispatcher
from rlshim.results.metrics import metrics
from rlshim.results.recorder import finish_build, recorder_of, restoring
from rlshim.settings.context import PROFILE


class Trial:
    """The first base of a subclass of RLlib's algorithm."""

    search: Search
    iteration: int
    _progress_metrics = ("episode_return_mean", "episode_len_mean", "env_steps_lifetime")

    def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
        own = config if _is_rllibs(config) else self.search.native(config or {})
        super().__init__(own, *args, **kwargs)  # type: ignore[call-arg]
        finish_build(self)

    def train(self) -> dict[str, Any]:
        result = super().train()  # type: ignore[misc]
        figures = metrics(result)
        for name, path in self.search.metric_paths.items():
            number = number_at(figures, path)
            result[name] = math.nan if number is None else number
        return result

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        write_config(self, checkpoint_dir)
        league.write(self, checkpoint_dir)
        recorder: Any = recorder_of(self)
        counts = {"iteration": self.iteration, "env_steps": recorder.steps_before}
        Path(checkpoint_dir, TRIAL_COUNTS).write_text(
            json.dumps({**counts, "policies": live.descriptions(self)})
        )
        return super().save_checkpoint(checkpoint_dir)  # type: ignore[misc]

    def load_checkpoint(self, checkpoint: str) -> None:
        recorder: Any = recorder_of(self)
        if recorder.is_restoring:  # rlshim.restore does the rest
            super().load_checkpoint(checkpoint)  # type: ignore[misc]
            return
        folder = Path(checkpoint) if os.path.isdir(checkpoint) else Path(checkpoint).parent
        saved_league = league.read(self, folder)
        if saved_league:
            league.apply(self, saved_league)
        with restoring(self), readable_simplex(self), restorable_path(folder) as path:
            super().load_checkpoint(path if PROFILE.restores_from_file else checkpoint)  # type: ignore[misc]
        native.resume(self, Stored(folder), saved_league)

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        own = config if _is_rllibs(config) else cls.search.native(config)
        return algorithm_class(cls.search.config.algorithm).default_resource_request(own)


def _is_rllibs(config: Any) -> bool:
    """Whether it is RLlib's own config, as a checkpoint gives it back."""
    if not isinstance(config, Mapping):
        return config is not None
    callbacks = config.get("callbacks", config.get("callbacks_class"))
    return isinstance(callbacks, type) and issubclass(callbacks, Dispatcher)


def trial_class(search: Search) -> type:
    algo_class = algorithm_class(search.config.algorithm)
    return type(algo_class.__name__, (Trial, algo_class), {"search": search})
