"""Replay buffers, exploration and SAC's learning rates, which each stack spells in its own way."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from rlshim.errors import ConfigError
from rlshim.releases.settings import SAC_RATES, native_key
from rlshim.training.names import asks_for_nothing, unknown_name
from rlshim.training.target import PROFILE, Target

_BUFFERS = {
    f"{many}{prioritized}{episodes}ReplayBuffer"
    for many in ("", "MultiAgent")
    for prioritized in ("", "Prioritized")
    for episodes in ("", "Episode")
}
_NEUTRAL_BUFFER_KEYS = {
    "_enable_replay_buffer_api": (True, False),
    "replay_sequence_length": (1,),
    "worker_side_prioritization": (False,),
}
_EPSILON_GREEDY = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10000}
_SAC_UNUSED_RATES = (None, 0.0001, 0.001)  # defaults of `lr` that SAC never read


def translate_replay(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    if not target.has("replay_buffer_config"):
        return
    given = dict(todo.pop("replay_buffer_config", {}))
    buffer = dict(target.default("replay_buffer_config") or {})
    kind = given.get("type")
    if target.algorithm in ("DQN", "SAC") and (kind is None or kind in _BUFFERS):
        buffer = _stock_buffer(given, buffer, keys, target)
    else:
        buffer = {**buffer, **given} if kind is None else {"capacity": buffer["capacity"], **given}
    if PROFILE.searches_buffer_type and (not target.is_new or isinstance(buffer["type"], type)):
        buffer["type"] = _searchable(buffer["type"])
    delay = todo.pop("num_steps_sampled_before_learning_starts", None)
    if delay is not None:
        name = native_key(PROFILE, "num_steps_sampled_before_learning_starts")
        (buffer if PROFILE.buffer_delays_learning else keys)[name] = delay
    keys["replay_buffer_config"] = buffer


@functools.lru_cache(maxsize=None)
def _searchable(kind: Any) -> Any:
    """The buffer as a class on which `"text" in cls` works. The old stack makes a class of a name."""
    if isinstance(kind, str):
        module, _, name = kind.rpartition(".")
        kind = getattr(importlib.import_module(module or "ray.rllib.utils.replay_buffers"), name)
    contains = {
        "__contains__": lambda cls, text: any(text in base.__name__ for base in cls.__mro__)
    }
    return type("Searchable", (type(kind),), contains)(kind.__name__, (kind,), {})


def _stock_buffer(
    given: dict[str, Any], default: dict[str, Any], keys: dict[str, Any], target: Target
) -> dict[str, Any]:
    """RLlib has a class for each stack, with and without priorities and several agents."""
    kind = given.pop("type", None)
    by_default = "Prioritized" in default["type"] or bool(target.default("prioritized_replay"))
    prioritized = given.pop("prioritized_replay", "Prioritized" in kind if kind else by_default)
    capacity = given.pop("capacity", default["capacity"])
    alpha, beta = given.pop("alpha", 0.6), given.pop("beta", 0.4)
    floor = given.pop("prioritized_replay_eps", 1e-6)
    for key, value in given.items():
        if not asks_for_nothing(value, _NEUTRAL_BUFFER_KEYS.get(key, ())):
            known = ("type", "capacity", "alpha", "beta", "prioritized_replay")
            raise unknown_name(f"{key}={value!r}", known, "replay_buffer_config")
    if not prioritized and (alpha, beta) != (0.6, 0.4):
        raise target.ignores("alpha, beta", (alpha, beta), "Choose a prioritized replay buffer")
    if target.is_new and not prioritized and not PROFILE.uniform_replay:
        prioritized, alpha, beta = True, 1e-12, 0.0  # every priority is then 1, and every weight
    priority = "Prioritized" if prioritized else ""
    if target.is_new:
        if floor != 1e-6:
            raise target.other_stack_only("prioritized_replay_eps", floor)
        name = f"{'MultiAgent' if target.multi_agent else ''}{priority}EpisodeReplayBuffer"
        weights = {"alpha": alpha, "beta": beta} if prioritized else {}
        return {"type": name, "capacity": capacity, **weights}
    weights = {
        f"prioritized_replay_{k}": v for k, v in (("alpha", alpha), ("beta", beta), ("eps", floor))
    }
    if target.has("prioritized_replay"):  # the top level decides, whatever the class
        keys.update(weights, prioritized_replay=prioritized)
        if target.has("final_prioritized_replay_beta"):
            keys["final_prioritized_replay_beta"] = beta
        return {**default, "capacity": capacity}
    kept = {key: default[key] for key in _NEUTRAL_BUFFER_KEYS if key in default}
    if "learning_starts" in default:
        kept["learning_starts"] = default["learning_starts"]
    name = f"MultiAgent{priority}ReplayBuffer"
    return {**kept, "type": name, "capacity": capacity, **(weights if prioritized else {})}


def translate_exploration(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    """DQN's `epsilon` schedule of today is the old stack's EpsilonGreedy."""
    given = todo.get("exploration_config") or {}
    if target.algorithm != "DQN":
        if target.is_new and todo.get("epsilon") == 0.1:  # IMPALA's, for an optimizer it lacks
            del todo["epsilon"]
        if given and not target.is_new:
            default = target.default("exploration_config") or {"type": "StochasticSampling"}
            same_kind = given.get("type", default["type"]) == default["type"]
            todo["exploration_config"] = {**default, **given} if same_kind else given
        return
    epsilon = todo.pop("epsilon", None)
    if epsilon is not None and given:
        raise ConfigError("epsilon and exploration_config both set DQN's exploration. Keep one.")
    if given.get("type", "EpsilonGreedy") != "EpsilonGreedy":
        return
    todo.pop("exploration_config", None)
    greedy = {"type": "EpsilonGreedy", **_EPSILON_GREEDY, **given}
    if not target.is_new:
        if epsilon is not None:
            points = epsilon if isinstance(epsilon, (list, tuple)) else [(0, epsilon), (1, epsilon)]
            greedy["epsilon_schedule"] = {
                "type": "ray.rllib.utils.schedules.piecewise_schedule.PiecewiseSchedule",
                "endpoints": [tuple(point) for point in points],
                "outside_value": points[-1][1],
            }
        keys["exploration_config"] = greedy
    elif set(greedy) - {"type", *_EPSILON_GREEDY}:
        raise target.ignores("exploration_config", given, "Give the schedule as `epsilon`")
    elif given:
        end = greedy["epsilon_timesteps"], greedy["final_epsilon"]
        keys["epsilon"] = [(0, greedy["initial_epsilon"]), end]
    elif epsilon is not None:
        keys["epsilon"] = epsilon


def translate_sac_rates(todo: dict[str, Any], keys: dict[str, Any], target: Target) -> None:
    """SAC has a rate for each of its three optimizers; `lr` stands for those that are not given."""
    if target.algorithm != "SAC":
        return
    rates = {name: todo.pop(name) for name in SAC_RATES if name in todo}
    common = todo.pop("lr", None)
    if common is not None and len(rates) < len(SAC_RATES):
        rates = {**dict.fromkeys(SAC_RATES, common), **rates}
    elif common not in _SAC_UNUSED_RATES:
        raise target.ignores("lr", common, "actor_lr, critic_lr and alpha_lr overrule it")
    if not target.is_new:
        for name, rate in rates.items():
            if isinstance(rate, (list, tuple)):
                raise target.other_stack_only(name, rate)
        older = {SAC_RATES[name]: rate for name, rate in rates.items()}
        keys["optimization"] = {**target.default("optimization"), **older}
    elif PROFILE.sac_rate_settings:
        keys.update(rates, lr=None)
    elif rates:
        if len(rates) < len(SAC_RATES) or len(set(map(repr, rates.values()))) > 1:
            raise target.ignores("separate rates", rates, "It has one rate; set `lr`")
        keys["lr"] = rates["actor_lr"]
