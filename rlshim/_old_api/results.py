"""Gives each result the keys of both stacks. What the old stack reports itself stays as it is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, Sequence

from rlshim._metrics.metrics import SECTION, metrics
from rlshim._releases import rllib_names as keys
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import Stack
from rlshim._stacks.state import EpisodeSummary
from rlshim._types import Json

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


def episode_keys(window: Sequence[EpisodeSummary], fresh: int, custom: Mapping[str, Any]) -> Json:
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
    return {
        **found,
        "custom_metrics": {
            f"{k}_{kind}": f(x) for k, x in logged.items() for kind, f in _REDUCERS.items()
        },
        "hist_stats": {"episode_reward": returns, "episode_lengths": lengths, **series},
        "episode_media": dict(media),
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


def add_training_keys(result: Json, episodes_total: int, agent_steps: int) -> None:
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
    result["info"]["num_steps_sampled"] = steps
    if keys.STEPS in result["info"]:
        result["info"][keys.STEPS] = steps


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
    info["learner"] = ByPolicy({**(info.get("learner") or {}), **older})
