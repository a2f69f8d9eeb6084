"""`save`, `restore` and `from_checkpoint`: RLlib's own checkpoints, within one release."""

from __future__ import annotations

import os
import pickle
import platform
import tempfile
from pathlib import Path
from typing import Any

from rlshim.acting.live import Detached
from rlshim.checkpoints import league, live, manifest
from rlshim.checkpoints.location import locate, numbered
from rlshim.checkpoints.portable import fitted
from rlshim.checkpoints.repairs import readable_simplex, restorable_path
from rlshim.checkpoints.saved_config import class_and_config, write_config
from rlshim.checkpoints.stored import Stored
from rlshim.checkpoints.transfer import upload
from rlshim.envs.stand_in import standing_in
from rlshim.errors import CheckpointError
from rlshim.policies.league import League
from rlshim.releases.checkpoints import WITHOUT_WORKERS
from rlshim.releases.installed import installed_profile
from rlshim.releases.span import minor_of
from rlshim.results.recorder import recorder_of, restoring, view_config_in, view_config_of
from rlshim.stacks import Algorithm, stack_of
from rlshim.weights.files import read_inert, reading
from rlshim.weights.places import Remote, place_of, scratch_in

PROFILE = installed_profile()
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
    league.write(algo, written)
    manifest.write(written, _contents(algo))
    for file in filter(Path.is_file, written.rglob("*")):
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())
    return written


def _contents(algo: Algorithm) -> dict[str, Any]:
    stack, view_config, recorder = stack_of(algo), view_config_of(algo), recorder_of(algo)
    codecs = {
        policy_id: {
            r: type(view_config.policy_codec(r, s, policy_id)).__name__ for r, s in spaces.items()
        }
        for policy_id, spaces in (view_config.own_spaces if view_config else {}).items()
        if view_config
    }
    return {
        **{"stack": stack.name, "codecs": codecs, "policies": live.descriptions(algo)},
        "iteration": algo.iteration,
        "env_steps": recorder.steps_before if recorder else stack.steps_sampled(algo),
    }


def restore(algo: Algorithm, path: Any) -> None:
    """Continue from a checkpoint of this release and stack. It runs pickles: trust the file."""
    _restore(algo, _of_this_release(path))


def _restore(algo: Algorithm, stored: Stored) -> None:
    stack = stack_of(algo)
    if stored.stack is not stack:
        raise CheckpointError(
            f"{stored.folder} is of the {stored.stack.name} API stack and the algorithm of the "
            f"{stack.name}, so RLlib would load no weights. {_INSTEAD}"
        )
    if not stored.is_whole:
        raise CheckpointError(f"{stored.folder} holds one policy, not an algorithm. {_INSTEAD}")
    with reading(stored.folder):
        saved_league = league.read(algo, stored.folder)
    staying = [
        name for name in stack.policy_ids(algo) if not saved_league or name in saved_league.policies
    ]
    movable = [name for name in staying if live.has_torch_network(algo, name)]
    missing = [name for name in movable if name not in stored.snapshots]
    if missing and not algo.config.get("checkpoint_trainable_policies_only"):
        raise CheckpointError(
            f"{stored.folder} has the policies {list(stored.snapshots)} and lacks {missing}. "
            "To load some policies only, use rlshim.import_weights(algo, path, policies=[...])."
        )
    movable = [name for name in movable if name not in missing]
    for name in movable:
        fitted(algo, name, stored.snapshots[name])
    before = {name: live.take_snapshot(algo, name) for name in movable}
    if saved_league:
        league.apply(algo, saved_league)
    try:
        folder = stored.folder
        with restoring(algo), reading(folder), readable_simplex(algo), restorable_path(
            folder
        ) as path:
            algo.restore(path)
    except Exception:
        for name, snapshot in before.items():
            live.put(algo, name, snapshot.tensors, snapshot.filters or [])
        raise
    resume(algo, stored, saved_league)


