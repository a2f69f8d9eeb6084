"""Configs as RLlib saves them: whole, with every default of the release that wrote them.

A default that nobody touched is *inherited*. It keeps its saved value if it is a hyperparameter
and can take effect here, and is left behind if not.
"""

from __future__ import annotations

import ast
import functools
import json
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Iterator

from rlshim._helpers import warn
from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.profile import Profile
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._releases.table import RELEASES
from rlshim._settings import names
from rlshim._settings.names import is_search_space
from rlshim._types import Settings
from rlshim.errors import ConfigError, ConfigWarning

_WHOLE = 70  # settings; each release's default config has more, and nobody types as many
_ABSENT = object()
_OBJECT = re.compile(
    r"<(class|function|bound method|[\w.<>]+ object) .*>|functools\.partial\(.*", re.DOTALL
)
_SPEC = re.compile(r"\w*(RLModuleSpec|ModelConfig)\(.*\)", re.DOTALL)
_CLASS = re.compile(r"<class '([\w.<>]+)'>")
_RLLIBS = re.compile(r"(<|<class ')?ray\.(?!rllib\.examples)|<function AlgorithmConfig\.")


def is_whole(given: Mapping[str, Any]) -> bool:
    return len(given) >= _WHOLE


def load_saved(
    algorithm: str, given: Mapping[str, Any], present: Mapping[str, object]
) -> tuple[Settings, Settings]:
    """The stated settings and the inherited ones, under today's names.

    `present` is what the config has already, which stands in for code that became text.
    """
    stated = dict(given)
    untouched: Settings = {}
    if is_whole(given) and algorithm in MAIN_ALGORITHMS:
        stated, untouched = _Whole(algorithm, _flattened(given)).parts()
    problems: list[str] = []
    if is_whole(given) or any(code_in(given)):
        stated = _revived(_flattened(stated), present, problems)
    elif isinstance(given.get("multiagent"), Mapping):
        stated["multiagent"] = {k: as_collection(v) for k, v in given["multiagent"].items()}
    if is_whole(given):
        problems += [text for _, text in _refusals(algorithm, stated)]
    if problems:
        lines = (
            [_lost("env", stated["env"]), *problems] if was_code(stated.get("env")) else problems
        )
        rest = ", ".join(re.split("[ =]", line)[0] for line in lines[8:])
        raise ConfigError(
            "Part of the saved config cannot be carried over. Replace or delete these entries, as "
            "in update_from_dict({**saved, name: value}) or from_file(path, name=value):\n  "
            + "\n  ".join([*lines[:8], *([f"And {rest}."] if rest else [])])
        )
    for key, _ in list(_refusals(algorithm, untouched)):
        del untouched[key]
    inherited: Settings = {}
    for key, value in untouched.items():  # one by one, since two spellings may disagree
        inherited = names.merged(inherited, names.read(algorithm, {key: value}))
    return names.read(algorithm, stated), inherited


def likeliest_algorithm(given: Mapping[str, Any]) -> str:
    return max(MAIN_ALGORITHMS, key=lambda name: _Whole(name, _flattened(given)).likeness)


def _flattened(given: Mapping[str, Any]) -> Settings:
    """Some releases save the multi-agent settings twice. Those at the top count."""
    return {
        **(given.get("multiagent") or {}),
        **{k: v for k, v in given.items() if k != "multiagent"},
    }


def _refusals(algorithm: str, given: Settings) -> Iterator[tuple[str, str]]:
    for key, value in given.items():
        try:
            names.read(algorithm, {key: value})
        except ConfigError as error:
            yield key, f"{key}={value!r:.80}: {error}"


def _as_json(value: Any) -> object:
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return _ABSENT


