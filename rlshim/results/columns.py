"""The figures of `metrics` as flat names, which is how Tune reads a result."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Iterable, Iterator

from rlshim.releases import results as keys
from rlshim.results.metrics import Metrics, metrics
from rlshim.results.summaries import SECTION

TABLES = ("policy_return_mean", "custom", "losses")
NUMBERS = [f.name for f in dataclasses.fields(Metrics) if f.name not in (*TABLES, "evaluation")]
TUNES_OWN = ("training_iteration", "time_total_s")
NOT_EVALUATED = ("env_steps_lifetime", "env_steps_this_iter", "losses", *TUNES_OWN)


def path_of(name: str) -> tuple[str, ...]:
    """The way into `Metrics` for a figure's name in any release's spelling. It is not checked."""
    parts = [part for part in name.split("/") if part not in (*keys.SAMPLING, SECTION)]
    depth = 2 if parts and parts[0] in keys.EVALUATION else 1
    head = [
        "evaluation" if part in keys.EVALUATION else keys.METRIC_NAMES.get(part, part)
        for part in parts[:depth]
    ]
    key = "/".join(parts[depth:])
    if "custom_metrics" in parts and key.endswith("_mean"):
        key = key[: -len("_mean")]
    return (*head, key) if key else tuple(head)


def number_at(figures: Metrics, path: Iterable[str]) -> float | None:
    value: Any = figures
    for part in path:
        value = value[part] if isinstance(value, dict) else getattr(value, part, None)
    return value


def add_columns(result: dict[str, Any], policies: list[str], *, evaluates: bool) -> None:
    """Each is there from the first result on, if only as NaN: that fixes progress.csv's header."""
    figures = metrics(result)
    for path in _paths(figures, policies, evaluates):
        number, name = number_at(figures, path), "/".join(path)
        result[name] = math.nan if number is None else number
        if number is None:
            result[f"{SECTION}/{name}"] = math.nan
    for name in keys.EXPECTED_BY_TUNE:
        section, _, key = name.rpartition("/")
        if (result.get(section) or {} if section else result).get(key) is None:
            result[name] = result["/".join(path_of(name))]


def _paths(figures: Metrics, policies: list[str], evaluates: bool) -> Iterator[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = [(name,) for name in NUMBERS if name not in TUNES_OWN]
    for table in TABLES:
        evaluated = getattr(figures.evaluation, table, ())
        names = [*getattr(figures, table), *evaluated, *(policies if table != "custom" else ())]
        paths += [(table, name) for name in dict.fromkeys(names)]
    yield from paths
    if evaluates:
        yield from (("evaluation", *path) for path in paths if path[0] not in NOT_EVALUATED)
