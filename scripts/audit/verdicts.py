"""The verdict on each setting of one algorithm on one stack."""

from __future__ import annotations

import functools
import json
from typing import Any

from rlshim._releases import settings as table
from rlshim._releases.audit import READ
from rlshim._releases.rllib_names import defaults_of
from rlshim._releases.settings import MODEL
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.names import older_model_keys
from rlshim._stacks.model_defaults import model_defaults
from scripts.audit.judge import INERT, UNREACHED, UNREAD
from scripts.audit.reads import Reads
from scripts.audit.runs import IS_ASYNC, SWITCHES, Run, scenarios_of

# The scenario in which a key can matter, by a part of its name. Others matter in a plain run.
_MATTERS_IN = {
    **dict.fromkeys(("lstm_", "max_seq_len"), "recurrent"),
    **{"conv_": "image", "log_std": "agents", "kl_": "kl"},
    **dict.fromkeys(("sigma0", "v_min", "v_max"), "rainbow"),
}
# For settings whose default says nothing about their values.
_OTHER_VALUES = {
    **{"optimizer": {"eps": 0.5}, "conv_filters": [[3, [2, 2], 2], [5, [2, 2], 1]]},
    **{"clip_rewards": True, "encoder_latent_dim": 3, "grad_clip": 1e-6, "target_entropy": 5.0},
    **{"initializer": "ones_", "kl_target": 1e3},
}


_FAILING: set[tuple[str, str, str]] = set()  # scenarios that this release cannot run


def audit(algorithm: str, stack: str) -> dict[str, str]:
    """By native key. Those of the model config start with `MODEL`."""
    reads, defaults = _trace(algorithm, stack), _defaults(algorithm, stack)
    phases = {key: reads.phases_of(_spellings(key)) for key in defaults}
    verdicts = {
        key: READ if read else UNREACHED if reads.passed_by(_spellings(key)) else UNREAD
        for key, read in phases.items()
    }
    others = {key: _other_value(key, value) for key, value in defaults.items()}
    trial = _Trial(algorithm, stack, {k: v for k, v in others.items() if v is not None})
    # A constructor may store a value that nothing then uses.
    for key in trial.values:
        if phases[key] == {"build"} and trial.can_show(key) and not trial.changes([key]):
            verdicts[key] = INERT
    # And RLlib may use a value in a way that no line shows.
    unread = [key for key in trial.values if not phases[key]]
    verdicts.update(dict.fromkeys(trial.effective_among(unread), READ))
    return verdicts


def _trace(algorithm: str, stack: str) -> Reads:
    reads = Reads()
    for scenario in scenarios_of(algorithm):
        try:
            Run(algorithm, stack, scenario).trace(reads)
        except (ValueError, KeyError):
            if scenario not in [*SWITCHES.get(algorithm, ()), *["image"] * (algorithm == "SAC")]:
                raise
            _FAILING.add((algorithm, stack, scenario))
    return reads


def _defaults(algorithm: str, stack: str) -> dict[str, Any]:
    model = model_defaults(BuildContext(algorithm, stack))
    settings = {**defaults_of(algorithm), **{MODEL + key: x for key, x in model.items()}}
    return {key: x for key, x in settings.items() if not table.is_deprecation_mark(x)}


def _spellings(key: str) -> set[str]:
    """A config object also answers to the older names of its settings."""
    if key.startswith(MODEL):
        return {key[len(MODEL) :], *older_model_keys({key[len(MODEL) :]: None})}
    families = ({name, *x.keys.values()} for name, x in table.SETTINGS.items() if x.keys)
    return next((family for family in families if key in family), {key})


def _other_value(key: str, default: Any) -> Any:
    name = key[len(MODEL) :] if key.startswith(MODEL) else key
    stated = _OTHER_VALUES.get(name, _OTHER_VALUES.get(name.rpartition("_")[2]))
    if stated is not None:
        return stated
    if isinstance(default, bool):
        return not default
    if isinstance(default, (int, float)):
        return default + 2 if isinstance(default, int) else default / 50 or 0.3
    if name.endswith("hiddens"):
        return [3]
    if name.endswith("activation"):
        return "swish"
    return next((choice for choice in table.setting_named(name).choices if choice != default), None)


