"""`save`, `restore` and `from_checkpoint`: RLlib's own checkpoints, within one release."""

from __future__ import annotations

import contextlib
import contextvars
import os
import pickle
import platform
import tempfile
from pathlib import Path
from typing import Any, Iterator

from rlshim._algorithm.spec import adapter_config_in, lifecycle_of
from rlshim._checkpoints.files import read_safely, reading
from rlshim._checkpoints.folder import Checkpoint, locate, numbered, write_manifest
from rlshim._checkpoints.places import Remote, place_of, scratch_in, upload
from rlshim._checkpoints.portable import (
    fitted,
    has_torch_network,
    policy_descriptions,
    put_weights,
    take_snapshot,
)
from rlshim._checkpoints.rllib_files import (
    class_and_config,
    readable_simplex,
    restorable_path,
    write_config,
)
from rlshim._env.declarations import makes_no_env
from rlshim._inference.live_policy import Detached
from rlshim._policies.league import LEAGUE_FILE, League, apply_league, read_league, write_league
from rlshim._releases.checkpoints import WITHOUT_WORKERS
from rlshim._releases.table import minor_of
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm, Json, RLlibConfig
from rlshim.errors import CheckpointError

_INSTEAD = "Build the algorithm here, and move the weights with rlshim.import_weights(algo, path)."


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
    algo.save(str(staging))
    written = locate(staging)
    write_config(algo, written)
    write_league(algo, written)
    write_manifest(written, _contents(algo))
    for file in filter(Path.is_file, written.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
    return written


def _contents(algo: Algorithm) -> Json:
    stack, recorder = stack_of(algo), lifecycle_of(algo)
    return {
        **{"stack": stack.name, "policies": policy_descriptions(algo), "iteration": algo.iteration},
        "env_steps": recorder.steps_before if recorder else stack.learner.steps_sampled(algo),
    }


def restore(algo: Algorithm, path: Any) -> None:
    """Continue from a checkpoint of this release and stack. It runs pickles: trust the file."""
    _restore(algo, _of_this_release(path))


def _restore(algo: Algorithm, saved: Checkpoint) -> None:
    stack = stack_of(algo)
    if saved.stack.name != stack.name:
        raise CheckpointError(
            f"{saved.folder} is of the {saved.stack.name} API stack and the algorithm of the "
            f"{stack.name}, so RLlib would load no weights. {_INSTEAD}"
        )
    if not saved.is_whole:
        raise CheckpointError(f"{saved.folder} holds one policy, not an algorithm. {_INSTEAD}")
    with reading(saved.folder):
        saved_league = read_league(algo, saved.folder)
    staying = [
        name
        for name in stack.learner.policy_ids(algo)
        if not saved_league or name in saved_league.policies
    ]
    movable = [name for name in staying if has_torch_network(algo, name)]
    missing = [name for name in movable if name not in saved.snapshots]
    if missing and not algo.config.get("checkpoint_trainable_policies_only"):
        raise CheckpointError(
            f"{saved.folder} has the policies {list(saved.snapshots)} and lacks {missing}. "
            "To load some policies only, use rlshim.import_weights(algo, path, policies=[...])."
        )
    movable = [name for name in movable if name not in missing]
    for name in movable:
        fitted(algo, name, saved.snapshots[name])
    before = {name: take_snapshot(algo, name) for name in movable}
    if saved_league:
        apply_league(algo, saved_league)
    try:
        folder = saved.folder
        with restoring(algo), reading(folder), readable_simplex(algo), restorable_path(
            folder
        ) as path:
            algo.restore(path)
    except Exception:
        for name, snapshot in before.items():
            put_weights(algo, name, snapshot.tensors, snapshot.filters or [])
        raise
    finish_restore(algo, saved, saved_league)


@contextlib.contextmanager
def restoring(algo: Algorithm) -> Iterator[None]:
    """Around RLlib's restore, if `finish_restore` is to follow."""
    stack_of(algo).learner.before_restore(algo)
    algorithm_state(algo).is_restoring = True
    try:
        yield
    finally:
        algorithm_state(algo).is_restoring = False


def resume_counts(algo: Algorithm, iteration: int | None, steps: int | None) -> None:
    if iteration is not None:
        algo._iteration = iteration
    stack_of(algo).learner.after_restore(algo, steps or 0)


def finish_restore(algo: Algorithm, saved: Checkpoint, saved_league: League | None) -> None:
    if saved_league:  # RLlib may have given evaluation the mapping of training
        apply_league(algo, saved_league)
    resume_counts(algo, saved.iteration, saved.steps)
    # Some releases leave env runners or filters as they were.
    for name in stack_of(algo).learner.policy_ids(algo):
        if name in saved.snapshots and has_torch_network(algo, name):
            put_weights(algo, name, *fitted(algo, name, saved.snapshots[name]))
    recorder = lifecycle_of(algo)
    if recorder:
        recorder.resume(algo, saved.steps or 0, algo.iteration)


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
    own_folder = policy_id and saved.stack.checkpoint.policy_folder(saved.folder, policy_id)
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
    file = saved.folder / LEAGUE_FILE
    templates = pickle.loads(file.read_bytes()).templates if file.is_file() else {}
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
                f"cannot be trusted to restore it. {_INSTEAD}"
            )
        python = saved.manifest["python"] if saved.manifest else platform.python_version()
        if minor_of(python) != minor_of(platform.python_version()):
            raise CheckpointError(
                f"{saved.folder} holds code pickled by Python {python}, which Python "
                f"{platform.python_version()} cannot run. {_INSTEAD}"
            )
    if not saved.manifest:  # no checksums, so see that each pickle is whole before any is run
        for file in (*saved.folder.rglob("*.pkl"), *saved.folder.rglob("*.pt")):
            read_safely(file)
    return saved
