"""`save` and `restore` with the paths that old scripts give and expect."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any

from rlshim._checkpoints.extras import LEAGUE_FILE, REPLAY_FILE
from rlshim._checkpoints.rllib_files import as_rllib_takes
from rlshim._checkpoints.saved_path import SavedPath
from rlshim._files.places import write_files
from rlshim._hooks import Order, hook
from rlshim._settings.context import PROFILE
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm
from rlshim._weights.folder import MANIFEST, mark_as_latest


def add_saving(algo: Algorithm) -> None:
    """Not for a trial, since Tune reads what `save` returns."""
    hook(algo, "save", _save, Order.OLD_API)


def _save(
    algo: Algorithm, save: Any, /, checkpoint_dir: Any = None, *args: Any, **named: Any
) -> Any:
    if algorithm_state(algo).is_in_checkpoint:
        return save(checkpoint_dir, *args, **named)
    folder = _absolute(checkpoint_dir)
    if "://" in str(folder):
        return SavedPath(save(folder, *args, **named))
    if PROFILE.saves_into_given_folder:
        saved = _save_numbered(algo, save, folder, *args, **named)
    else:
        saved = SavedPath(save(folder, *args, **named))
    own_folder = Path(saved) if os.path.isdir(saved) else Path(saved).parent
    mark_as_latest(own_folder, own_folder.parent)
    return saved


def _save_numbered(
    algo: Algorithm, save: Any, folder: str | None, /, *args: Any, **named: Any
) -> SavedPath:
    """Up to Ray 2.6 each save has a numbered folder. Later scripts look in the given one itself."""
    own_folder = Path(folder or algo.logdir, f"checkpoint_{algo.iteration:06d}")
    saved = SavedPath(save(str(own_folder), *args, **named))
    if folder:
        # An earlier save may have left these, and this one need not have them.
        write_files(Path(folder), dict.fromkeys((MANIFEST, LEAGUE_FILE, REPLAY_FILE)))
        shutil.copytree(own_folder, folder, dirs_exist_ok=True)
    return saved


def restore_from_any_path(
    algo: Algorithm, restore: Any, /, checkpoint_path: Any, *args: Any, **keywords: Any
) -> Any:
    """Old scripts spell out the one file that a checkpoint was, as in checkpoint_7/checkpoint-7."""
    checkpoint_path = _absolute(checkpoint_path)
    if isinstance(checkpoint_path, str) and "://" not in checkpoint_path:
        path = Path(checkpoint_path)
        folder = re.fullmatch(r"checkpoint_0*(\d+)", path.parent.name)
        file = re.fullmatch(r"checkpoint-0*(\d+)", path.name)
        is_spelt_out = folder and file and folder[1] == file[1]
        if is_spelt_out and not path.exists() and path.parent.is_dir():
            path = path.parent
        checkpoint_path = str(as_rllib_takes(path))
    iteration = algo.iteration
    try:
        return restore(checkpoint_path, *args, **keywords)
    except Exception:
        algo._iteration = iteration  # Tune has set it first
        raise


def _absolute(given: Any) -> Any:
    if not isinstance(given, (str, Path)):
        return given
    return str(given) if "://" in str(given) else os.path.abspath(os.path.expanduser(str(given)))
