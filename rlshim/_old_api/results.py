"""Gives each result the keys of both stacks. What the old stack reports itself stays as it is."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, Sequence

from rlshim._build.base import write_as_dict
from rlshim._metrics.metrics import SECTION, Metrics, metrics
from rlshim._releases import rllib_names as keys
from rlshim._releases.old_members import members, refusal
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import Stack
from rlshim._stacks.state import EpisodeSummary
from rlshim._types import Json, RLlibConfig
from rlshim.errors import UnsupportedError

_REDUCERS: Json = {"mean": fmean, "min": min, "max": max}
_TABLES = ("custom_metrics", "hist_stats", "episode_media")


class ByPolicy(dict):  # type: ignore[type-arg]
    """A lone policy also answers to RLlib's usual name."""

    def __missing__(self, policy_id: str) -> Any:
        policies = [name for name in self if not name.startswith(keys.ALL_POLICIES)]
        if policy_id != DEFAULT_POLICY or len(policies) != 1:
            raise KeyError(policy_id)
        return self[policies[0]]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def episode_keys(
    window: Sequence[EpisodeSummary], fresh: int, custom: Mapping[str, Any], config: RLlibConfig
) -> Json:
    """Over the episodes of the smoothing window. `custom` adds what was logged outside of episodes."""
    returns, lengths = [x.total for x in window], [x.length for x in window]
    by_policy, logged, series, media = (defaultdict(list) for _ in range(4))  # type: ignore[var-annotated]
    for episode in window:
        for policy_id, value in episode.agent_returns:
            by_policy[policy_id].append(value)
        for name, (total, count) in episode.logged.items():
            logged[name].append(total / count)
        for name, values in episode.hist_data.items():
            series[name] += list(values)
    for episode in window[len(window) - fresh :]:
        for name, value in episode.media.items():
            media[name].append(value)
    logged.update({name: [x] for name, x in custom.items() if name not in logged})
    found = {"episode_len_mean": fmean(lengths or [math.nan]), "episodes_this_iter": fresh}
    for kind, reduce in _REDUCERS.items():
        found[f"episode_reward_{kind}"] = reduce(returns or [math.nan])
        found[f"policy_reward_{kind}"] = {name: reduce(x) for name, x in by_policy.items()}  # type: ignore[assignment]
    series.update({f"policy_{k}_reward": x for k, x in by_policy.items() if k != DEFAULT_POLICY})
    reduced = {f"{k}_{kind}": f(x) for k, x in logged.items() for kind, f in _REDUCERS.items()}
    keeps_each = config.get("keep_per_episode_custom_metrics")
    return {
        **found,
        "custom_metrics": {**reduced, **logged} if keeps_each else reduced,
        "hist_stats": {"episode_reward": returns, "episode_lengths": lengths, **series},
        "episode_media": dict(media),
    }


def keys_of_unseen_episodes(reported: Metrics) -> Json:
    """For envs in processes of their own, RLlib's figures are all that there is."""
    figures = {f"episode_reward_{x}": getattr(reported, f"episode_return_{x}") for x in _REDUCERS}
    figures["episode_len_mean"] = reported.episode_len_mean
    return {
        **{name: math.nan if x is None else x for name, x in figures.items()},
        "episodes_this_iter": reported.episodes_this_iter,
        "policy_reward_mean": dict(reported.policy_return_mean),
    }


def add_episode_keys(section: Json, own: Json, stack: Stack) -> None:
    """To a result of training or of evaluation."""
    sampling = section.setdefault(keys.SAMPLING[0], {})
    native = {k: x for name in keys.SAMPLING[::-1] for k, x in (section.get(name) or {}).items()}
    for name, value in own.items():
        given = section.get(name, native.get(name, value))
        if (
            not stack.traits.reports_old_keys
        ):  # it means something else by these names, or miscounts them
            given = {**(section.get(name) or {}), **value} if name in _TABLES else value
        section[name] = {**value, **(given or {})} if name in _TABLES else given
        if name.startswith("policy_"):
            section[name] = ByPolicy(section[name])
    # Some releases report an iteration's last episode in the next one.
    section["episodes_this_iter"] = own["episodes_this_iter"] or section["episodes_this_iter"]
    section.setdefault(keys.SAMPLING[-1], {name: section[name] for name in own})
    todays = {f"episode_return_{kind}": section[f"episode_reward_{kind}"] for kind in _REDUCERS}
    todays.update(
        episode_len_mean=section["episode_len_mean"], num_episodes=own["episodes_this_iter"]
    )
    todays.update(module_episode_returns_mean=dict(section["policy_reward_mean"]))
    sampling.update({name: x for name, x in todays.items() if name not in sampling})


