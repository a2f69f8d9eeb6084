"""What rlshim keeps beside RLlib's own checkpoint, so that a restored run is the saved run."""

from __future__ import annotations

import contextlib
import functools
import pickle
from types import SimpleNamespace
from typing import Iterator, NamedTuple

from ray import cloudpickle

from rlshim._algorithm.spec import lifecycle_of
from rlshim._checkpoints.other_model import converting
from rlshim._checkpoints.rllib_files import CONFIG_FILE, config_as_bytes, readable_simplex
from rlshim._files.reading import reading
from rlshim._files.snapshot import Snapshot
from rlshim._league.league import League, apply_league, league_of
from rlshim._learning.memory import Learnt, read_learnt, write_learnt
from rlshim._stacks.choice import stack_of
from rlshim._stacks.state import algorithm_state
from rlshim._stacks.steps import settle_steps, settled_steps
from rlshim._types import Algorithm
from rlshim._weights.folder import Checkpoint
from rlshim._weights.portable import (
    fitted,
    has_torch_network,
    put_in_runners,
    put_weights,
    take_snapshot,
)
from rlshim.errors import CheckpointError

LEAGUE_FILE, LEARNT_FILE, REPLAY_FILE = (
    "rlshim_league.pkl",
    "rlshim_learnt.pkl",
    "rlshim_replay.pkl",
)
INSTEAD = "Build the algorithm here, and move the weights with rlshim.import_weights(algo, path)."
_COUNTERS = None  # stands for the algorithm among the ids of what learns


class Extras(NamedTuple):
    iteration: int | None
    steps: int | None
    league: League | None  # None: nothing had changed since the build
    learnt: dict[str | None, Learnt]


def extras_of(algo: Algorithm) -> Extras:
    learner, league, steps = stack_of(algo).learner, league_of(algo), settled_steps(algo)
    learnt = {_COUNTERS: read_learnt(_counters(algo)), **dict(learner.on_trainers(algo, _read))}
    return Extras(algo.iteration, steps, league if league.version else None, learnt)


def _read(name: str, holder: object) -> tuple[str | None, Learnt]:
    return name, read_learnt(holder)


def _write(learnt: dict[str | None, Learnt], name: str | None, holder: object) -> None:
    if name in learnt:
        write_learnt(learnt[name], holder)


def _counters(algo: Algorithm) -> object:
    sums = getattr(lifecycle_of(algo), "lifetime_sums", {})
    return SimpleNamespace(counters=getattr(algo, "_counters", {}), lifetime_sums=sums)


def extra_files(algo: Algorithm, extras: Extras) -> dict[str, bytes | None]:
    """None for a file that this checkpoint must not have."""
    buffer = stack_of(algo).learner.unsaved_buffer(algo)
    is_asked_for = buffer is not None and algo.config.get("store_buffer_in_checkpoints")
    return {
        REPLAY_FILE: pickle.dumps(buffer.get_state()) if is_asked_for else None,
        CONFIG_FILE: config_as_bytes(algo),
        LEAGUE_FILE: cloudpickle.dumps(extras.league) if extras.league else None,
        LEARNT_FILE: pickle.dumps(extras.learnt),
    }


def extras_in(saved: Checkpoint) -> Extras:
    """It runs the checkpoint's pickles."""
    with reading(saved.folder):
        league, learnt = (
            pickle.loads((saved.folder / name).read_bytes()) if saved.has(name) else None
            for name in (LEAGUE_FILE, LEARNT_FILE)
        )
    return Extras(saved.iteration, saved.steps, league, learnt or {})


@contextlib.contextmanager
def past_the_guards(algo: Algorithm) -> Iterator[None]:
    """In here, RLlib's own methods for saving and restoring do their part alone."""
    state = algorithm_state(algo)
    before, state.is_in_checkpoint = state.is_in_checkpoint, True
    try:
        yield
    finally:
        state.is_in_checkpoint = before