def resume(algo: Algorithm, stored: Stored, saved_league: League | None) -> None:
    """Finish what RLlib's own restore has begun."""
    stack, recorder = stack_of(algo), recorder_of(algo)
    if saved_league:  # RLlib may have given evaluation the mapping of training
        league.apply(algo, saved_league)
        for name in saved_league.frozen.keys() & stored.snapshots.keys():
            stored.snapshots[name].filters = saved_league.frozen[name]
    stack.resume(algo, stored.iteration, stored.steps)
    for name in stack.policy_ids(algo):  # some releases leave samplers or filters as they were
        if name in stored.snapshots and live.has_torch_network(algo, name):
            live.put(algo, name, *fitted(algo, name, stored.snapshots[name]))
    if recorder:
        recorder.resume(algo, stored.steps or 0, algo.iteration)


def from_checkpoint(path: Any, policy_id: str | None = None) -> Any:
    """The saved algorithm, built and restored. It runs pickles: trust the file.

    With `policy_id`, or for one policy's own folder, that Policy or RLModule alone.
    """
    stored = _of_this_release(path)
    if policy_id is not None and policy_id not in stored.snapshots:
        raise CheckpointError(
            f"{stored.folder} has no policy {policy_id!r}: {list(stored.snapshots)}."
        )
    if not stored.is_whole:
        return _alone(stored, next(iter(stored.snapshots)), stored.folder, None)
    with reading(stored.folder), readable_simplex():
        cls, config = class_and_config(stored.folder)
    own_folder = policy_id and stored.stack.policy_folder(stored.folder, policy_id)
    if policy_id and own_folder:
        return _alone(stored, policy_id, own_folder, config)
    with standing_in(policy_id is not None):
        algo = cls(config=config if policy_id is None else {**config, **WITHOUT_WORKERS})
    try:
        _restore(algo, stored)
        if policy_id is None:
            return algo
        policy = stack_of(algo).policy(algo, policy_id)
    except BaseException:
        algo.stop()
        raise
    algo.stop()
    return _for_actor(policy, stored, policy_id, config)


def _alone(stored: Stored, policy_id: str, folder: Path, config: Any) -> Any:
    with reading(folder), readable_simplex():
        return _for_actor(stored.stack.load_policy(folder), stored, policy_id, config)


def _for_actor(policy: Any, stored: Stored, policy_id: str, config: Any) -> Any:
    snapshot, own = stored.snapshots[policy_id], config or getattr(policy, "config", None)
    view_config = view_config_in(own) if isinstance(own, dict) or config else None
    saved = stored.folder / league.FILE
    likes = pickle.loads(saved.read_bytes()).likes if saved.is_file() else {}
    beside = (
        view_config,
        likes.get(policy_id, policy_id),
        snapshot.filters or [],
        snapshot.normalize_actions is not False,
    )
    vars(policy)["rlshim_detached"] = Detached(policy_id, stored.stack, config, *beside)
    return policy


def _of_this_release(path: Any) -> Stored:
    stored = Stored(path)
    with reading(stored.folder):
        if stored.ray is not None and minor_of(stored.ray) != minor_of(PROFILE.version):
            raise CheckpointError(
                f"{stored.folder} was written by Ray {stored.ray}, and Ray {PROFILE.version} "
                f"cannot be trusted to restore it. {_INSTEAD}"
            )
        python = stored.manifest["python"] if stored.manifest else platform.python_version()
        if minor_of(python) != minor_of(platform.python_version()):
            raise CheckpointError(
                f"{stored.folder} holds code pickled by Python {python}, which Python "
                f"{platform.python_version()} cannot run. {_INSTEAD}"
            )
    if not stored.manifest:  # no checksums, so see that each pickle is whole before any is run
        for file in (*stored.folder.rglob("*.pkl"), *stored.folder.rglob("*.pt")):
            read_inert(file)
    return stored
