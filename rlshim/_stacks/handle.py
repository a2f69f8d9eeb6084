"""Ties an adapter to the env runner that holds it."""

from __future__ import annotations

import contextlib
import functools
import weakref
from contextvars import ContextVar
from typing import Any, Callable, Iterator

from rlshim._releases.member_table import Need
from rlshim._releases.members import require_members
from rlshim._stacks.choice import STACKS
from rlshim._stacks.interface import AdapterRules
from rlshim._stacks.state import RunnerState, give_state, runner_state
from rlshim._types import EnvRunner

_SEEDS_PER_WORKER, _SEEDS_OF_TRAINING = 1000, 10**6  # RLlib's own spacing, where it has one
# The handle of the env runner that is making its envs on this thread, under rlshim's config.
_maker: ContextVar[RunnerHandle | None] = ContextVar("rlshim_env_maker", default=None)


class RunnerHandle:
    """Refers weakly to an env runner, which may not be known yet. A copy knows the stack alone."""

    def __init__(self, stack_name: str, runner: EnvRunner = None) -> None:
        require_members(Need.ENVS, stack_name)
        self.stack = STACKS[stack_name]
        self.state: RunnerState = runner_state(runner)
        self._runner = None if runner is None else weakref.ref(runner)
        self._waiting: list[Callable[[], object]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return RunnerHandle, (self.stack.name,)

    @property
    def runner(self) -> EnvRunner:
        return self._runner and self._runner()

    def when_known(self, function: Callable[[], object]) -> None:
        """Call a function as soon as the env runner is known, which may be now, or never."""
        if self.runner is None:
            self._waiting.append(function)
        else:
            function()

    def meet(self, runner: EnvRunner) -> None:
        """Learn which env runner this is. It then makes all further envs with this handle."""
        self._runner = weakref.ref(runner)
        vars(self).pop("rules", None)
        if runner_state(runner).has_configured_envs:  # a Policy makes callbacks of its own too
            self.state = runner_state(runner)
        give_state(runner, self.state)
        self.state.has_configured_envs = True
        self.stack.runner.hook_env_making(runner, functools.partial(making_envs, self))
        waiting, self._waiting = self._waiting, []
        for function in waiting:
            function()

    @functools.cached_property
    def rules(self) -> AdapterRules:
        return self.stack.runner.adapter_rules(self.runner)

    @property
    def worker_index(self) -> int:
        return getattr(self.runner, "worker_index", None) or 0

    @property
    def evaluates(self) -> bool:
        return bool(self.stack.runner.setting(self.runner, "in_evaluation"))

    def next_seed(self) -> int | None:
        """Return the config's seed, made distinct for evaluation, each runner and each of its envs."""
        seed = self.stack.runner.setting(self.runner, "seed")
        if seed is None:
            return None
        position = self.state.seeds_given
        self.state.seeds_given += 1
        offset = self.worker_index * _SEEDS_PER_WORKER + self.evaluates * _SEEDS_OF_TRAINING
        return int(seed + offset + position)


def expect_envs(stack_name: str) -> RunnerHandle:
    """Return the handle for the envs that are made next on this thread.

    RLlib tells an env nothing of its runner. But each runner makes its callbacks before its envs.
    """
    handle = RunnerHandle(stack_name)
    _maker.set(handle)
    return handle


def expect_no_envs() -> None:
    _maker.set(None)


@contextlib.contextmanager
def making_envs(handle: RunnerHandle | None) -> Iterator[None]:
    """In this block the envs of rlshim's configs are made for that handle."""
    token = _maker.set(handle)
    try:
        yield
    finally:
        _maker.reset(token)


def handle_for_new_env() -> RunnerHandle | None:
    """Return the handle of the env runner that asks for an env now, or None if someone else asks."""
    handle = _maker.get()
    if handle is None:
        return None
    if handle.runner is None:
        runner = handle.stack.runner.runner_being_built()
        if runner is not None:
            handle.meet(runner)
    return handle if handle.stack.runner.may_be_making_envs(handle.runner) else None


def caller_of_to_base_env() -> RunnerHandle:
    return RunnerHandle("old")


def caller_of_gym_make() -> RunnerHandle:
    return RunnerHandle("new")
