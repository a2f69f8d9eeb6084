"""`tune`: Ray Tune over one of rlshim's configs."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, Callable, Iterator, Sequence

from ray import tune as ray_tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, LoggerCallback
from ray.tune.utils import flatten_dict

from rlshim._build.base import copied
from rlshim._build.nodes import check_nodes
from rlshim._config.algorithm_config import AlgorithmConfig
from rlshim._helpers import Parameters, did_you_mean
from rlshim._hooks import Order, hooked
from rlshim._metrics.metrics import (
    NOT_EVALUATED,
    NUMBERS,
    SECTION,
    TABLES,
    TUNES_OWN,
    Metrics,
    metrics,
    number_at,
    path_of,
)
from rlshim._metrics.progress_file import add_row
from rlshim._recording.settings import ESTIMATORS
from rlshim._releases.member_table import Need
from rlshim._releases.members import name_of, require_members
from rlshim._releases.rllib_names import METRIC_FIELDS, OTHER_OLD_RESULTS
from rlshim._releases.settings import DEFAULT_POLICY, SHARED_POLICY
from rlshim._settings import names
from rlshim._settings.names import cleaned
from rlshim._trials.trial import Search, trial_class
from rlshim._tune.arguments import run_arguments
from rlshim._types import Json, Settings
from rlshim.errors import ConfigError


def tune(
    config: AlgorithmConfig,
    stop: Mapping[str, float] | Callable[..., bool],
    *,
    param_space: Mapping[str, Any] | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    **run_options: Any,
) -> Any:
    """Run trials until any `stop` value is reached, and return Tune's ExperimentAnalysis.

    Other keywords are those of `ray.tune.run`, and take the names of `Metrics` too.
    """
    require_members(Need.TUNE)
    search = Search(config.copy().update_from_dict(param_space or {}))
    example = search.example()
    others = {}
    if not callable(stop):
        others = {name: x for name, x in stop.items() if name.split("/")[0] in OTHER_OLD_RESULTS}
        own = {name: limit for name, limit in stop.items() if name not in others}
        stop = limits_of(own, example) if own or not others else _Limits({})
    search.metric_paths = {
        name: path_of(name)
        for name in _metrics_named_in({**run_options, "stop": stop})
        if _is_metric(path_of(name))
    }
    if metric is not None:
        path = _checked_path(metric, example)
        run_options.update(metric="/".join(path if path[0] in TUNES_OWN else (SECTION, *path)))
        search.metric_paths.update({run_options["metric"]: path, metric: path})
        mode = mode or "max"
    check_nodes()
    example.adjustments  # noqa: B018  (refuses bad settings before any trial starts)
    run_options = run_arguments({**run_options, "storage_path": storage_path})
    for logger in (_WholeParams(search), _AllColumns()):
        run_options["callbacks"] = _with_own_logger(run_options.get("callbacks") or [], logger)
    reached, is_tunes_kind = stop, len(Parameters(stop).required) == 2
    rule = stop if is_tunes_kind else lambda trial_id, result: _stops(reached, others, result)
    with contextlib.ExitStack() as hooks:
        for logger in run_options["callbacks"]:
            if isinstance(logger, LoggerCallback) and not isinstance(logger, JsonLoggerCallback):
                show = functools.partial(_with_all_settings, search)
                hooks.enter_context(hooked(logger, "log_trial_start", show, Order.CORRECTION))
        return ray_tune.run(
            trial_class(search), config=search.spaces(), stop=rule, mode=mode, **run_options
        )


def _with_all_settings(search: Search, logger: object, start: Any, /, trial: Any) -> None:
    """MLflow and W&B take a run's parameters from the trial's config as it starts."""
    searched = trial.config
    stated = flatten_dict(copied(search.filled(searched)._current()))
    plain = (bool, int, float, str, list, type(None))
    shown = {
        k: x if isinstance(x, plain) else getattr(x, "__name__", repr(x)) for k, x in stated.items()
    }
    trial.config = {**shown, **searched}
    try:
        start(trial)
    finally:
        trial.config = searched


def _stops(reached: Callable[[Metrics], object], others: Settings, result: Settings) -> bool:
    flat = flatten_dict(result) if others else {}
    return bool(reached(metrics(result))) or any(
        flat.get(k, -math.inf) >= x for k, x in others.items()
    )


class _WholeParams(JsonLoggerCallback):
    """A trial's config holds the searched values alone. Its `params.json` gets all settings."""

    def __init__(self, search: Search) -> None:
        super().__init__()
        self._search = search

    def update_config(self, trial: object, config: Settings) -> None:
        super().update_config(trial, {**copied(self._search.filled(config)._current()), **config})


