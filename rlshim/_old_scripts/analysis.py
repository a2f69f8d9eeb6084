"""What `tune.run` returns to an old script: folders and checkpoints are paths."""

from __future__ import annotations

import math
import os
from typing import Any

from rlshim._checkpoints.saved_path import SavedPath
from rlshim._helpers import Forwarding
from rlshim._releases.members import name_of
from rlshim._releases.old_members import member_of
from rlshim.errors import ConfigError


class _StandIn(Forwarding):
    """All else is that of Tune's own object."""

    _kind: str
    _native: Any

    def __init__(self, native: Any) -> None:
        vars(self)["_native"] = native

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._native)

    def _forwards(self, name: str) -> bool:
        return name != "_native" and not name.startswith("__")

    def _forwarded(self, name: str) -> Any:
        return member_of(self._native, self._kind, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._native, name, value)

    def __eq__(self, other: object) -> bool:
        return self._native is getattr(other, "_native", other)

    def __hash__(self) -> int:
        return hash(self._native)

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self), (self._native,)

    def __repr__(self) -> str:
        return repr(self._native)


class OldTrial(_StandIn):
    _kind = "trial"

    @property
    def logdir(self) -> str:
        return getattr(self._native, name_of("Trial.path"))

    @property
    def local_dir(self) -> str:
        return os.path.dirname(self.logdir)

    @property
    def checkpoint(self) -> SavedPath | None:
        native = self._native.checkpoint
        return _as_path(getattr(native, "dir_or_data", getattr(native, "value", native)))


class Analysis(_StandIn):
    _kind = "analysis"

    @property
    def trials(self) -> list[OldTrial]:
        return list(map(OldTrial, self._native.trials))

    @property
    def best_trial(self) -> OldTrial | None:
        return _as_trial(self._native.best_trial)

    def get_best_trial(self, *args: Any, **options: Any) -> OldTrial | None:
        return _as_trial(self._native.get_best_trial(*args, **options))

    @property
    def best_logdir(self) -> str | None:
        return self.get_best_logdir()

    def get_best_logdir(self, *args: Any, **options: Any) -> str | None:
        trial = self.get_best_trial(*args, **options)
        return trial.logdir if trial else None

    @property
    def best_checkpoint(self) -> SavedPath | None:
        return self.get_best_checkpoint(self.best_trial)

    def get_best_checkpoint(
        self,
        trial: Any,
        metric: str | None = None,
        mode: str | None = None,
        return_path: bool = True,
    ) -> SavedPath | None:
        """Tune's own asks a cloud for a bucket on some releases."""
        mode = mode or self._native.default_mode
        if mode not in ("min", "max"):
            raise ConfigError(f"mode is {mode!r}. Give 'min' or 'max', here or to tune.run.")
        scored = [
            x for x in self.get_trial_checkpoints_paths(trial, metric) if not math.isnan(x[1])
        ]
        choose = max if mode == "max" else min
        return choose(scored, key=lambda pair: pair[1], default=(None,))[0]

    def get_last_checkpoint(
        self, trial: Any = None, metric: str = "training_iteration", mode: str = "max"
    ) -> SavedPath | None:
        trial = trial or self.get_best_trial(metric, mode)
        return self.get_best_checkpoint(trial, "training_iteration", "max")

    def get_trial_checkpoints_paths(
        self, trial: Any, metric: str | None = None
    ) -> list[tuple[SavedPath, Any]]:
        find = getattr(self._native, name_of("ExperimentAnalysis.get_trial_checkpoints_paths"))
        metric = metric or self._native.default_metric or "training_iteration"
        return [(SavedPath(saved), value) for saved, value in find(self._trial(trial), metric)]

    def _trial(self, given: Any) -> Any:
        """It takes a trial, or its folder."""
        if not isinstance(given, (str, os.PathLike)):
            return getattr(given, "_native", given)
        for trial in self.trials:
            if os.path.abspath(trial.logdir) == os.path.abspath(os.path.expanduser(given)):
                return trial._native
        raise ConfigError(f"{given} is the folder of no trial of this experiment. Pass a trial.")


def _as_trial(native: Any) -> OldTrial | None:
    return None if native is None else OldTrial(native)


def _as_path(checkpoint: Any) -> SavedPath | None:
    return None if checkpoint is None else SavedPath(checkpoint)
