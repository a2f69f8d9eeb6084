"""Reads settings in any release's spelling, and gives them today's names."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

import numpy as np

from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases import setting_types
from rlshim.releases import settings as table
from rlshim.releases.hooks import HOOKS
from rlshim.releases.installed import installed_profile
from rlshim.releases.rllib import defaults_of
from rlshim.settings.values import cleaned, is_search_space

HOOK_FUNCTIONS = tuple(HOOKS)
_TODAY = {
    **table.TODAY,
    **table.ALIASES,
    **{f"optimization.{old}": name for name, old in table.SAC_RATES.items()},
}
# Names that rlshim gives a meaning on releases that lack them.
_BRIDGED = {
    *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2", "native_options"),
    *("train_batch_size_per_learner", "algorithm_config_overrides_per_module", "horizon"),
    *("num_learners", "num_gpus_per_learner", "model_config", "callbacks_class", "framework"),
    *("simple_optimizer", "clip_rewards", "render_env", "optimizer"),
    *("network", "network_config", "action_mask_key", "centralized_critic", "flatten_observations"),
    *HOOK_FUNCTIONS,
    *table.NEW_STACK_ONLY,
    *table.SOMETIMES_ABSENT,
    *table.OLD_STACK_ONLY,
}
_BRIDGED_FOR = {"DQN": {"epsilon"}, "SAC": set(table.SAC_RATES)}
_LEARNS_LATE = "num_steps_sampled_before_learning_starts"


@functools.lru_cache(maxsize=None)
def known_names(algorithm: str) -> set[str]:
    names = {_TODAY.get(key, key).partition(".")[0] for key in defaults_of(algorithm)}
    if "replay_buffer_config" in names:
        names.add(_LEARNS_LATE)
    return (names | _BRIDGED | _BRIDGED_FOR.get(algorithm, set())) - {"multiagent"}


def todays_name(spelling: str) -> str:
    return _TODAY.get(spelling, spelling)


def read(algorithm: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings given in one call. Raises on a typo, or on two spellings that disagree."""
    known = known_names(algorithm)
    settings: dict[str, Any] = {}
    spelt: dict[str, str] = {}
    for spelling, path, value in entries(algorithm, given):
        name, _, key = path.partition(".")
        if table.is_deprecation_mark(value) and _is_retired(algorithm, spelling, path):
            continue
        if value is None and spelling != path and name.startswith("min_"):
            continue  # Ray 1.x has two keys for each of these, and leaves one None
        if name not in known:
            raise unknown_name(spelling, known, f"{algorithm} on Ray {installed_profile().version}")
        if name == "optimization" and key:
            raise unknown_name(key, table.SAC_RATES.values(), "optimization")
        value = _cleaned(algorithm, path, value)
        into = settings.setdefault(name, {}) if key else settings
        if path in spelt and not same(into[key or name], value):
            raise ConfigError(
                f"{spelt[path]}={into[key or name]!r} and {spelling}={value!r} are two spellings "
                f"of {path}, and they disagree. Keep one."
            )
        into[key or name], spelt[path] = value, spelling
    return settings


def _example(algorithm: str, path: str) -> object:
    """A value of the setting's type: its default here, or what stands for that where it is absent."""
    name, _, key = path.partition(".")
    defaults = defaults_of(algorithm)
    if key:
        holder = "model" if name.endswith("model_config") else name
        return (defaults.get(holder) or {}).get(table.OLDER_MODEL_KEYS.get(key, key))
    neutral = {**table.OLD_STACK_ONLY, **table.NEW_STACK_ONLY, **table.SOMETIMES_ABSENT}.get(name)
    own = defaults.get(table.native_key(installed_profile(), name))
    return neutral[0] if own is None and neutral else own


def _cleaned(algorithm: str, path: str, value: Any) -> Any:
    if path in setting_types.NESTED and isinstance(value, Mapping) and not is_search_space(value):
        today = dict(zip(value, todays_model_keys(value)))
        return {k: _cleaned(algorithm, f"{path}.{today.get(k, k)}", v) for k, v in value.items()}
    return cleaned(path, value, _example(algorithm, path))


