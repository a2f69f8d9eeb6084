"""RLlib's two API stacks behind one interface."""

from __future__ import annotations

from typing import Any

from rlshim.stacks.base import Stack
from rlshim.stacks.new import NewStack
from rlshim.stacks.old import OldStack

__all__ = ["STACKS", "Stack", "stack_of"]

STACKS: dict[str, Stack] = {"old": OldStack(), "new": NewStack()}


def stack_of(algo: Any) -> Stack:
    """The stack of a built algorithm."""
    return STACKS["new" if getattr(algo, "learner_group", None) is not None else "old"]
