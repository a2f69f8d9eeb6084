"""`save`, `restore` and `from_checkpoint`: RLlib's own checkpoints, within one release."""

from __future__ import annotations

import contextvars
import os
import platform
import tempfile
from pathlib import Path
from typing import Any

from rlshim._algorithm.spec import adapter_config_in
from rlshim._checkpoints.extras import (
    INSTEAD,
    extra_files,
    extras_in,
    extras_of,
    past_the_guards,
    restoring_folder,
)
from rlshim._checkpoints.rllib_files import class_and_config, readable_simplex, restorable_path
from rlshim._env.declarations import makes_no_env
from rlshim._files.places import Remote, place_of, scratch_in, upload, write_files
from rlshim._files.reading import read_safely, reading
from rlshim._inference.live_policy import Detached
from rlshim._releases.checkpoints import WITHOUT_WORKERS
from rlshim._releases.table import minor_of
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._types import Algorithm, RLlibConfig
from rlshim._weights.folder import Checkpoint, locate, numbered, write_manifest
from rlshim._weights.portable import policy_descriptions
from rlshim.errors import CheckpointError


def save(algo: Algorithm, folder: str | os.PathLike[str]) -> str:
    """Write a new checkpoint inside a folder or below a URI, and return where. Earlier ones stay."""
    parent = place_of(folder)
    try:
        if isinstance(parent, Remote):
            with tempfile.TemporaryDirectory() as temporary:
                return upload(_write(algo, Path(temporary)), parent, algo.iteration)
        with scratch_in(parent) as scratch:
            written = _write(algo, scratch)
            while True:
                number = max([algo.iteration, *(number + 1 for number, _ in numbered(parent))])
                target = parent / f"checkpoint_{number:06d}"
                try:
                    return str(written.rename(target))
                except OSError:
                    if not target.is_dir():  # or else another saver has just taken the number
                        raise
    except OSError as error:
        raise CheckpointError(
            f"Saving to {parent} failed ({error}). Earlier checkpoints there are whole."
        ) from error


def _write(algo: Algorithm, scratch: Path) -> Path:
    staging = scratch / "checkpoint"
    staging.mkdir()
    with past_the_guards(algo):
        algo.save(str(staging))
    written, extras = locate(staging), extras_of(algo)
    write_files(written, extra_files(algo, extras))
    counts = {
        "stack": stack_of(algo).name,
        "iteration": extras.iteration,
        "env_steps": extras.steps,
    }
    write_manifest(written, {**counts, "policies": policy_descriptions(algo)})
    for file in filter(Path.is_file, written.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
    return written


def restore(algo: Algorithm, path: Any) -> None:
    """Continue from a checkpoint of this release and stack. It runs pickles: trust the file."""
    _restore(algo, _of_this_release(path))


def _restore(algo: Algorithm, saved: Checkpoint) -> None:
    with restoring_folder(algo, saved), restorable_path(saved.folder) as path:
        algo.restore(path)


def from_checkpoint(path: Any, policy_id: str | None = None) -> Any:
    """The saved algorithm, built and restored. It runs pickles: trust the file.

    With `policy_id`, or for one policy's own folder, that Policy or RLModule alone.
    """
    saved = _of_this_release(path)
    if policy_id is not None and policy_id not in saved.snapshots:
        raise CheckpointError(
            f"{saved.folder} has no policy {policy_id!r}: {list(saved.snapshots)}."
        )
    if not saved.is_whole:
        return _alone(saved, next(iter(saved.snapshots)), saved.folder, None)
    with reading(saved.folder), readable_simplex():
        cls, config = class_and_config(saved.folder)
    is_rlshims = adapter_config_in(config) is not None
    own_folder = policy_id and saved.stack.checkpoint.policy_folder(
        saved.folder, policy_id, is_rlshims
    )
    if policy_id and own_folder:
        return _alone(saved, policy_id, own_folder, config)
    scope = contextvars.copy_context()
    scope.run(makes_no_env.set, policy_id is not None)
    algo = scope.run(cls, config=config if policy_id is None else {**config, **WITHOUT_WORKERS})
    try:
        _restore(algo, saved)
        if policy_id is None:
            return algo
        policy = stack_of(algo).learner.policy(algo, policy_id)
    except BaseException:
        algo.stop()
        raise
    algo.stop()
    return _for_actor(policy, saved, policy_id, config)


def _alone(saved: Checkpoint, policy_id: str, folder: Path, config: RLlibConfig) -> Any:
    with reading(folder), readable_simplex():
        return _for_actor(saved.stack.checkpoint.load_policy(folder), saved, policy_id, config)


def _for_actor(policy: Any, saved: Checkpoint, policy_id: str, config: RLlibConfig) -> Any:
    snapshot, own = saved.snapshots[policy_id], config or getattr(policy, "config", None)
    adapter_config = adapter_config_in(own) if isinstance(own, dict) or config else None
    templates = getattr(extras_in(saved).league, "templates", {})
    beside = (
        adapter_config,
        templates.get(policy_id, policy_id),
        snapshot.filters or [],
        snapshot.normalize_actions is not False,
    )
    vars(policy)["rlshim_detached"] = Detached(policy_id, saved.stack, config, *beside)
    return policy


def _of_this_release(path: Any) -> Checkpoint:
    saved = Checkpoint(path)
    with reading(saved.folder):
        if saved.ray is not None and minor_of(saved.ray) != minor_of(PROFILE.version):
            raise CheckpointError(
                f"{saved.folder} was written by Ray {saved.ray}, and Ray {PROFILE.version} "
                f"cannot be trusted to restore it. {INSTEAD}"
            )
        python = saved.manifest["python"] if saved.manifest else platform.python_version()
        if minor_of(python) != minor_of(platform.python_version()):
            raise CheckpointError(
                f"{saved.folder} holds code pickled by Python {python}, which Python "
                f"{platform.python_version()} cannot run. {INSTEAD}"
            )
    if not saved.manifest:  # no checksums, so see that each pickle is whole before any is run
        for file in (*saved.folder.rglob("*.pkl"), *saved.folder.rglob("*.pt")):
            read_safely(file)
    return saved
