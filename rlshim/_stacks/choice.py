"""Holds RLlib's two API stacks behind one interface, and every way to choose between them."""

from __future__ import annotations

import functools
import importlib
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Mapping

from rlshim._releases.member_table import Need
from rlshim._releases.members import has, require_members
from rlshim._releases.settings import STACK_FLAGS
from rlshim._releases.support import STACK_NAMES, default_stack, refusal
from rlshim._settings.context import PROFILE
from rlshim._stacks.traits import TRAITS
from rlshim._types import Algorithm, EnvRunner, RLlibEpisode
from rlshim.errors import UnsupportedError

if TYPE_CHECKING:
    from rlshim._stacks import interface


class Stack:
    """One API stack. Each part is loaded on first use, from the file of its name in `old/` or `new/`."""

    def __init__(self, name: str) -> None:
        self.name, self.traits = name, TRAITS[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack, (self.name,)

    def _load(self, part: str) -> Any:
        module = importlib.import_module(f"{__package__}.{self.name}.{part}")
        return getattr(module, f"{self.name.title()}{part.title()}")()

    @functools.cached_property
    def config(self) -> interface.ConfigApi:
        return self._load("config")

    @functools.cached_property
    def model(self) -> interface.ModelApi:
        return self._load("model")

    @functools.cached_property
    def runner(self) -> interface.RunnerApi:
        return self._load("runner")

    @functools.cached_property
    def sampling(self) -> interface.SamplingApi:
        return self._load("sampling")

    @functools.cached_property
    def league(self) -> interface.LeagueApi:
        return self._load("league")

    @functools.cached_property
    def learner(self) -> interface.LearnerApi:
        return self._load("learner")

    @functools.cached_property
    def checkpoint(self) -> interface.CheckpointApi:
        return self._load("checkpoint")


STACKS = {name: Stack(name) for name in STACK_NAMES}


def stack_of(algo: Algorithm) -> Stack:
    """Return the stack of a built algorithm, whichever config has built it."""
    require_members(Need.TRAINING)
    has_learners = has("Algorithm.learner_group") and algo.learner_group is not None
    stack = STACKS["new" if has_learners else "old"]
    require_members(Need.TRAINING, stack.name)
    return stack


def stack_of_episode(episode: RLlibEpisode) -> Stack:
    return STACKS["new" if hasattr(episode, "id_") else "old"]


def stack_of_runner(runner: EnvRunner) -> Stack:
    return STACKS["old" if hasattr(runner, "policy_map") else "new"]


def stack_flags(name: str) -> dict[str, bool]:
    """Return the settings that ask for this stack."""
    return dict.fromkeys(STACK_FLAGS, name == "new")


def names_a_stack(given: object) -> bool:
    """Tell whether this is a stack's name, as a user may type it."""
    return str(given).strip().lower() in STACKS


def second_choice(algorithm: str, settings: Mapping[str, Any]) -> dict[str, bool] | None:
    """Return the settings that ask for the old stack, if the new one was merely the default."""
    is_stated = any(settings.get(flag) is not None for flag in STACK_FLAGS)
    is_new = default_stack(PROFILE, algorithm) == "new"
    uses_torch = settings.get("framework", "torch") == "torch"
    is_open = is_new and uses_torch and not is_stated and not refusal(PROFILE, algorithm, "old")
    return stack_flags("old") if is_open else None


def choose_stack(algorithm: str, settings: Mapping[str, Any]) -> Stack:
    """Return the stack that the settings ask for, or else the release's default."""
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