class _Whole:
    """A whole config, beside the defaults of the release that it is most like."""

    def __init__(self, algorithm: str, given: Settings) -> None:
        self._algorithm, self._given = algorithm, given
        self._values = {path: _as_json(value) for _, _, path, value in self._entries()}
        self._release = max(reversed(RELEASES), key=self._likeness)
        self.likeness = self._likeness(self._release)
        self._profile = Profile(self._release.version)
        self._defaults = audit.todays_defaults(self._release.minor, algorithm)

    def _entries(self) -> Iterator[tuple[str, Any, str, Any]]:
        """Key, inner key or None, path of today, and value."""
        for key, value in self._given.items():
            name = table.TODAY.get(key, key)
            if name != key and table.is_deprecation_mark(value):
                continue
            if (
                isinstance(value, dict)
                and value
                and name in _BY_ENTRY
                and not is_search_space(value)
            ):
                yield from ((key, inner, f"{name}.{inner}", x) for inner, x in value.items())
            else:
                yield key, None, name, value

    def _likeness(self, release: Any) -> int:
        defaults = audit.todays_defaults(release.minor, self._algorithm)
        return sum(
            (1 + (self._values[path] == value)) if path in self._values else -2
            for path, value in defaults.items()
        )

    def _is_untouched(self, path: str, value: Any) -> bool:
        default, saved = self._defaults.get(path, _ABSENT), self._values[path]
        if isinstance(value, dict) and default is _ABSENT:  # it is stored by entry
            inside = {
                p.partition(".")[2]: x
                for p, x in self._defaults.items()
                if p.startswith(f"{path}.")
            }
            return saved == inside or all(map(is_rllibs, value.values()))
        if path == "rl_module_spec" and self._profile.hybrid_by_default:  # it fills in its own
            return value is None or "module_class=<class 'ray.rllib.algorithms" in str(value)
        if path.endswith(".type") and is_rllibs(value):
            saved = _stock_name(value)
        if default is _ABSENT and path.startswith("_") and path not in table.SETTINGS:
            return True  # RLlib keeps it for itself
        if default is _ABSENT:
            return value is None or table.is_deprecation_mark(value) or is_rllibs(value)
        return bool(saved == default)

    def parts(self) -> tuple[Settings, Settings]:
        """What the user stated, and the untouched defaults that are worth keeping."""
        stated: Settings = {}
        untouched: Settings = {}
        for key, inner, path, value in self._entries():
            if {path, inner} & set(table.BOOKKEEPING):
                continue
            if path == "normalize_actions" and value is None:  # its env had no action to scale
                continue
            if not self._is_untouched(path, value):
                into = stated
                value = self._without_copies(value) if path == "evaluation_config" else value
            elif path in self._defaults and self._shapes_learning(key, inner):
                into, value = untouched, self._defaults[path]
            else:
                continue
            into[key] = {**into.get(key, {}), inner: value} if inner else value
        if (
            self._given.get("framework") == "tf"
            and "framework" not in stated
            and find_spec("tensorflow")
        ):
            stated["framework"] = "tf"
        return stated, untouched

    def _without_copies(self, evaluation: Any) -> Any:
        """Ray 1.x fills the evaluation config with all the other settings."""
        if not (isinstance(evaluation, dict) and is_whole(evaluation)):
            return evaluation
        mine = ("batch_mode", "rollout_fragment_length", "evaluation_config", *table.BOOKKEEPING)
        return {
            key: value
            for key, value in _flattened(evaluation).items()
            if key not in mine and _as_json(value) != _as_json(self._given.get(key))
        }

    @functools.cached_property
    def _stack(self) -> str:
        return table.saved_stack(self._profile, self._given)

    def _shapes_learning(self, key: str, inner: str | None) -> bool:
        name, minor = table.TODAY.get(key, key), self._release.minor
        if not audit.is_hyperparameter(minor, name):
            return False
        is_head_activation = inner == "post_fcnet_activation"
        if is_head_activation and not table.reads_model(self._profile, self._stack, inner):
            return False
        if name == "model":
            (model_key,) = names.todays_model_keys({inner or "": None})
            is_used = self._algorithm != "SAC"  # which has a config for each network
            is_used &= table.reads_model(self._profile, self._stack, inner)
            return is_used and model_key in table.MODEL_KEYS
        verdict = audit.verdict(
            minor, self._algorithm, self._stack, table.native_key(self._profile, name)
        )
        return verdict == audit.READ or name == "train_batch_size"


