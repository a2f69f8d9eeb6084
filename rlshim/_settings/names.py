"""Reads settings as people write them, in any release's spelling, and gives them today's names."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import math
import re
import sys
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

import numpy as np

from rlshim._helpers import Refusals, did_you_mean
from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.profile import installed_profile
from rlshim._releases.rllib_names import HOOKS, REWRITING, defaults_of
from rlshim._releases.settings import Is, setting_named
from rlshim._settings.ranges import complaint_about
from rlshim._types import Settings
from rlshim.errors import ConfigError

HOOK_FUNCTIONS = (*HOOKS, REWRITING)
_TODAY = {**table.TODAY, **table.ALIASES}
# The names that are accepted on releases that lack them.
_BRIDGED = {
    name
    for name, setting in table.SETTINGS.items()
    if "." not in name and (setting.stack or setting.traits & (Is.EVERYWHERE | Is.SOMETIMES_ABSENT))
}.union(HOOK_FUNCTIONS)
_BRIDGED_FOR = {
    "APPO": {"minibatch_size"},
    "DQN": {"epsilon"},
    "IMPALA": {"minibatch_size"},
    "SAC": set(table.SAC_RATES),
}
_LEARNS_LATE = "num_steps_sampled_before_learning_starts"
_FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
# In a plain copy of `to_dict()`. As a class's path it fails in RLlib, whose error shows this text.
UNTRANSLATED = {
    "callbacks": "rlshim.give_these_settings_to_config_algo_class_or_rlshim_tune.Callbacks"
}
_NOTHING = ("none", "null", "~")


@functools.lru_cache(maxsize=None)
def known_names(algorithm: str) -> set[str]:
    names = {_TODAY.get(key, key).partition(".")[0] for key in defaults_of(algorithm)}
    if "replay_buffer_config" in names:
        names.add(_LEARNS_LATE)
    return (names | _BRIDGED | _BRIDGED_FOR.get(algorithm, set())) - {"multiagent"}


def todays_name(spelling: str) -> str:
    return _TODAY.get(spelling, spelling)


def read(algorithm: str, given: Mapping[str, Any]) -> Settings:
    """Settings given in one call. Raises on a typo, or on two spellings that disagree."""
    settings: Settings = {}
    spelt: dict[str, str] = {}
    refusals = Refusals()
    for spelling, path, value in entries(algorithm, given):
        name, _, key = path.partition(".")
        with refusals.of(spelling):
            if not _counts(algorithm, spelling, path, value):
                continue
            value = _cleaned(algorithm, path, value)
            into = settings.setdefault(name, {}) if key else settings
            if path in spelt and not same(into[key or name], value):
                raise ConfigError(
                    f"{spelt[path]}={into[key or name]!r} and {spelling}={value!r} are two "
                    f"spellings of {path}, and they disagree. Keep one."
                )
            into[key or name], spelt[path] = value, spelling
    refusals.raise_all()
    return settings


def _counts(algorithm: str, spelling: str, path: str, value: object) -> bool:
    """Not if it is as good as unset. Raises if there is no such setting."""
    name, _, key = path.partition(".")
    if table.is_deprecation_mark(value) and _is_retired(algorithm, spelling, path):
        return False
    if value is None and spelling != path and name.startswith("min_"):
        return False  # Ray 1.x has two keys for each of these, and leaves one None
    if name not in known_names(algorithm):
        if was_default(algorithm, path, value):
            return False
        owner = f"{algorithm} on Ray {installed_profile().version}"
        raise unknown_name(spelling, known_names(algorithm), owner)
    if name == "optimization" and key:
        raise unknown_name(key, table.SAC_RATES.values(), "optimization")
    return True


def was_default(algorithm: str, path: str, value: object) -> bool:
    """In some release. Where such a value cannot take effect, nobody has asked for anything."""
    past, (name, dot, key) = audit.past_defaults(algorithm), path.partition(".")
    spellings = {
        path,
        *(
            [f"model.{table.OLDER_MODEL_KEYS.get(key, key)}"]
            if name == "model_config" and dot
            else ()
        ),
    }
    if any(same(value, old) for spelling in spellings for old in past.get(spelling, ())):
        return True
    entries = value.items() if isinstance(value, Mapping) else ()
    return bool(entries) and all(was_default(algorithm, f"{path}.{k}", x) for k, x in entries)


def unless_default(algorithm: str, path: str, value: object) -> contextlib.suppress:
    """Drops the refusal of a value that `was_default`."""
    return contextlib.suppress(*[ConfigError] if was_default(algorithm, path, value) else [])


def _example(algorithm: str, path: str) -> object:
    """A value of the setting's type: its default here, or what stands for that where it is absent."""
    name, _, key = path.partition(".")
    defaults = defaults_of(algorithm)
    if key:
        holder = "model" if name.endswith("model_config") else name
        return (defaults.get(holder) or {}).get(table.OLDER_MODEL_KEYS.get(key, key))
    neutral = setting_named(name).neutral
    own = defaults.get(table.native_key(installed_profile(), name))
    return neutral[0] if own is None and neutral else own


