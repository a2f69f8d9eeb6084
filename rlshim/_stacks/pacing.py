"""Holds DQN and SAC to their ratio of updates to env steps.

RLlib fixes the number of updates in a round beforehand. It rounds it, counts one env runner too
many, and takes a whole episode for one fragment.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable

from rlshim._helpers import replaced
from rlshim._learning.pace import Pace
from rlshim._releases.rllib_names import member_name
from rlshim._releases.settings import native_key
from rlshim._settings.context import PROFILE
from rlshim._types import Algorithm, RLlibConfig, Settings


class _Intensity(float):
    """RLlib divides `training_intensity` by its own estimate, and makes that many updates."""

    quotient: Any

    def __truediv__(self, estimate: float) -> Any:
        return self.quotient


class PacedStep:
    """An algorithm calls this in place of its training step."""

    def __init__(self, algo: Algorithm, pace: Pace, count_steps: Callable[[Any], int]) -> None:
        self._algo, self._pace, self._count_steps = weakref.ref(algo), pace, count_steps
        self._counted = 0

    def __call__(self) -> object:
        algo: Algorithm = self._algo()
        self._counted = self._count_steps(algo)  # a restore may have moved it
        step = getattr(type(algo), member_name(PROFILE, "training_step"))
        if PROFILE.replays_in_execution_plan:
            return step(algo)
        samples, updates = self._pace.plan(must_update=PROFILE.intensity_sets_samples)
        with replaced(
            _entries(algo.config), **_asking_for(algo, 1 / samples if samples > 1 else updates)
        ):
            result = step(algo)
        self._note_steps()
        return result

    def _note_steps(self) -> None:
        before, self._counted = self._counted, self._count_steps(self._algo())
        self._pace.note(self._counted - before)

    # An execution plan is given this object as its number of updates, and reads it in each round.

    def __int__(self) -> int:
        self._note_steps()
        return self._pace.plan(must_update=False)[1]

    def __sub__(self, whole_part: int) -> float:
        return 0.0


def _entries(config: RLlibConfig) -> Settings:
    return config.__dict__ if PROFILE.config_objects else config


def _asking_for(algo: Algorithm, updates: object) -> Settings:
    intensity = _Intensity(1)
    intensity.quotient = updates
    divisor = (
        {} if PROFILE.intensity_sets_samples else {"num_workers": algo.config["num_workers"] or 1}
    )
    return {"training_intensity": intensity, **divisor}


def pace_updates(
    algo: Algorithm, count_steps: Callable[[Any], int], intensity: float | None
) -> None:
    """`intensity` is for releases whose own config cannot hold it."""
    config, entries = algo.config, _entries(algo.config)
    intensity = intensity or entries["training_intensity"]
    counts_agents = {**entries.get("multiagent", {}), **entries}["count_steps_by"] == "agent_steps"
    if entries[native_key(PROFILE, "input_")] != "sampler" or (counts_agents and not intensity):
        return  # one update for each batch is then what the config says
    fragment = (
        config.get_rollout_fragment_length()
        if PROFILE.config_objects
        else config["rollout_fragment_length"]
    )
    envs = max(config["num_workers"], 1) * entries[native_key(PROFILE, "num_envs_per_env_runner")]
    batch_size = getattr(config, "total_train_batch_size", None) or config["train_batch_size"]
    rate = intensity / batch_size if intensity else 1 / (fragment * envs)
    step = PacedStep(algo, Pace(rate, fragment * envs), count_steps)
    setattr(algo, member_name(PROFILE, "training_step"), step)
    if PROFILE.replays_in_execution_plan:
        algo.train_exec_impl = algo.execution_plan(
            algo.workers, {**config, **_asking_for(algo, step)}, **algo._kwargs_for_execution_plan()
        )
