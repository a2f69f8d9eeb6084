"""Calls a `custom_evaluation_function` in one way on every release, and keeps what it returns."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, Iterator

from rlshim._helpers import Parameters, replaced
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import runner_group
from rlshim._types import Algorithm, Json
from rlshim.errors import ConfigError

_KEY = native_key(PROFILE, "custom_evaluation_function")


@contextlib.contextmanager
def keeping_its_figures(algo: Algorithm) -> Iterator[Json]:
    """The dict is filled if RLlib calls the user's function inside the block."""
    figures: Json = {}
    entries = algo.config if isinstance(algo.config, dict) else vars(algo.config)
    call = functools.partial(_call, algo, entries.get(_KEY), figures)
    with replaced(entries, **({_KEY: call} if entries.get(_KEY) else {})):
        yield figures


def _call(algo: Algorithm, function: Any, figures: Json, *_: object) -> object:
    runners = vars(algo).get("evaluation_workers") or runner_group(algo, evaluation=True)
    parameters = Parameters(function)
    takes_none = not (parameters.positional or parameters.takes_any_positional)
    returned = function() if takes_none else function(algo, runners)
    own, *steps = returned if isinstance(returned, tuple) else (returned, 0, 0)
    if not isinstance(own, Mapping):
        raise ConfigError(
            f"custom_evaluation_function returned {returned!r:.80}. Return a dict of figures, or "
            "that with the env steps and the agent steps that it has played."
        )
    figures.update(own)
    shown = dict(own) or {"episodes_this_iter": 0}  # RLlib refuses an empty dict, and 0 steps
    if stack_of(algo).traits.counts_evaluated_steps and PROFILE.evaluation_function_counts:
        return (shown, *(max(int(count), 1) for count in steps))
    return shown
