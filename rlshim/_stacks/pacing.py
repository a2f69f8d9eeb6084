"""Holds DQN and SAC to their ratio of updates to env steps.

RLlib fixes the number of updates in a round beforehand. It rounds it, counts one env runner too
many, and takes a whole episode for one fragment.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, ContextManager

from rlshim._helpers import replaced
from rlshim._hooks import Order, hook
from rlshim._learning.pace import Pace
from rlshim._releases.members import has, name_of, owner_named
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, missed, note_run
from rlshim._stacks.runners import remote_runner_count
from rlshim._stacks.state import algorithm_state
from rlshim._stacks.steps import current_steps
from rlshim._types import Algorithm, RLlibConfig, Settings

# Within its block, RLlib's next round samples that often and then updates that often.
RoundOf = Callable[[Algorithm, int, int], ContextManager[None]]
_HUGE_INTENSITY = 1e15  # so that RLlib's rounding does not show


def pace_of(algo: Algorithm, intensity: float | None) -> Pace | None:
    """Return None where one update for each batch is what the config says.

    `intensity` is for releases whose own config cannot hold it.
    """
    config, entries = algo.config, entries_of(algo.config)
    intensity = intensity or entries["training_intensity"]
    counts_agents = {**entries.get("multiagent", {}), **entries}["count_steps_by"] == "agent_steps"
    samples_envs = entries[native_key(PROFILE, "input_")] == "sampler"
    if not samples_envs or (counts_agents and not intensity):
        return None
    if PROFILE.config_objects:
        fragment = config.get_rollout_fragment_length()
    else:
        fragment = config["rollout_fragment_length"]
    envs_each = entries[native_key(PROFILE, "num_envs_per_env_runner")]
    steps_per_sample = fragment * envs_each * max(remote_runner_count(config), 1)
    if not intensity:
        return Pace(1 / steps_per_sample, steps_per_sample)
    if has("AlgorithmConfig.total_train_batch_size"):
        return Pace(intensity / config.total_train_batch_size, steps_per_sample)
    return Pace(intensity / config["train_batch_size"], steps_per_sample)


def entries_of(config: RLlibConfig) -> Settings:
    return config.__dict__ if PROFILE.config_objects else config


def pace_training_step(algo: Algorithm, pace: Pace, round_of: RoundOf) -> None:
    algorithm_state(algo).is_paced = True
    step = functools.partial(_paced_step, pace, round_of)
    hook(algo, name_of("Algorithm.training_step"), step, Order.CORRECTION)


def _paced_step(pace: Pace, round_of: RoundOf, algo: Algorithm, step: Callable[[], Any]) -> Any:
    note_run(algo, Correction.PACE)
    before = current_steps(algo)
    samples, updates = pace.plan(must_update=PROFILE.intensity_sets_samples)
    with round_of(algo, samples, updates):
        result = step()
    pace.note(current_steps(algo) - before)
    return result


def round_by_intensity(algo: Algorithm, samples: int, updates: int) -> ContextManager[None]:
    """Set the `training_intensity` from which RLlib's own formula works out just this round."""
    updates_at_huge = _round_at(algo, _HUGE_INTENSITY)[1]
    intensity = _HUGE_INTENSITY / updates_at_huge * updates / samples
    if _round_at(algo, intensity) != [samples, updates]:
        raise missed(Correction.PACE)
    return replaced(entries_of(algo.config), training_intensity=intensity)


def _round_at(algo: Algorithm, intensity: float) -> list[int]:
    with replaced(entries_of(algo.config), training_intensity=intensity):
        return list(owner_named("dqn").calculate_rr_weights(algo.config))
