"""RLlib's two API stacks behind one interface, and every way to choose between them."""

from __future__ import annotations

import functools
import weakref
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Mapping

from rlshim._releases.settings import STACK_FLAGS
from rlshim._releases.support import default_stack, refusal
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import AdapterRules, Stack
from rlshim._stacks.new.checkpoint import NewCheckpoint, module_states
from rlshim._stacks.new.config import NewConfig
from rlshim._stacks.new.learner import NewLearner
from rlshim._stacks.new.model import NewModel
from rlshim._stacks.new.runner import NEW_RUNNER, NewLeague
from rlshim._stacks.new.sampling import NewSampling
from rlshim._stacks.old.checkpoint import OldCheckpoint
from rlshim._stacks.old.config import OldConfig
from rlshim._stacks.old.learner import OldLearner
from rlshim._stacks.old.model import OldModel
from rlshim._stacks.old.runner import OLD_RUNNER, OldLeague
from rlshim._stacks.old.sampling import OldSampling
from rlshim._stacks.state import runner_state
from rlshim._types import Algorithm, EnvRunner, RLlibEpisode
from rlshim.errors import UnsupportedError

STACKS = {
    "old": Stack(
        "old",
        OldConfig(),
        OldModel(),
        OLD_RUNNER,
        OldSampling(),
        OldLeague(),
        OldLearner(),
        OldCheckpoint(),
        True,
    ),
    "new": Stack(
        "new",
        NewConfig(),
        NewModel(),
        NEW_RUNNER,
        NewSampling(),
        NewLeague(),
        NewLearner(),
        NewCheckpoint(),
    ),
}
_SEEDS_PER_WORKER, _SEEDS_OF_TRAINING = 1000, 10**6  # RLlib's own spacing, where it has one


def stack_of(algo: Algorithm) -> Stack:
    """The stack of a built algorithm."""
    return STACKS["new" if getattr(algo, "learner_group", None) is not None else "old"]


def stack_of_episode(episode: RLlibEpisode) -> Stack:
    return STACKS["new" if hasattr(episode, "id_") else "old"]


def stack_of_checkpoint(folder: Path) -> Stack:
    return STACKS["new" if module_states(folder) else "old"]


def stack_flags(name: str) -> dict[str, bool]:
    """The settings that ask for this stack."""
    return dict.fromkeys(STACK_FLAGS, name == "new")


def choose_stack(algorithm: str, settings: Mapping[str, Any]) -> Stack:
    flags = {bool(settings[flag]) for flag in STACK_FLAGS if settings.get(flag) is not None}
    if len(flags) > 1:
        raise UnsupportedError(
            f"{' and '.join(STACK_FLAGS)} differ, which asks for RLlib's hybrid stack. It was "
            "never whole and is gone from 2.38. Set both to True, or both to False."
        )
    uses_torch = settings.get("framework", "torch") == "torch"
    if flags:
        name = "new" if flags.pop() else "old"
    else:
        name = default_stack(PROFILE, algorithm) if uses_torch else "old"
    reason = refusal(PROFILE, algorithm, name)
    if reason:
        raise UnsupportedError(reason)
    if name == "new" and not uses_torch:
        raise UnsupportedError(
            "The new API stack is for torch alone. Choose torch, or the old stack."
        )
    if str(settings.get("framework")).startswith("tf") and not find_spec("tensorflow"):
        raise UnsupportedError(
            f"The config has framework={settings['framework']!r}, and TensorFlow is not installed. "
            'Switch to torch with .framework("torch"), `framework: torch` in a file, or '
            "--set framework=torch on the command line."
        )
    return STACKS[name]


class RunnerHandle:
    """The env runner that holds an env, weakly. Its copies know the stack alone."""

    def __init__(self, stack_name: str, runner: EnvRunner = None) -> None:
        self.stack = STACKS[stack_name]
        self._runner = None if runner is None else weakref.ref(runner)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunnerHandle, (self.stack.name,)

    @property
    def runner(self) -> EnvRunner:
        return self._runner and self._runner()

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
        """The config's seed, made distinct for evaluation, for each worker and for each of its envs."""
        runner = self.runner
        seed = self.stack.runner.setting(runner, "seed")
        if seed is None:
            return None
        state = runner_state(runner)
        position, state.seeds_given = state.seeds_given, state.seeds_given + 1
        offset = self.worker_index * _SEEDS_PER_WORKER + self.evaluates * _SEEDS_OF_TRAINING
        return int(seed + offset + position)


def caller_of_to_base_env() -> RunnerHandle:
    return RunnerHandle("old")


def caller_of_gym_make() -> RunnerHandle:
    return RunnerHandle("new")