class _Trial:
    """Seeded runs that differ in some settings alone."""

    def __init__(self, algorithm: str, stack: str, values: dict[str, Any]) -> None:
        self._algorithm, self._stack, self.values = algorithm, stack, values

    def can_show(self, key: str) -> bool:
        """Whether it should show in the weights. Most common settings are about resources."""
        if self._algorithm in IS_ASYNC:  # their threads make no two runs alike
            return False
        if key.startswith(MODEL):
            return self._scenario_of(key) is not None
        common = set(defaults_of("PPO")) & set(defaults_of("DQN")) & set(defaults_of("IMPALA"))
        return key not in common

    def changes(self, keys: list[str]) -> bool:
        """A value that makes the run fail has an effect too."""
        scenario = self._scenario_of(keys[0]) if len(keys) == 1 else "plain"
        run = Run(self._algorithm, self._stack, scenario or "plain")
        values = {key: self.values[key] for key in keys}
        model = {key[len(MODEL) :]: values.pop(key) for key in keys if key.startswith(MODEL)}
        if self._stack == "old" or not PROFILE.default_model_config:
            model = older_model_keys(model)
        changed = run._replace(keys=values, model=model)
        can_train = self._algorithm not in IS_ASYNC and scenario != "image"
        is_seen_at_build = len(keys) == 1 and not values  # perhaps, and that is quicker
        for trains in [False] * (is_seen_at_build or not can_train) + [True] * can_train:
            baseline = _baseline(*run[:3], trains)
            try:
                if changed.fingerprint(trains=trains) != baseline:
                    return True
            except Exception:
                return True
        return False

    def effective_among(self, keys: list[str]) -> list[str]:
        """All at once, and then by halves. RLlib's checks refuse some values that it never uses."""
        keys = [key for key in keys if not key.startswith("_") and "gpu" not in key]
        return self._bisect(self._accepted(keys))

    def _accepted(self, keys: list[str]) -> list[str]:
        run = Run(self._algorithm, self._stack)
        settings = [key for key in keys if not key.startswith(MODEL)]
        refused = {k for k in settings if not run._replace(keys={k: self.values[k]}).is_valid()}
        return [key for key in keys if key not in refused]

    def _bisect(self, keys: list[str]) -> list[str]:
        if not keys or not self.changes(keys):
            return []
        half = len(keys) // 2
        return self._bisect(keys[:half]) + self._bisect(keys[half:]) if half else keys

    def _scenario_of(self, key: str) -> str | None:
        scenario = next((name for part, name in _MATTERS_IN.items() if part in key), "plain")
        if (self._algorithm, self._stack, scenario) in _FAILING:
            return None
        return scenario if scenario in ("plain", *scenarios_of(self._algorithm)) else None


@functools.lru_cache(maxsize=None)
def _baseline(algorithm: str, stack: str, scenario: str, trains: bool) -> str:
    run = Run(algorithm, stack, scenario)
    first = run.fingerprint(trains=trains)
    if scenario == "plain" and trains and run.fingerprint(trains=True) != first:
        raise RuntimeError(f"{run} does not repeat itself, so no comparison would mean anything")
    return first


def plain_defaults(algorithm: str) -> dict[str, str]:
    """Those that JSON can hold, as JSON. The entries of a dict count as settings of their own."""
    found = {}
    for key, value in defaults_of(algorithm).items():
        entries = value.items() if isinstance(value, dict) and key != "multiagent" else ()
        for name, part in [(f"{key}.{inner}", x) for inner, x in entries] or [(key, value)]:
            try:
                found[name] = json.dumps(part, sort_keys=True)
            except TypeError:
                continue  # a class or a function
    return found
