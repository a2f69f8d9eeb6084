"""`metrics`: the numbers of a result under one set of names, also as the flat ones that Tune reads."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import Any, Callable, Dict, Iterable, Iterator, Sequence, Union

from rlshim._releases import rllib_names as keys
from rlshim._stacks.state import EpisodeSummary, LoggedValue
from rlshim._types import Json, MaybeNone
from rlshim.errors import ConfigError

LIFETIME_SUM = "lifetime_sum"
_REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    **{"sum": sum, LIFETIME_SUM: sum, "min": min, "max": max},
    "item": lambda values: values[-1],
}
SECTION = "rlshim"  # of each result
FIGURES = tuple(keys.LEARNING_FIGURES)
TABLES = ("policy_return_mean", "custom", "losses", *FIGURES)
_OF_EACH_EPISODE = ("episode_returns", "episode_lengths")


class Numbers(Dict[str, Union[float, MaybeNone]]):
    """A dict of floats that gives None for a name that it lacks."""

    def __missing__(self, name: str) -> None:
        return None


@dataclass(frozen=True)
class Metrics:
    """Episode metrics cover the episodes that ended in this iteration. What is absent is None."""

    episode_return_mean: float | MaybeNone = None
    episode_return_min: float | MaybeNone = None
    episode_return_max: float | MaybeNone = None
    episode_len_mean: float | MaybeNone = None
    episodes_this_iter: int | MaybeNone = None
    policy_return_mean: Numbers = field(default_factory=Numbers)  # for one agent of the policy
    custom: Numbers = field(default_factory=Numbers)
    env_steps_lifetime: int | MaybeNone = None
    env_steps_this_iter: int | MaybeNone = None
    losses: Numbers = field(default_factory=Numbers)  # each policy's total loss
    training_iteration: int | MaybeNone = None
    time_total_s: float | MaybeNone = None
    evaluation: Metrics | MaybeNone = None  # only in iterations that evaluated
    policy_loss: Numbers = field(default_factory=Numbers)  # these eight are by policy
    value_loss: Numbers = field(default_factory=Numbers)  # in the env's units
    entropy: Numbers = field(default_factory=Numbers)
    kl: Numbers = field(default_factory=Numbers)
    explained_variance: Numbers = field(default_factory=Numbers)
    gradient_norm: Numbers = field(default_factory=Numbers)  # before clipping
    learning_rate: Numbers = field(default_factory=Numbers)
    epsilon: Numbers = field(default_factory=Numbers)
    episode_returns: tuple[float, ...] = ()  # from `evaluate`, in the order in which they ended
    episode_lengths: tuple[int, ...] = ()  # likewise


def metrics(result: Mapping[str, Any]) -> Metrics:
    """Read what `train()` or `evaluate()` returned, or a Tune trial's `last_result`."""
    if not isinstance(result, Mapping):
        raise ConfigError(f"metrics() got {result!r:.80}; it needs the dict that train() returns.")
    if list(result) == ["evaluation"]:  # how some releases' evaluate() wraps it
        result = result["evaluation"]
    own = result.get(SECTION) or {}
    figures = own if "losses" in own else native_figures(result)
    return Metrics(
        **{name: _numbers(figures.get(name)) for name in FIGURES},  # type: ignore[arg-type]
        **{name: tuple(own.get(name, ())) for name in _OF_EACH_EPISODE},  # type: ignore[arg-type]
        **_episode_metrics(own if "episodes_this_iter" in own else _native_episodes(result)),
        env_steps_lifetime=_count(own.get("env_steps_lifetime", lifetime_steps(result))),
        env_steps_this_iter=_count(own.get("env_steps_this_iter", _iteration_steps(result))),
        losses=_numbers(own["losses"] if "losses" in own else native_losses(result)),
        training_iteration=_count(result.get("training_iteration")),
        time_total_s=_number(result.get("time_total_s")),
        evaluation=_evaluation(result, own),
    )


def _first(result: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(None, map(result.get, names)), None)


