"""Ray's `tune`, `air` and `train` as old scripts use them, with rlshim's algorithms behind their names."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import Any, Callable

from ray import tune as ray_tune
from ray.tune.utils import flatten_dict

from rlshim._build.base import ConfigBase, copied
from rlshim._config.algorithm_config import AlgorithmConfig
from rlshim._helpers import Forwarding, Parameters, did_you_mean
from rlshim._old_scripts.algorithms import CLASSES
from rlshim._old_scripts.analysis import Analysis
from rlshim._releases.members import has
from rlshim._releases.old_members import members, route_for
from rlshim._releases.rllib_names import LATE_RESULTS, spelling_of
from rlshim._releases.support import ALGORITHMS
from rlshim._settings.context import PROFILE
from rlshim._settings.names import without_mark
from rlshim._tune.arguments import run_arguments
from rlshim._types import Settings
from rlshim.errors import ConfigError


def get_trainable_cls(name: str) -> Any:
    """For a name of one of RLlib's algorithms, a class that takes any release's settings."""
    if name in CLASSES:
        return CLASSES[name]
    return (
        AlgorithmConfig(name).algo_class
        if name in ALGORITHMS
        else ray_tune.registry.get_trainable_cls(name)
    )


def report(metrics: Settings | None = None, *, checkpoint: object = None, **more: Any) -> None:
    module, _, name = spelling_of(PROFILE, "tune_report").partition(":")
    own, values = getattr(importlib.import_module(module), name), {**(metrics or {}), **more}
    if Parameters(own).takes_any_keyword:
        own(**values)
    else:
        own(values, checkpoint=checkpoint)


def _trainable(given: Any) -> Any:
    if isinstance(given, str):
        return get_trainable_cls(given) if given in ALGORITHMS else given
    if isinstance(given, type) or not callable(given) or "reporter" not in Parameters(given).names:
        return given

    def with_reporter(config: Settings) -> object:
        return given(config, reporter=report)

    with_reporter.__name__ = getattr(given, "__name__", "trainable")
    vars(with_reporter).update(vars(given))  # such as the resources that it asks for
    return with_reporter


def _plain(config: Any) -> Settings:
    return copied(
        config._current() if isinstance(config, ConfigBase) else without_mark(config or {})
    )


def run(
    run_or_experiment: Any, name: str | None = None, *, config: Any = None, **options: Any
) -> Any:
    is_dict = config is None or isinstance(config, (dict, ConfigBase))
    arguments = run_arguments(_watching_stop({**options, "name": name}))
    config = _plain(config) if is_dict else config
    return Analysis(ray_tune.run(_trainable(run_or_experiment), config=config, **arguments))


class _StopWatcher(ray_tune.Callback):
    """Tune passes over a rule whose key no result has, and the trial then never stops."""

    def __init__(self, rules: Settings) -> None:
        self._names = [name for name in rules if not name.startswith(LATE_RESULTS)]

    def on_trial_result(self, *, result: Settings, **_: Any) -> None:
        flat = flatten_dict(result)
        for name in self._names:
            if name not in flat:
                is_old = name in members("result")
                advice = f" {route_for('result', name)}." if is_old else did_you_mean(name, flat)
                raise ConfigError(f"`stop` names {name!r}, which the results lack.{advice}")


def _watching_stop(options: Settings) -> Settings:
    if not isinstance(options.get("stop"), dict):
        return options
    return {
        **options,
        "callbacks": [*(options.get("callbacks") or ()), _StopWatcher(options["stop"])],
    }


def _analysis(folder: Any, *args: Any, **options: Any) -> Analysis:
    folder = folder if "://" in str(folder) else os.path.abspath(os.path.expanduser(folder))
    return Analysis(ray_tune.ExperimentAnalysis(folder, *args, **options))


def _with_our_algorithms(own: Callable[..., object], *args: Any, **options: Any) -> Any:
    """For `Tuner` and `Tuner.restore`."""
    if "trainable" in options:
        options["trainable"] = _trainable(options["trainable"])
    if isinstance(options.get("param_space"), (dict, ConfigBase)):
        options["param_space"] = _plain(options["param_space"])
    return own(*map(_trainable, args), **options)


def _tuner() -> Callable[..., object]:
    own = ray_tune.Tuner
    tuner = functools.partial(_with_our_algorithms, own)
    vars(tuner).update(restore=functools.partial(_with_our_algorithms, own.restore))
    if has("Tuner.can_restore"):
        vars(tuner).update(can_restore=own.can_restore)
    return tuner


def _from_configs(name: str) -> Any:
    return getattr(importlib.import_module(spelling_of(PROFILE, "tune_configs")), name)


def _run_config(*args: Any, **options: Any) -> Any:
    storage = {x: options.pop(x) for x in ("local_dir", "storage_path") if options.get(x)}
    if options.get("storage_filesystem") is None:
        storage = run_arguments(storage)
    return _from_configs("RunConfig")(*args, **_watching_stop({**options, **storage}))


class _Module(Forwarding):
    """Any other name is that of Ray's own module."""

    def __init__(self, home: str, name: str, **own: Callable[..., object]) -> None:
        self._home, self._name = home, name
        vars(self).update(own, report=report, RunConfig=_run_config)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (sys.modules[self._home], self._name)

    def _forwarded(self, name: str) -> Any:
        if name in ("CheckpointConfig", "FailureConfig"):
            return _from_configs(name)
        if name == "Tuner":
            return _tuner()
        return getattr(importlib.import_module(f"ray.{self._name}"), name)


def modules_of_tune(home: str) -> tuple[_Module, _Module, _Module]:
    """Return `tune`, `air` and `train`, which pickle as members of the module `home`."""
    analyses = dict.fromkeys(("Analysis", "ExperimentAnalysis"), _analysis)
    tune = _Module(home, "tune", run=run, function=lambda function: function, **analyses)
    return tune, _Module(home, "air"), _Module(home, "train")