def add_training_keys(result: Json, episodes_total: int, agent_steps: int, algorithm: str) -> None:
    steps, sampling = metrics(result).env_steps_lifetime, result[keys.SAMPLING[0]]
    counts = dict.fromkeys((keys.OLDEST_STEPS, keys.STEPS, keys.LIFETIME_STEPS), steps)
    counts[keys.ITERATION_STEPS] = result[SECTION]["env_steps_this_iter"]
    result.update(counts)
    result.update(dict.fromkeys((keys.OLDEST_AGENT_STEPS, keys.AGENT_STEPS), agent_steps))
    # Some releases count anew after a restore.
    result["episodes_total"] = max(episodes_total, result.get("episodes_total") or 0)
    sampling[keys.LIFETIME_STEPS] = steps
    sampling.setdefault("num_episodes_lifetime", result["episodes_total"])
    _add_learner_keys(result)
    _add_counters(result, replays=algorithm in ("DQN", "SAC"))


def _add_counters(result: Json, *, replays: bool) -> None:
    """A step of an on-policy batch counts as trained once, however many epochs there are."""
    info, steps = result["info"], result[keys.STEPS]
    trained = steps, result[keys.AGENT_STEPS], result[keys.ITERATION_STEPS]
    if replays:
        learners: Json = next(filter(None, map(result.get, keys.LEARNING)), {})
        common: Json = next((x for k, x in learners.items() if k.startswith(keys.ALL_POLICIES)), {})
        trained = tuple(common.get(name, 0) for name in keys.REPLAYED_STEPS)
    # Some releases' new stack has these keys too, and leaves them at 0.
    reports = () if any(map(result.get, keys.LEARNING)) else (info, result)
    env_steps, agent_steps, latest = (
        next((x[name] for name in names for x in reports if name in x), own)
        for names, own in zip(keys.TRAINED_STEPS, trained)
    )
    counters = {keys.STEPS: steps, keys.AGENT_STEPS: result[keys.AGENT_STEPS]}
    counters.update({keys.TRAINED_STEPS[0][0]: env_steps, keys.TRAINED_STEPS[1][0]: agent_steps})
    result.update(counters, counters={**(result.get("counters") or {}), **counters})
    result.update(dict.fromkeys(keys.TRAINED_STEPS[2], latest))
    info.update(counters, num_steps_sampled=steps, num_steps_trained=env_steps)


def _add_learner_keys(result: Json) -> None:
    info = result["info"] = result.get("info") or {}
    native = next(filter(None, map(result.get, keys.LEARNING)), None) or info.get("learner") or {}
    by_policy = {
        k: x
        for k, x in native.items()
        if isinstance(x, Mapping) and not k.startswith(keys.ALL_POLICIES)
    }
    result.setdefault(
        keys.LEARNING[0], {k: dict(x.get("learner_stats", x)) for k, x in by_policy.items()}
    )
    older = {
        k: x if "learner_stats" in x else {**x, "learner_stats": dict(x)}
        for k, x in by_policy.items()
    }
    if not info.get("learner"):
        older = {k: {"learner_stats": x["learner_stats"]} for k, x in older.items()}
    for policy_id, own in older.items():
        stats = own["learner_stats"]
        ours = {
            old: result[SECTION].get(x, {}).get(policy_id) for old, x in keys.OLD_FIGURES.items()
        }
        ours.update({old: stats.get(name) for old, name in keys.OLD_COEFFICIENTS.items()})
        stats.update({k: x for k, x in ours.items() if x is not None and k not in stats})
    info["learner"] = ByPolicy({**(info.get("learner") or {}), **older})


class _Result(dict):  # type: ignore[type-arg]
    """A key that only an old Ray's results had is refused with a route."""

    _path = ""

    def __missing__(self, name: str) -> Any:
        path = f"{self._path}{name}"
        if any(old == path or old.startswith(f"{path}/") for old in members("result")):
            raise _MissingKey(str(refusal("result", path)))
        raise KeyError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _MissingKey(UnsupportedError, KeyError):
    pass


write_as_dict(_Result)


def with_routes(section: Json, path: str = "") -> Json:
    result = _Result(section) if type(section) is dict else section
    if type(result) is _Result:
        result._path = path
    for name, inner in section.items():
        below = f"{path}{name}/"
        if isinstance(inner, dict) and below in _sections():
            result[name] = with_routes(inner, below)
    return result


@functools.lru_cache(maxsize=None)
def _sections() -> set[str]:
    return {old[: i + 1] for old in members("result") for i, x in enumerate(old) if x == "/"}