def _number(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():
        value = value.item()
    return float(value) if isinstance(value, Real) and not math.isnan(value) else None


def _count(value: Any) -> int | None:
    number = _number(value)
    return None if number is None else int(number)


def _numbers(values: Mapping[str, Any] | None) -> Numbers:
    numbers = {name: _number(value) for name, value in (values or {}).items()}
    return Numbers({name: number for name, number in numbers.items() if number is not None})


def _episode_metrics(section: Mapping[str, Any]) -> Json:
    names = ("episode_return_mean", "episode_return_min", "episode_return_max", "episode_len_mean")
    return {
        **{name: _number(section.get(name)) for name in names},
        "episodes_this_iter": _count(section.get("episodes_this_iter")),
        "policy_return_mean": _numbers(section.get("policy_return_mean")),
        "custom": _numbers(section.get("custom")),
    }


def _native_episodes(result: Mapping[str, Any]) -> Json:
    """For results of algorithms that RLlib's own config built."""
    stats = _first(result, keys.SAMPLING) or result
    fresh = _count(_first(stats, keys.EPISODE_COUNT))
    if not fresh:
        return {"episodes_this_iter": 0}
    history = stats.get("hist_stats") or {}
    returns = list(history.get("episode_reward", ()))[-fresh:]
    reported = {"episodes_this_iter": fresh, "policy_return_mean": _native_policy_returns(stats)}
    if returns:
        reported["episode_len_mean"] = fmean(history["episode_lengths"][-fresh:])
        reducers: Json = {"mean": fmean, "min": min, "max": max}
        reported.update({f"episode_return_{name}": f(returns) for name, f in reducers.items()})
    else:
        reported["episode_len_mean"] = stats.get("episode_len_mean")
        for name in (f"episode_return_{reducer}" for reducer in ("mean", "min", "max")):
            reported[name] = stats.get(name, stats.get(name.replace("return", "reward")))
    custom = stats.get("custom_metrics") or {}
    reported["custom"] = {k[: -len("_mean")]: v for k, v in custom.items() if k.endswith("_mean")}
    return reported


def _native_policy_returns(stats: Mapping[str, Any]) -> Mapping[str, Any]:
    if "policy_reward_mean" in stats:
        return stats["policy_reward_mean"]
    # Some releases of the new stack sum over a policy's agents; none says who serves whom.
    sums, agents = (stats.get(f"{k}_episode_returns_mean") or {} for k in ("module", "agent"))
    if len(sums) == 1 and agents:
        return dict.fromkeys(sums, fmean(agents.values()))
    return sums if len(sums) == len(agents) else {}


def lifetime_steps(result: Mapping[str, Any]) -> float | None:
    for place in (result, _first(result, keys.SAMPLING) or {}):
        if place.get(keys.LIFETIME_STEPS):
            return place[keys.LIFETIME_STEPS]
    return result.get(keys.STEPS) or result.get(keys.OLDEST_STEPS)


def _iteration_steps(result: Mapping[str, Any]) -> float | None:
    if keys.LEARNING[0] in result or keys.OLDEST_STEPS not in result:
        return (_first(result, keys.SAMPLING) or {}).get(keys.STEPS)
    return result.get(keys.ITERATION_STEPS)


def learner_stats(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return RLlib's own figures of learning, by policy."""
    by_policy = _first(result, keys.LEARNING) or (result.get("info") or {}).get("learner") or {}
    return {
        policy_id: stats.get("learner_stats", stats)
        for policy_id, stats in by_policy.items()
        if isinstance(stats, Mapping) and not policy_id.startswith(keys.ALL_POLICIES)
    }


def native_losses(result: Mapping[str, Any]) -> dict[str, float | None]:
    losses = {}
    for policy_id, stats in learner_stats(result).items():
        parts = [_number(stats.get(name)) for name in keys.SAC_LOSSES]
        whole = None if None in parts else sum(parts)  # type: ignore[arg-type]
        losses[policy_id] = stats.get(keys.TOTAL_LOSS, whole)
    return losses


def native_figures(result: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Return them by their name in `Metrics`, and then by policy."""
    figures: dict[str, dict[str, float]] = {name: {} for name in FIGURES}
    for policy_id, stats in learner_stats(result).items():
        for figure, names in keys.LEARNING_FIGURES.items():
            numbers = (_number(stats.get(name)) for name in names)
            found = next((number for number in numbers if number is not None), None)
            if found is not None:
                figures[figure][policy_id] = found
    return figures


def _evaluation(result: Mapping[str, Any], own: Mapping[str, Any]) -> Metrics | None:
    if "episodes_this_iter" in own:
        section = own.get("evaluation")
        return Metrics(**_episode_metrics(section)) if section else None
    interval = (result.get("config") or {}).get("evaluation_interval")
    section = _first(result, keys.EVALUATION)
    if not section or (interval and result["training_iteration"] % interval):
        return None  # some releases repeat the last evaluation
    return Metrics(**_episode_metrics(_native_episodes(section)))


def summarise(
    episodes: Sequence[EpisodeSummary], fresh: int, logged: Sequence[LoggedValue]
) -> Json:
    """`fresh` of the episodes ended in this iteration. Absent numbers are NaN here, for Tune."""
    returns = [episode.total for episode in episodes] or [math.nan]
    return {
        "episodes_this_iter": fresh,
        "episode_return_mean": fmean(returns),
        "episode_return_min": min(returns),
        "episode_return_max": max(returns),
        "episode_len_mean": fmean([episode.length for episode in episodes] or [math.nan]),
        "policy_return_mean": _means(
            [{name: (x, 1)} for episode in episodes for name, x in episode.agent_returns]
        ),
        "custom": custom_metrics(episodes, logged),
    }


def figures_beside_episodes(summary: Json | None, users: Json, whole: Json) -> Json | None:
    """Add to an evaluation's summary what the user's function returned, and off-policy estimates."""
    estimates = dict(_flattened(whole.get(keys.ESTIMATES) or {}))
    if not (users or estimates):
        return summary
    summary = summary or summarise([], 0, [])
    for name, number in _flattened(users):
        (field_name, *key) = path_of(name) or ("",)
        if field_name in summary and not key and field_name not in TABLES:
            summary[field_name] = number
        elif not name.startswith(("hist_stats/", *keys.SAMPLING)):
            summary["custom"][name] = number
    summary["custom"].update(estimates)
    return summary


def _flattened(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif (number := _number(value)) is not None:
            yield f"{prefix}{name}", number


def custom_metrics(
    episodes: Sequence[EpisodeSummary], logged: Sequence[LoggedValue]
) -> dict[str, float]:
    """By the mean, unless another reduction was asked for. One name is one metric, however it was logged."""
    means, others = [episode.logged for episode in episodes], defaultdict(list)
    for name, reduction, value in logged:
        if reduction in _REDUCTIONS:
            others[name, reduction].append(value)
        else:
            means.append({name: (value, 1)})
    found = _means(means)
    for (name, reduction), values in others.items():
        if name in found:
            raise ConfigError(
                f"{name!r} is logged both as a {reduction} and in another way. Rename one."
            )
        found[name] = _REDUCTIONS[reduction](values)
    return found


def _means(parts: list[dict[str, tuple[float, int]]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for part in parts:
        for name, (total, count) in part.items():
            totals[name] += total
            counts[name] += count
    return {name: total / counts[name] for name, total in totals.items()}


NUMBERS = [
    f.name
    for f in dataclasses.fields(Metrics)
    if f.name not in (*TABLES, *_OF_EACH_EPISODE, "evaluation")
]
TUNES_OWN = ("training_iteration", "time_total_s")
NOT_EVALUATED = ("env_steps_lifetime", "env_steps_this_iter", "losses", *FIGURES, *TUNES_OWN)


def path_of(name: str) -> tuple[str, ...]:
    """The way into `Metrics` for a metric's name in any release's spelling. It is not checked."""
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


def number_at(reported: Metrics, path: Iterable[str]) -> float | None:
    value: Any = reported
    for part in path:
        value = value[part] if isinstance(value, dict) else getattr(value, part, None)
    return value


def add_columns(result: Json, policies: list[str], *, evaluates: bool) -> None:
    """Each is there from the first result on, if only as NaN: that fixes progress.csv's header."""
    reported = metrics(result)
    for path in _paths(reported, policies, evaluates):
        number, name = number_at(reported, path), "/".join(path)
        result[name] = math.nan if number is None else number
        if number is None:
            result[f"{SECTION}/{name}"] = math.nan
    for name in keys.EXPECTED_BY_TUNE:
        section, _, key = name.rpartition("/")
        if (result.get(section) or {} if section else result).get(key) is None:
            result[name] = result["/".join(path_of(name))]


def _paths(reported: Metrics, policies: list[str], evaluates: bool) -> Iterator[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = [(name,) for name in NUMBERS if name not in TUNES_OWN]
    for table in TABLES:
        evaluated = getattr(reported.evaluation, table, ())
        names = [*getattr(reported, table), *evaluated, *(policies if table != "custom" else ())]
        paths += [(table, name) for name in dict.fromkeys(names)]
    yield from paths
    if evaluates:
        yield from (("evaluation", *path) for path in paths if path[0] not in NOT_EVALUATED)
