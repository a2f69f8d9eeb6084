"""`metrics`: the numbers of a result, under one set of names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import Any, Dict, Optional

from rlshim.errors import ConfigError
from rlshim.training.summaries import SECTION

_RENAMED = {"env_runner_results": "env_runners", "evaluation_results": "evaluation"}
_SAC_LOSSES = ("actor_loss", "critic_loss", "alpha_loss")


class Numbers(Dict[str, Optional[float]]):
    """A dict of floats that gives None for a name that it lacks."""

    def __missing__(self, name: str) -> None:
        return None


@dataclass(frozen=True)
class Metrics:
    """Episode figures cover the episodes that ended in this iteration. What is absent is None."""

    episode_return_mean: float | None = None
    episode_return_min: float | None = None
    episode_return_max: float | None = None
    episode_len_mean: float | None = None
    episodes_this_iter: int | None = None
    policy_return_mean: Numbers = field(default_factory=Numbers)  # for one agent of the policy
    custom: Numbers = field(default_factory=Numbers)
    env_steps_lifetime: int | None = None
    env_steps_this_iter: int | None = None
    losses: Numbers = field(default_factory=Numbers)  # each policy's total loss
    training_iteration: int | None = None
    time_total_s: float | None = None
    evaluation: Metrics | None = None  # only in iterations that evaluated


def metrics(result: Mapping[str, Any]) -> Metrics:
    """Read what `train()` or `evaluate()` returned, or a Tune trial's `last_result`."""
    if not isinstance(result, Mapping):
        raise ConfigError(f"metrics() got {result!r:.80}; it needs the dict that train() returns.")
    if list(result) == ["evaluation"]:  # how some releases' evaluate() wraps it
        result = result["evaluation"]
    result = {_RENAMED.get(key, key): value for key, value in result.items()}
    own = result.get(SECTION) or {}
    return Metrics(
        **_episode_figures(own if "episodes_this_iter" in own else _native_episodes(result)),
        env_steps_lifetime=_count(own.get("env_steps_lifetime", lifetime_steps(result))),
        env_steps_this_iter=_count(own.get("env_steps_this_iter", _iteration_steps(result))),
        losses=_numbers(own["losses"] if "losses" in own else native_losses(result)),
        training_iteration=_count(result.get("training_iteration")),
        time_total_s=_number(result.get("time_total_s")),
        evaluation=_evaluation(result, own),
    )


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


def _episode_figures(section: Mapping[str, Any]) -> dict[str, Any]:
    names = ("episode_return_mean", "episode_return_min", "episode_return_max", "episode_len_mean")
    return {
        **{name: _number(section.get(name)) for name in names},
        "episodes_this_iter": _count(section.get("episodes_this_iter")),
        "policy_return_mean": _numbers(section.get("policy_return_mean")),
        "custom": _numbers(section.get("custom")),
    }


def _native_episodes(result: Mapping[str, Any]) -> dict[str, Any]:
    """For results of algorithms that RLlib's own config built."""
    sections = ("env_runners", "env_runner_results", "sampler_results")
    stats = next(filter(None, map(result.get, sections)), result)
    fresh = _count(stats.get("episodes_this_iter", stats.get("num_episodes")))
    if not fresh:
        return {"episodes_this_iter": 0}
    history = stats.get("hist_stats") or {}
    returns = list(history.get("episode_reward", ()))[-fresh:]
    figures = {"episodes_this_iter": fresh, "policy_return_mean": _native_policy_returns(stats)}
    if returns:
        figures["episode_len_mean"] = fmean(history["episode_lengths"][-fresh:])
        reducers: dict[str, Any] = {"mean": fmean, "min": min, "max": max}
        figures.update({f"episode_return_{name}": f(returns) for name, f in reducers.items()})
    else:
        figures["episode_len_mean"] = stats.get("episode_len_mean")
        for name in (f"episode_return_{reducer}" for reducer in ("mean", "min", "max")):
            figures[name] = stats.get(name, stats.get(name.replace("return", "reward")))
    custom = stats.get("custom_metrics") or {}
    figures["custom"] = {k[: -len("_mean")]: v for k, v in custom.items() if k.endswith("_mean")}
    return figures


def _native_policy_returns(stats: Mapping[str, Any]) -> Mapping[str, Any]:
    if "policy_reward_mean" in stats:
        return stats["policy_reward_mean"]
    # Some releases of the new stack sum over a policy's agents; none says who serves whom.
    sums, agents = (stats.get(f"{k}_episode_returns_mean") or {} for k in ("module", "agent"))
    if len(sums) == 1 and agents:
        return dict.fromkeys(sums, fmean(agents.values()))
    return sums if len(sums) == len(agents) else {}


def lifetime_steps(result: Mapping[str, Any]) -> Any:
    for place in (result, result.get("env_runners") or {}):
        if place.get("num_env_steps_sampled_lifetime"):
            return place["num_env_steps_sampled_lifetime"]
    return result.get("num_env_steps_sampled") or result.get("timesteps_total")


def _iteration_steps(result: Mapping[str, Any]) -> Any:
    if "learners" in result or "timesteps_total" not in result:
        return (result.get("env_runners") or {}).get("num_env_steps_sampled")
    return result.get("num_env_steps_sampled_this_iter")


def native_losses(result: Mapping[str, Any]) -> dict[str, Any]:
    losses = {}
    by_policy = result.get("learners") or result.get("learner_results")
    for policy_id, stats in (by_policy or (result.get("info") or {}).get("learner") or {}).items():
        if isinstance(stats, Mapping) and not policy_id.startswith("__all"):
            stats = stats.get("learner_stats", stats)
            parts = [_number(stats.get(name)) for name in _SAC_LOSSES]
            whole = None if None in parts else sum(parts)  # type: ignore[arg-type]
            losses[policy_id] = stats.get("total_loss", whole)
    return losses


def _evaluation(result: Mapping[str, Any], own: Mapping[str, Any]) -> Metrics | None:
    if "episodes_this_iter" in own:
        section = own.get("evaluation")
        return Metrics(**_episode_figures(section)) if section else None
    interval = (result.get("config") or {}).get("evaluation_interval")
    if not result.get("evaluation") or (interval and result["training_iteration"] % interval):
        return None  # some releases repeat the last evaluation
    return Metrics(**_episode_figures(_native_episodes(result["evaluation"])))