def _cleaned(algorithm: str, path: str, value: Any) -> Any:
    if Is.TYPED_ENTRIES in setting_named(path).traits and _are_dicts(value):
        today = dict(zip(value, todays_model_keys(value)))
        return {k: _cleaned(algorithm, f"{path}.{today.get(k, k)}", v) for k, v in value.items()}
    value = cleaned(path, value, _example(algorithm, path))
    complaint = complaint_about(path, value)
    if complaint and not was_default(algorithm, path, value):
        raise ConfigError(complaint)
    return value


def _is_retired(algorithm: str, spelling: str, path: str) -> bool:
    """Whether -1 here is RLlib's mark of a key that it has retired, and no value."""
    name, example = path.rpartition(".")[2], _example(algorithm, path)
    is_todays = spelling == path or spelling.endswith(f"[{name!r}]")
    is_number = table.kind_of_setting(path, example) in (table.WHOLE, table.REAL)
    key = table.native_key(installed_profile(), path.partition(".")[0])
    is_live = key in defaults_of(algorithm) or path in _BRIDGED_FOR.get(algorithm, ())
    was_retired = name == "horizon" or Is.SOMETIMES_ABSENT in setting_named(name).traits
    is_live = (is_live or "." in path) and not was_retired
    return table.is_deprecation_mark(example) or not (is_todays and is_number and is_live)


