"""Writes results into an algorithm's log folder, as RLlib did up to some release."""

from __future__ import annotations

import json
import math
import os
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from ray.tune.logger import LoggerCallback
from ray.tune.utils import flatten_dict
from ray.tune.utils.util import SafeFallbackEncoder
from tensorboardX import SummaryWriter

from rlshim._metrics.progress_file import add_row
from rlshim._types import Json


class Logger:
    """The base of a logger for `logger_creator` or `logger_config`."""

    def __init__(self, config: Any, logdir: str, trial: object = None) -> None:
        self.config, self.logdir, self.trial = config, logdir, trial
        self._init()

    def _init(self) -> None: ...

    def on_result(self, result: Json) -> None: ...

    def update_config(self, config: Any) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


NoopLogger = Logger


class UnifiedLogger(Logger):
    """`params.json`, `result.json`, `progress.csv` and TensorBoard's events."""

    def __init__(
        self, config: Any, logdir: str, trial: object = None, loggers: list[type] | None = None
    ) -> None:
        os.makedirs(logdir, exist_ok=True)
        super().__init__(config, logdir, trial)
        self._others = None if loggers is None else [cls(config, logdir, trial) for cls in loggers]
        self._events: Any = None

    def on_result(self, result: Json) -> None:
        if self._others is not None:
            for logger in self._others:
                logger.on_result(result)
            return
        folder, numbers = Path(self.logdir), {k: x for k, x in result.items() if k != "config"}
        if self._events is None:
            (folder / "params.json").write_text(
                json.dumps(result.get("config"), cls=SafeFallbackEncoder)
            )
            self._events = SummaryWriter(self.logdir)
        with (folder / "result.json").open("a") as stream:
            print(json.dumps(result, cls=SafeFallbackEncoder), file=stream)
        flat = flatten_dict(numbers, delimiter="/")
        add_row(self.logdir, result)
        for name, value in flat.items():
            self._add_event(f"ray/tune/{name}", value, result["timesteps_total"])
        self._events.flush()

    def _add_event(self, name: str, value: Any, step: int) -> None:
        if isinstance(value, Real) and math.isfinite(value):
            self._events.add_scalar(name, value, step)
        elif "/hist_stats/" in name and len(value) and np.isfinite(value).all():
            self._events.add_histogram(name, np.array(value), step)

    def close(self) -> None:
        for each in (*(self._others or ()), *filter(None, [self._events])):
            each.close()


class LegacyLoggerCallback(LoggerCallback):
    """Gives each trial of Tune one logger of each of these classes."""

    def __init__(self, logger_classes: list[type]) -> None:
        self._classes = list(logger_classes)
        self._loggers: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Any) -> None:
        trial.init_local_path()
        own = [cls(trial.config, trial.local_path, trial) for cls in self._classes]
        self._loggers.setdefault(trial.trial_id, own)

    def log_trial_result(self, iteration: int, trial: Any, result: Json) -> None:
        for logger in self._loggers[trial.trial_id]:
            logger.on_result(result)

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        for logger in self._loggers.pop(trial.trial_id, ()):
            logger.close()
