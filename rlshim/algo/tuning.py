"""`tune`: Ray Tune over one of rlshim's configs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any, Callable

from ray import tune as ray_tune

from rlshim.algo.trial import Search, trial_class
from rlshim.config.algorithm_config import AlgorithmConfig
from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.policies.requests import SHARED_POLICY
from rlshim.releases.classes import member_name
from rlshim.releases.results import METRIC_NAMES
from rlshim.results.metrics import Metrics, metrics
from rlshim.results.summaries import SECTION
from rlshim.settings import names
from rlshim.settings.context import PROFILE

_TABLES = ("policy_return_mean", "custom", "losses")
_NUMBERS = [f.name for f in dataclasses.fields(Metrics) if f.name not in (*_TABLES, "evaluation")]
_NOT_EVALUATED = ("env_steps_lifetime", "env_steps_this_iter", "losses")
_TUNES_OWN = ("training_iteration", "time_total_s")


def tune(
    config: AlgorithmConfig,
    stop: Mapping[str, float] | Callable[[Metrics], bool],
    *,
    param_space: Mapping[str, Any] | None = None,
    storage_path: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    **run_options: Any,
) -> Any:
    """Run trials until any `stop` value is reached, and return Tune's ExperimentAnalysis.

    `stop` and `metric` use the names of `metrics`, such as "episode_return_mean", "custom/hits" or
    "evaluation/episode_return_mean". Search spaces go wherever a value does: in the config, or in
    `param_space`. Other keywords are those of `ray.tune.run`.
    """
    search = Search(config.copy().update_from_dict(param_space or {}))
    example = search.example()
    if not callable(stop):
        if not stop:
            raise ConfigError('`stop` is empty. Give a limit, such as {"training_iteration": 10}.')
        stop = _Limits({_checked_path(name, example): limit for name, limit in stop.items()})
    if metric is not None:
        path = _checked_path(metric, example)
        run_options.update(metric="/".join(path if path[0] in _TUNES_OWN else (SECTION, *path)))
        mode = mode or "max"
    example.adjustments  # noqa: B018  (refuses bad settings before any trial starts)
    if storage_path is not None:
        location = os.fspath(storage_path)
        if "://" not in location:
            location = os.path.abspath(os.path.expanduser(location))
        run_options[member_name(PROFILE, "tune_storage")] = location
    reached = stop
    return ray_tune.run(
        trial_class(search),
        config=search.spaces(),
        stop=lambda trial_id, result: bool(reached(metrics(result))),
        mode=mode,
        **run_options,
    )


def _checked_path(name: str, config: AlgorithmConfig) -> tuple[str, ...]:
    """The way to a number in `Metrics`. Raises if that number could never appear."""
    path = [METRIC_NAMES.get(part, part) for part in name.split("/") if part != "env_runners"]
    prefix = path[:1] if path[:1] == ["evaluation"] else []
    field, *rest = path[len(prefix) :] or [""]
    key = "/".join(rest)
    known = [n for n in (*_NUMBERS, *_TABLES) if not (prefix and n in _NOT_EVALUATED + _TUNES_OWN)]
    if field not in known or bool(key) != (field in _TABLES):
        forms = {n: "/".join([*prefix, n, *["<name>"] * (n in _TABLES)]) for n in known}
        raise ConfigError(
            f"No result has the metric {name!r}.{did_you_mean(field, forms)} "
            "Use the names of rlshim.metrics."
        )
    settings = config.to_dict()
    if prefix and not settings.get("evaluation_interval"):
        raise ConfigError(f"{name!r} needs evaluation. Set evaluation(evaluation_interval=1).")
    policies = list(settings.get("policies") or ("default_policy", SHARED_POLICY))
    if field in ("policy_return_mean", "losses") and key not in policies:
        raise ConfigError(f"{name!r} names no policy; the config has {policies}.")
    if field == "custom" and not any(map(settings.get, ("callbacks_class", *names.HOOK_FUNCTIONS))):
        raise ConfigError(f"{name!r} needs a callback that calls episode.log({key!r}, ...).")
    return (*prefix, field, key) if key else (*prefix, field)


class _Limits:
    def __init__(self, limits: dict[tuple[str, ...], float]) -> None:
        for path, limit in limits.items():
            if not isinstance(limit, Real):
                raise ConfigError(f"The limit for {'/'.join(path)} is {limit!r}; give a number.")
        self._limits = limits

    def __call__(self, figures: Metrics) -> bool:
        for path, limit in self._limits.items():
            value: Any = figures
            for part in path:
                value = value[part] if isinstance(value, dict) else getattr(value, part, None)
            if value is not None and value >= limit:
                return True
        return False
