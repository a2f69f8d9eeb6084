"""Ends a sample only at a step where this release can cut each episode without loss."""

from __future__ import annotations

from typing import Any

from rlshim._releases.settings import is_stock_buffer
from rlshim._settings.context import PROFILE
from rlshim._stacks.state import runner_state
from rlshim._types import EnvRunner
from rlshim.errors import EnvError

# By how many steps a sample may grow before endings are no longer held back, and at most.
_LONG, _TOO_LONG = 1000, 20_000


def uses_rllibs_buffer(runner: EnvRunner) -> bool:
    """Those join the cut pieces of an episode again, and fail on uneven ones."""
    config: Any = getattr(runner, "config", None)
    buffer = getattr(config, "replay_buffer_config", None)
    if not buffer or config.in_evaluation or config.batch_mode != "truncate_episodes":
        return False
    return not (
        hasattr(config.callbacks_class, "rlshim_setup") and is_stock_buffer(buffer.get("type"))
    )


def sample_until_safe(sample: Any, num_timesteps: int | None = None, **options: object) -> object:
    if num_timesteps:
        num_timesteps = _Steps(num_timesteps)
        num_timesteps.runner = sample.__self__
    return sample(num_timesteps=num_timesteps, **options)


class _Steps(int):
    """The runner goes on while its count is below this number."""

    runner: EnvRunner

    def __gt__(self, done: int) -> bool:
        return done < int(self) or not _may_cut(self.runner, done - int(self))


def _may_cut(runner: EnvRunner, overdue: int) -> bool:
    state = runner_state(runner)
    under_way = [each for each in state.buffers.values() if not each.over and each.emitted > 1]
    if not any(
        state.agents_join_late
        or (each.ended_an_idle_agent and PROFILE.cut_trips_on_idle_ending)
        or (each.ended_an_agent and not PROFILE.cut_keeps_idle_agents)
        or (each.has_idle_agents and not _takes_idle_agents(runner))
        for each in under_way
    ):
        for each in under_way:
            each.was_cut = True
        return True
    if overdue >= _TOO_LONG:
        raise EnvError(
            f"For {overdue} steps an agent was idle or could still join, and this set-up on the new API "
            f"stack of Ray {PROFILE.version} cannot cut such an episode. Let episodes end, and set "
            'batch_mode="complete_episodes"; or choose the old stack.'
        )
    for each in under_way if overdue >= _LONG else ():
        each.holds = False
    return False


def _takes_idle_agents(runner: EnvRunner) -> bool:
    if runner.module is not None and runner.module.is_stateful():
        return False
    return (
        PROFILE.replays_idle_agents if uses_rllibs_buffer(runner) else PROFILE.cut_keeps_idle_agents
    )