_BY_ENTRY = (
    *("model", "model_config", "replay_buffer_config", "exploration_config", "optimization"),
    *table.SAC_NETWORKS,
)


def _lost(name: str, value: Any) -> str:
    was = next(code_in(value))
    what = (
        "class" if was.startswith("<class") else "function" if "function" in was[:10] else "object"
    )
    return f"{name} holds the text {was!r:.120}, where there was code. Give the {what} itself."


def _revived(given: Settings, present: Mapping[str, Any], problems: list[str]) -> Settings:
    """Without the texts that stand for what rlshim can work out. Any other is a problem."""
    live = {names.todays_name(k) for k, v in given.items() if not any(code_in(v))} | set(present)
    revived = {}
    for key, value in given.items():
        name = names.todays_name(key)
        if name in ("policies", "policies_to_train"):
            value = as_collection(value)
        if name == "policies":
            value = _revived_policies(value)
        if isinstance(value, dict) and is_rllibs(value.get("type")):
            is_named_in_full = name == "logger_config"
            kind = class_in_text(value["type"]) or value["type"]
            value = {**value, "type": kind if is_named_in_full else _stock_name(kind)}
        is_inferred = name.endswith("_space") and isinstance(value, str)
        if (
            is_inferred
            or (name != "env" and is_rllibs(value))
            or (name == "policies" and not value)
        ):
            continue
        if not any(code_in(value)) or (name == "env" and name not in live):
            revived[key] = value  # an env may still be given before the build
        elif name not in live or name in table.MERGED:
            problems.append(_lost(key, value))
    return revived


def _stock_name(kind: object) -> str:
    return (class_in_text(kind) or str(kind)).rpartition(".")[2]


def _revived_policies(policies: Any) -> Any:
    if not isinstance(policies, Mapping):
        return policies
    revived = {}
    for policy_id, spec in policies.items():
        if was_code(spec) and is_rllibs(spec):
            spec = None
            if list(policies) != [table.DEFAULT_POLICY]:
                warn(
                    f"The saved config names the policy {policy_id!r}, but not its overrides. If it "
                    "had any, give them in multi_agent(policies=...).",
                    ConfigWarning,
                )
        elif hasattr(spec, "policy_class"):
            spec = spec.policy_class, spec.observation_space, spec.action_space, spec.config
        if isinstance(spec, (list, tuple)) and len(spec) == 4:
            cls, *spaces, overrides = spec
            spaces = [None if isinstance(space, str) else space for space in spaces]
            spec = None if is_rllibs(cls) else cls, *spaces, overrides or {}
        revived[policy_id] = spec
    lone = revived.get(table.DEFAULT_POLICY, _ABSENT) if len(revived) == 1 else _ABSENT
    is_default = lone is None or (isinstance(lone, tuple) and not (lone[0] or lone[3]))
    return {} if is_default else revived


def was_code(value: object) -> bool:
    return isinstance(value, str) and bool(_OBJECT.fullmatch(value) or _SPEC.fullmatch(value))


def code_in(value: object) -> Iterator[str]:
    """Each such text in a value, however deep."""
    if was_code(value):
        yield str(value)
    elif isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from code_in(part)


def class_in_text(value: object) -> str | None:
    """Of a class, or of the text that one became."""
    found = _CLASS.fullmatch(repr(value) if isinstance(value, type) else str(value))
    return found[1] if found else None


def is_rllibs(value: object) -> bool:
    """Whether it is, or was, one of RLlib's own classes or functions."""
    if isinstance(value, str):
        return bool(_RLLIBS.match(value))
    return callable(value) and bool(_RLLIBS.match(f"<{getattr(value, '__module__', '')}"))


def as_collection(value: Any) -> Any:
    """A set of ids was saved as its text."""
    if isinstance(value, str) and re.fullmatch(r"\{.*\}|dict_keys\(\[.*\]\)", value):
        return list(map(ast.literal_eval, re.findall(r"'[^'\\]*'", value)))
    return value
