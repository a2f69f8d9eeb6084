"""What the audit found on each release: which settings RLlib reads, and their defaults.

`tox run-parallel -p 2 -m audit` regenerates `audit.json`. Its keys are each release's own.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path

from rlshim._releases.settings import ALIASES, EPSILON_GREEDY, SAC_RATES, TODAY, Is, setting_named
from rlshim._releases.support import ALGORITHMS
from rlshim._releases.table import RELEASES, Minor, Release, Span, describe
from rlshim._types import Settings

FILE = Path(__file__).with_name("audit.json")
READ = "read"
NO_EFFECT = "no effect"
UNSEEN = "unseen"  # the audit saw no effect, but it has one elsewhere in RLlib or through rlshim


@functools.lru_cache(maxsize=None)
def entries(section: str) -> dict[str, dict[str, str]]:
    """For "verdicts" by "algorithm stack key", for "defaults" by "algorithm key": the spans."""
    return json.loads(FILE.read_bytes())[section]


_span = functools.lru_cache(maxsize=None)(Span)


def _on_release(spans: dict[str, str], minor: Minor) -> str | None:
    return next((result for result, span in spans.items() if minor in _span(span)), None)


def verdict(minor: Minor, algorithm: str, stack: str, key: str) -> str | None:
    """None if the audit did not meet this key."""
    return _on_release(entries("verdicts").get(f"{algorithm} {stack} {key}", {}), minor)


@functools.lru_cache(maxsize=None)
def defaults_on(minor: Minor, algorithm: str) -> Settings:
    """Those that JSON can hold. A dot in a key leads into a dict."""
    found = {
        name.partition(" ")[2]: _on_release(spans, minor)
        for name, spans in entries("defaults").items()
        if name.startswith(f"{algorithm} ")
    }
    return {key: json.loads(text) for key, text in found.items() if text is not None}


@functools.lru_cache(maxsize=None)
def todays_defaults(minor: Minor, algorithm: str) -> Settings:
    """The same, with today's spelling of each setting."""
    paths = ((path.partition("."), value) for path, value in defaults_on(minor, algorithm).items())
    return {TODAY.get(key, key) + dot + inner: value for (key, dot, inner), value in paths}


def is_hyperparameter(minor: Minor, name: str) -> bool:
    """Whether it shapes what is learnt, as all do that only some algorithms have."""
    is_listed = name == "model" or Is.HYPERPARAMETER in setting_named(name).traits
    return is_listed or not (name.startswith("_") or name in _common(minor))


@functools.lru_cache(maxsize=None)
def _common(minor: Minor) -> set[str]:
    each = (todays_defaults(minor, name) for name in ("PPO", "DQN", "IMPALA"))
    return set.intersection(*({path.partition(".")[0] for path in paths} for paths in each))


def defaults_in_effect(minor: Minor, algorithm: str) -> Settings:
    """On the release's default stack, also where the two stacks read different settings."""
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
    """By setting whose default has changed: each value as JSON, and the releases that have it."""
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
    """Each value that some release's default config held, by that release's key and by today's."""
    found: dict[str, list[object]] = {}
    for name, spans in entries("defaults").items():
        owner, _, path = name.partition(" ")
        key, dot, inner = path.partition(".")
        if owner == algorithm:
            for spelling in {path, TODAY.get(key, ALIASES.get(key, key)) + dot + inner}:
                found.setdefault(spelling, []).extend(map(json.loads, spans))
    return found