class _AllColumns(CSVLoggerCallback):
    """A trial's `progress.csv` also gets the columns that its first result lacked."""

    def log_trial_result(self, iteration: int, trial: Any, result: Json) -> None:
        folder = getattr(trial, name_of("Trial.local_path"))
        os.makedirs(folder, exist_ok=True)
        add_row(folder, result)


def _with_own_logger(callbacks: Sequence[object], own: object) -> list[object]:
    """It takes the place of its base class, which Tune adds unless it finds one."""
    base = type(own).__mro__[1]
    is_off = os.environ.get("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS") == "1"
    stock = [each for each in callbacks if type(each) is base]
    others = [each for each in callbacks if each not in stock]
    if (is_off and not stock) or any(isinstance(each, base) for each in others):
        return list(callbacks)
    return [*others, own]


def limits_of(stop: Mapping[str, Any], config: AlgorithmConfig) -> _Limits:
    if not stop:
        raise ConfigError('`stop` is empty. Give a limit, such as {"training_iteration": 10}.')
    return _Limits(
        {
            _checked_path(name, config): cleaned(f"stop[{name!r}]", limit, 0.0)
            for name, limit in stop.items()
        }
    )


def _metrics_named_in(run_options: Settings) -> Iterator[str]:
    """By schedulers, searchers, Stoppers and the score for keeping checkpoints."""
    found = [run_options.get("checkpoint_score_attr")]
    holders = list(run_options.values())
    for holder in holders:
        fields = getattr(holder, "__dict__", {})
        found += map(fields.get, METRIC_FIELDS)
        holders += [fields[name] for name in ("searcher",) if name in fields]
    for given in filter(None, found):
        for name in [given] if isinstance(given, str) else given:
            yield re.sub("^min-", "", name)


def _is_metric(path: tuple[str, ...]) -> bool:
    evaluated = path[:1] == ("evaluation",)
    field, *key = path[evaluated:] or ("",)
    is_known = field in (*NUMBERS, *TABLES) and not (evaluated and field in NOT_EVALUATED)
    return is_known and bool(key) == (field in TABLES)


def _checked_path(name: str, config: AlgorithmConfig) -> tuple[str, ...]:
    """The way to a number in `Metrics`. Raises if that number could never appear."""
    path = path_of(name)
    prefix = path[:1] if path[:1] == ("evaluation",) else ()
    field, key = (*path[len(prefix) :], "", "")[:2]
    if not _is_metric(path):
        known = [n for n in (*NUMBERS, *TABLES) if not (prefix and n in NOT_EVALUATED)]
        forms = {n: "/".join([*prefix, n, *(["<name>"] if n in TABLES else [])]) for n in known}
        raise ConfigError(
            f"No result has the metric {name!r}.{did_you_mean(field, forms, forms)} "
            "Use the names of rlshim.metrics."
        )
    settings = config.to_dict()
    if prefix and not settings.get("evaluation_interval"):
        raise ConfigError(f"{name!r} needs evaluation. Set evaluation(evaluation_interval=1).")
    policies = list(settings.get("policies") or (DEFAULT_POLICY, SHARED_POLICY))
    if field in ("policy_return_mean", "losses") and key not in policies:
        raise ConfigError(f"{name!r} names no policy; the config has {policies}.")
    sources = ("callbacks_class", "custom_evaluation_function", ESTIMATORS, *names.HOOK_FUNCTIONS)
    if field == "custom" and not any(map(settings.get, sources)):
        raise ConfigError(f"{name!r} needs a callback that calls episode.log({key!r}, ...).")
    return path


class _Limits:
    def __init__(self, limits: dict[tuple[str, ...], float]) -> None:
        for path, limit in limits.items():
            if not isinstance(limit, Real):
                raise ConfigError(f"The limit for {'/'.join(path)} is {limit!r}; give a number.")
        self._limits = limits

    def __call__(self, reported: Metrics) -> bool:
        for path, limit in self._limits.items():
            value = number_at(reported, path)
            if value is not None and value >= limit:
                return True
        return False
