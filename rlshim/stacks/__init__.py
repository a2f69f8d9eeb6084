"""RLlib's two API stacks behind one interface, and every way to choose between them."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Mapping

from rlshim.errors import UnsupportedError
from rlshim.releases.algorithms import default_stack, refusal
from rlshim.releases.settings import STACK_FLAGS
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Algorithm, Stack
from rlshim.stacks.new import NewStack
from rlshim.stacks.new.checkpoint import module_states
from rlshim.stacks.old import OldStack

__all__ = ["STACKS", "Algorithm", "Stack"]

STACKS: dict[str, Stack] = {"old": OldStack(), "new": NewStack()}


def stack_of(algo: Algorithm) -> Stack:
    """The stack of a built algorithm."""
    return STACKS["new" if getattr(algo, "learner_group", None) is not None else "old"]


def stack_of_episode(episode: Any) -> Stack:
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