def entries(algorithm: str, given: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Each value with its spelling and its path of today. Some dicts are read key by key."""
    for spelling, value in _with_shared_lstm(without_mark(given)).items():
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
        for key, part in _as_dict(spelling, value).items():
            path = f"{name}.{key}"
            yield f"{spelling}[{key!r}]", todays_name(path), part


def _with_shared_lstm(given: Settings) -> Settings:
    """Under the spelling `model`, an LSTM has always been shared, whatever `vf_share_layers` said."""
    model = given.get("model")
    model = {} if is_search_space(model) else _as_dict("model", model)
    if cleaned("use_lstm", model.get("use_lstm"), False) is not True:
        return given
    others = {name: value for name, value in given.items() if name != "vf_share_layers"}
    return {**others, "model": {**model, "vf_share_layers": True}}


def without_mark(given: Mapping[str, Any]) -> Settings:
    return {k: x for k, x in given.items() if not (isinstance(x, str) and x == UNTRANSLATED.get(k))}


def _as_dict(spelling: str, value: Any) -> Settings:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    raise ConfigError(f"{spelling} is {value!r}, and must be a dict.")


def merged(settings: Mapping[str, Any], changes: Mapping[str, object]) -> Settings:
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


def same(first: Any, second: object) -> bool:
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    if type(first) is dict and type(second) is dict:
        return first.keys() == second.keys() and all(same(x, second[k]) for k, x in first.items())
    return first is second or bool(np.all(first == second))


def is_neutral(value: Any, neutral: Iterable[object]) -> bool:
    return any(each is table.ANY or same(each, value) for each in neutral)


def unknown_name(spelling: str, known: Iterable[str], owner: str) -> ConfigError:
    names = [name for name in known if not name.startswith("_")]
    spellings = {old: name for old, name in _TODAY.items() if name in names}
    hint = did_you_mean(spelling, [*spellings, *names], {**spellings, **dict(zip(names, names))})
    return ConfigError(
        f"{owner} has no setting {spelling}.{hint} "
        "To hand RLlib a key unchecked, use native_options()."
    )


def older_model_keys(model: Mapping[str, Any]) -> Settings:
    return {table.OLDER_MODEL_KEYS.get(key, key): value for key, value in model.items()}


def todays_model_keys(model: Mapping[str, Any]) -> Settings:
    today = {older: key for key, older in table.OLDER_MODEL_KEYS.items()}
    return {today.get(key, key): value for key, value in model.items()}


def is_search_space(value: object) -> bool:
    if isinstance(value, dict):
        return list(value) == ["grid_search"]
    return type(value).__module__.startswith("ray.tune") and hasattr(value, "sample")


def cleaned(path: str, value: Any, default: object) -> Any:
    """`path` is today's name of a setting, with a dot before the key of one that is a dict."""
    entry = re.sub(r"^\w+_model_config\.", table.MODEL, path)  # SAC's networks have the same keys
    setting, kind = setting_named(entry), table.kind_of_setting(entry, default)
    if isinstance(value, str) and Is.OTHER_WORDS in setting.traits:
        return _open_choice(path, value, setting.choices)
    if kind is None or kind == table.OBJECT:
        return value
    value = _plain(path, kind, value)
    return tuple(value) if path == "n_step" and isinstance(value, list) else value


def _plain(path: str, kind: str, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if isinstance(value, np.generic):
        # By its text, or a float32 0.0003 would become 0.0003000000142492354.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, str):
        value = _from_text(path, kind, value)
    if type(value) in (list, tuple) and kind != table.TEXT:
        return type(value)(_plain(path, kind, part) for part in value)
    if kind == table.WHOLE and isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _from_text(path: str, kind: str, text: str) -> Any:
    choices, word = setting_named(path).choices, text.strip().lower()
    if text in choices or (kind == table.TEXT and not choices):
        return text
    for choice in choices:
        if choice.lower() == word:
            return choice
    if word in _NOTHING:
        return None
    is_flag = kind == table.FLAG or (path == "clip_rewards" and not word.isdigit())
    if is_flag and word in _FLAGS:
        return _FLAGS[word]
    if kind in (table.WHOLE, table.REAL):
        for read in (int, float, _sequence):
            with contextlib.suppress(ValueError, SyntaxError):
                number = read(text.strip())
                if not (isinstance(number, float) and math.isnan(number)):
                    return number
    if path == "record_env":  # it may be a folder
        return text
    wanted = list(map(repr, choices)) if kind == table.TEXT else [kind, *map(repr, choices)]
    raise ConfigError(
        f"{path} is {text!r:.200}, and must be {' or '.join(wanted)}.{did_you_mean(text, choices)}"
    )


def _sequence(text: str) -> Any:
    if not text.startswith(("[", "(")):
        raise ValueError(text)
    return ast.literal_eval(text)


def _open_choice(path: str, text: str, known: tuple[str, ...]) -> str:
    is_torchs = path.endswith("activation") and hasattr(sys.modules.get("torch.nn"), text)
    is_known = is_torchs or "." in text or text.lower() in map(str.lower, known)
    hint = "" if is_known else did_you_mean(text, known)
    if hint:
        raise ConfigError(f"{path} is {text!r}, which RLlib does not know.{hint}")
    return text