def _is_retired(algorithm: str, spelling: str, path: str) -> bool:
    """Whether -1 here is RLlib's mark of a key that it has retired, and no value."""
    name, example = path.rpartition(".")[2], _example(algorithm, path)
    is_todays = spelling == path or spelling.endswith(f"[{name!r}]")
    is_number = setting_types.kind_of_setting(name, example) in setting_types.NUMBERS
    key = table.native_key(installed_profile(), path.partition(".")[0])
    is_live = key in defaults_of(algorithm) or path in _BRIDGED_FOR.get(algorithm, ())
    is_live = (is_live or "." in path) and name not in (*table.SOMETIMES_ABSENT, "horizon")
    return table.is_deprecation_mark(example) or not (is_todays and is_number and is_live)


def entries(algorithm: str, given: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each value with its spelling and its path of today. Some dicts are read key by key."""
    for spelling, value in given.items():
        name = todays_name(spelling)
        if spelling == "multiagent":
            yield from entries(algorithm, value)
            continue
        opens = name in ("model_config", "replay_buffer_config") or (
            name == "optimization" and algorithm == "SAC"
        )
        if not opens or is_search_space(value):
            yield spelling, name, value
            continue
        parts = _as_dict(spelling, value)
        if spelling == "model" and _cleaned(algorithm, "use_lstm", parts.get("use_lstm")) is True:
            parts["vf_share_layers"] = True  # what this spelling has always meant, whatever it said
        for key, part in parts.items():
            path = f"{name}.{key}"
            yield f"{spelling}[{key!r}]", todays_name(path), part


def _as_dict(spelling: str, value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    raise ConfigError(f"{spelling} is {value!r}, and must be a dict.")


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = {**settings, **changes}
    for name in (*table.MERGED, *table.MERGED_DEEPLY):
        earlier: Any = settings.get(name)
        later: Any = changes.get(name)
        if _are_dicts(earlier, later) and later:
            if name in table.MERGED_DEEPLY:
                result[name] = _merged_deeply(earlier, later)
            elif name != "exploration_config" or later.get("type") in (None, earlier.get("type")):
                result[name] = {**earlier, **later}
    return result


def _are_dicts(*values: Any) -> bool:
    return all(isinstance(value, Mapping) and not is_search_space(value) for value in values)


def _merged_deeply(earlier: Any, later: Any) -> Any:
    if not _are_dicts(earlier, later) or earlier is later:
        return later
    return {**earlier, **{key: _merged_deeply(earlier.get(key), x) for key, x in later.items()}}


def same(first: Any, second: Any) -> bool:
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    if type(first) is dict and type(second) is dict:
        return first.keys() == second.keys() and all(same(x, second[k]) for k, x in first.items())
    return first is second or bool(np.all(first == second))


def asks_for_nothing(value: Any, neutral: Iterable[Any]) -> bool:
    return any(each is table.ANY or same(each, value) for each in neutral)


def unknown_name(spelling: str, known: Iterable[str], owner: str) -> ConfigError:
    names = [name for name in known if not name.startswith("_")]
    spellings = {old: name for old, name in _TODAY.items() if name in names}
    hint = did_you_mean(spelling, [*spellings, *names], {**spellings, **dict(zip(names, names))})
    return ConfigError(
        f"{owner} has no setting {spelling}.{hint} "
        "To hand RLlib a key unchecked, use native_options()."
    )


def older_model_keys(model: Mapping[str, Any]) -> dict[str, Any]:
    return {table.OLDER_MODEL_KEYS.get(key, key): value for key, value in model.items()}


def todays_model_keys(model: Mapping[str, Any]) -> dict[str, Any]:
    today = {older: key for key, older in table.OLDER_MODEL_KEYS.items()}
    return {today.get(key, key): value for key, value in model.items()}
