"""What the audit found on each release: which settings RLlib reads, and their defaults.

`tox -e audit-ray2.40` writes that release's file in `audits/`. Its keys are the release's own.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Dict, Tuple

from rlshim._releases.settings import ALIASES, EPSILON_GREEDY, SAC_RATES, TODAY, Is, setting_named
from rlshim._releases.support import ALGORITHMS
from rlshim._releases.table import RELEASES, Minor, Release, Span, describe
from rlshim._types import Settings

FOLDER = Path(__file__).with_name("audits")
DEFAULTS = "defaults"  # the other sections of a file are the stacks, with their verdicts
Audit = Dict[Tuple[str, str], Dict[str, str]]  # by section and algorithm, and then by key
READ = "read"
NO_EFFECT = "no effect"
UNSEEN = "unseen"  # the audit saw no effect, but it has one elsewhere in RLlib or through rlshim


def file_of(release: Release, folder: Path = FOLDER) -> Path:
    return folder / f"ray{release.name}.json"


def read(file: Path) -> Audit:
    """A file has each key once, with the algorithms that share each of its results."""
    audit: Audit = {}
    for section, keys in json.loads(file.read_bytes()).items():
        for key, results in keys.items():
            for result, algorithms in results.items():
                for algorithm in algorithms.split():
                    audit.setdefault((section, algorithm), {})[key] = result
    return audit


@functools.lru_cache(maxsize=None)
def audit_of(minor: Minor) -> Audit:
    """A release that has not been audited yet takes the audit of the last one before it."""
    files = (file_of(release) for release in reversed(RELEASES) if release.minor <= minor)
    return read(next(file for file in files if file.exists()))


def verdict(minor: Minor, algorithm: str, stack: str, key: str) -> str | None:
    """Return None if the audit did not meet this key."""
    return audit_of(minor).get((stack, algorithm), {}).get(key)


@functools.lru_cache(maxsize=None)
def defaults_on(minor: Minor, algorithm: str) -> Settings:
    """Return those that JSON can hold. A dot in a key leads into a dict."""
    found = audit_of(minor).get((DEFAULTS, algorithm), {})
    return {key: json.loads(text) for key, text in found.items()}


@functools.lru_cache(maxsize=None)
def todays_defaults(minor: Minor, algorithm: str) -> Settings:
    """Return the same, with today's spelling of each setting."""
    paths = ((path.partition("."), value) for path, value in defaults_on(minor, algorithm).items())
    return {TODAY.get(key, key) + dot + inner: value for (key, dot, inner), value in paths}


def is_hyperparameter(minor: Minor, name: str) -> bool:
    """Tell whether it shapes what is learnt, as all do that only some algorithms have."""
    is_listed = name == "model" or Is.HYPERPARAMETER in setting_named(name).traits
    return is_listed or not (name.startswith("_") or name in _common(minor))


@functools.lru_cache(maxsize=None)
def _common(minor: Minor) -> set[str]:
    each = (todays_defaults(minor, name) for name in ("PPO", "DQN", "IMPALA"))
    return set.intersection(*({path.partition(".")[0] for path in paths} for paths in each))


def defaults_in_effect(minor: Minor, algorithm: str) -> Settings:
    """Return those of the default stack, also where the two stacks read different settings."""
    found = dict(todays_defaults(minor, algorithm))
    is_new = minor in Span(ALGORITHMS[algorithm].new_by_default)
    if algorithm == "DQN" and is_new:
        found["hiddens"] = []
    elif algorithm == "DQN" and found:
        first, last, steps = (found[f"exploration_config.{key}"] for key in EPSILON_GREEDY)
        found["epsilon"] = [[0, first], [steps, last]]
    elif algorithm == "SAC" and found:
        del found["lr"]
        if not is_new:
            found.update(
                {name: found[f"optimization.{older}"] for name, older in SAC_RATES.items()}
            )
        found["model.fcnet_activation"] = found[
            f"{'model' if is_new else 'q_model_config'}.fcnet_activation"
        ]
    return found


@functools.lru_cache(maxsize=None)
def changing_defaults(algorithm: str) -> dict[str, dict[str, str]]:
    """For each default that has changed, return its values as JSON with the releases of each."""
    having: dict[str, dict[str, list[Release]]] = {}
    for release in RELEASES:
        for path, value in defaults_in_effect(release.minor, algorithm).items():
            plain = int(value) if isinstance(value, float) and value.is_integer() else value
            having.setdefault(path, {}).setdefault(json.dumps(plain), []).append(release)
    return {
        path: {value: describe(releases) for value, releases in values.items()}
        for path, values in sorted(having.items())
        if len(values) > 1
    }


@functools.lru_cache(maxsize=None)
def past_defaults(algorithm: str) -> dict[str, list[object]]:
    """Return each value that some release's default config held, by its own key and by today's."""
    audits = (audit_of(release.minor).get((DEFAULTS, algorithm), {}) for release in RELEASES)
    found: dict[str, list[object]] = {}
    for path, text in dict.fromkeys(entry for defaults in audits for entry in defaults.items()):
        key, dot, inner = path.partition(".")
        for spelling in {path, TODAY.get(key, ALIASES.get(key, key)) + dot + inner}:
            found.setdefault(spelling, []).append(json.loads(text))
    return found
