"""Ends a sample only at a step where this release can cut each episode without loss."""

from __future__ import annotations

from typing import Any, Callable

from rlshim._hooks import Order, hook, hooked
from rlshim._releases.members import has, name_of
from rlshim._releases.settings import is_stock_buffer
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, note_run, require_run
from rlshim._stacks.state import runner_state
from rlshim._types import EnvRunner
from rlshim.errors import EnvError

# By how many steps a sample may grow before endings are no longer held back, and at most.
_LONG, _TOO_LONG = 1000, 20_000


def uses_rllibs_buffer(runner: EnvRunner) -> bool:
    """RLlib's buffers join the cut pieces of an episode again, and fail on uneven ones."""
    if runner is None:
        return False
    config = runner.config
    buffer = config.get("replay_buffer_config")
    if not buffer or config.in_evaluation or config.batch_mode != "truncate_episodes":
        return False
    is_rlshims_config = hasattr(config.callbacks_class, "rlshim_setup")
    return not (is_rlshims_config and is_stock_buffer(buffer.get("type")))


def cut_safely(runner: EnvRunner) -> None:
    """Hook a multi-agent runner, so that each of its samples goes on until a safe step."""
    hook(runner, name_of("MultiAgentEnvRunner._sample"), _sample_until_safe, Order.CORRECTION)
    hook(runner, "sample", _check_cuts, Order.GUARD)


def _check_cuts(runner: EnvRunner, sample: Any, /, *args: object, **options: object) -> Any:
    episodes, state = sample(*args, **options), runner_state(runner)
    is_unconfirmed = Correction.CUTS not in state.confirmed and state.source is None
    if is_unconfirmed and not all(episode.is_done for episode in episodes):
        with state.reporting_failure():
            require_run([runner], Correction.CUTS)
        state.confirmed.add(Correction.CUTS)
    return episodes


def _sample_until_safe(
    runner: EnvRunner, sample: Any, /, num_timesteps: int | None = None, **options: object
) -> object:
    if not num_timesteps or runner_state(runner).source:
        return sample(num_timesteps=num_timesteps, **options)
    end = _SampleEnd(runner, num_timesteps)
    can_withhold_steps = has("MultiAgentEnvRunner._increase_sampled_metrics")
    if not can_withhold_steps or runner.config.count_steps_by != "env_steps":
        return sample(num_timesteps=_AsksInEachStep(end.is_reached), **options)
    with hooked(runner, "_increase_sampled_metrics", end.count_steps, Order.CORRECTION):
        return sample(num_timesteps=num_timesteps, **options)


class _SampleEnd:
    """Decides when one sample ends: at the first safe step from its wanted length on."""

    def __init__(self, runner: EnvRunner, wanted: int) -> None:
        self._runner, self._wanted = runner, wanted
        self._played = self._counted = 0

    def is_reached(self, played: int) -> bool:
        note_run(self._runner, Correction.CUTS)
        return played >= self._wanted and _may_cut(self._runner, played - self._wanted)

    def count_steps(
        self, runner: EnvRunner, log: Callable[..., int], /, *args: object, **kwargs: object
    ) -> int:
        """Return the steps that RLlib's loop is to count. The last is withheld until a cut is safe."""
        self._played += log(*args, **kwargs)
        if self._counted == self._wanted or self.is_reached(self._played):
            counted = self._wanted
        else:
            counted = min(self._played, self._wanted - 1)
        more, self._counted = counted - self._counted, counted
        return more


class _AsksInEachStep:
    """Takes the place of `num_timesteps` where RLlib's loop counts its steps with no method.

    That loop runs `while steps < num_timesteps`, which Python turns into a call of `__gt__` here.
    """

    def __init__(self, is_reached: Callable[[int], bool]) -> None:
        self._is_reached = is_reached

    def __gt__(self, steps: int) -> bool:
        return not self._is_reached(steps)

    def __ge__(self, zero: int) -> bool:
        return True  # some releases assert that it is not negative


def _may_cut(runner: EnvRunner, overdue: int) -> bool:
    buffers = runner_state(runner).buffers.values()
    under_way = [buffer for buffer in buffers if not buffer.over and buffer.emitted > 1]
    if not any(_would_lose(runner, buffer) for buffer in under_way):
        for buffer in under_way:
            buffer.was_cut = True
        return True
    if overdue >= _TOO_LONG:
        raise EnvError(
            f"For {overdue} steps an agent was idle or could still join, and this set-up on the new API "
            f"stack of Ray {PROFILE.version} cannot cut such an episode. Let episodes end, and set "
            'batch_mode="complete_episodes"; or choose the old stack.'
        )
    if overdue >= _LONG:
        for buffer in under_way:
            buffer.holds = False
    return False


def _would_lose(runner: EnvRunner, buffer: Any) -> bool:
    """Tell whether a cut of this episode, after its latest step, would crash or lose data."""
    if runner_state(runner).agents_join_late:
        return True
    if buffer.ended_an_idle_agent and PROFILE.cut_trips_on_idle_ending:
        return True
    if buffer.ended_an_agent and not PROFILE.cut_keeps_idle_agents:
        return True
    return buffer.has_idle_agents and not _takes_idle_agents(runner)


def _takes_idle_agents(runner: EnvRunner) -> bool:
    if runner.module is not None and runner.module.is_stateful():
        return False
    if uses_rllibs_buffer(runner):
        return PROFILE.replays_idle_agents
    return PROFILE.cut_keeps_idle_agents