@contextlib.contextmanager
def restoring_folder(algo: Algorithm, saved: Checkpoint) -> Iterator[None]:
    """Around RLlib's restore. It refuses a checkpoint that does not fit before anything changes."""
    stack = stack_of(algo)
    if saved.stack.name != stack.name:
        raise CheckpointError(
            f"{saved.folder} is of the {saved.stack.name} API stack and the algorithm of the "
            f"{stack.name}, so RLlib would load no weights. {INSTEAD}"
        )
    if not saved.is_whole:
        raise CheckpointError(f"{saved.folder} holds one policy, not an algorithm. {INSTEAD}")
    extras = extras_in(saved)
    league = extras.league or algorithm_state(algo).first_league
    staying = [name for name in _movable(algo) if not league or name in league.policies]
    missing = [name for name in staying if name not in saved.snapshots]
    if missing and not algo.config.get("checkpoint_trainable_policies_only"):
        raise CheckpointError(
            f"{saved.folder} has the policies {list(saved.snapshots)} and lacks {missing}. "
            "To load some policies only, use rlshim.import_weights(algo, path, policies=[...])."
        )
    for name in saved.snapshots.keys() & set(staying):
        fitted(algo, name, saved.snapshots[name])
    with restoring(algo, extras._replace(league=league), saved.snapshots), reading(saved.folder):
        yield
        buffer = stack.learner.unsaved_buffer(algo)
        if buffer is not None and saved.has(REPLAY_FILE):
            buffer.set_state(pickle.loads((saved.folder / REPLAY_FILE).read_bytes()))


@contextlib.contextmanager
def restoring(algo: Algorithm, extras: Extras, snapshots: dict[str, Snapshot]) -> Iterator[None]:
    """If RLlib's part fails, the algorithm is put back as it was."""
    learner, lifecycle = stack_of(algo).learner, lifecycle_of(algo)
    if lifecycle:  # a release may have had no hook for that, and what is restored needs its place
        lifecycle.on_algorithm_init(algorithm=algo)
    before, league_before = extras_of(algo), league_of(algo)
    weights_before = {name: take_snapshot(algo, name) for name in _movable(algo)}
    league = extras.league and extras.league.changed()
    try:
        if league:
            apply_league(algo, league)
        loads = {x: fitted(algo, x, snapshots[x]) for x in _movable(algo) if x in snapshots}
        for name, (tensors, _) in loads.items():  # first, since it resets target networks
            put_weights(algo, name, tensors, [])
        learner.before_restore(algo)
        with past_the_guards(algo), readable_simplex(algo), contextlib.ExitStack() as conversions:
            for name in loads:
                conversions.enter_context(converting(algo, name, snapshots[name]))
            yield
    except Exception:
        if league:
            apply_league(algo, league_before.changed())
        for name, snapshot in weights_before.items():
            put_weights(algo, name, snapshot.tensors, snapshot.filters or [])
        learner.on_trainers(algo, functools.partial(_write, before.learnt))
        raise
    if league:  # RLlib may have given evaluation the mapping of training
        apply_league(algo, league)
    for name, load in loads.items():  # some releases leave env runners or filters as they were
        put_in_runners(algo, name, *load)
    _write(extras.learnt, _COUNTERS, _counters(algo))
    learner.on_trainers(algo, functools.partial(_write, extras.learnt))
    resume_counts(algo, extras.iteration, extras.steps)
    if lifecycle:
        lifecycle.resume(algo, extras.steps or 0, algo.iteration)


def resume_counts(algo: Algorithm, iteration: int | None, steps: int | None) -> None:
    if iteration is not None:
        algo._iteration = iteration
    is_counted = lifecycle_of(algo) is not None
    if is_counted:  # first, for the schedules that are set next
        settle_steps(algo, steps or 0)
    stack_of(algo).learner.after_restore(algo, steps or 0)
    if is_counted:  # again, since RLlib's own count may have been put right
        settle_steps(algo, steps or 0)


def _movable(algo: Algorithm) -> list[str]:
    return [x for x in stack_of(algo).learner.policy_ids(algo) if has_torch_network(algo, x)]
