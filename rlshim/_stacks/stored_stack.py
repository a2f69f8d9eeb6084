"""Tells which stack has written a checkpoint."""

from __future__ import annotations

from pathlib import Path

from rlshim._files.reading import module_states
from rlshim._stacks.choice import STACKS, Stack


def stack_of_checkpoint(folder: Path) -> Stack:
    return STACKS["new" if module_states(folder) else "old"]
