"""Makes RLlib's own methods of one built algorithm as safe as rlshim's functions."""

from __future__ import annotations

import contextlib
import json
import pickle
from pathlib import Path
from typing import Any, Callable

from ray import cloudpickle

from rlshim._algorithm.spec import adapter_config_of
from rlshim._checkpoints.extras import (
    Extras,
    extra_files,
    extras_of,
    past_the_guards,
    restoring,
    restoring_folder,
)
from rlshim._checkpoints.folder import COUNTS, MANIFEST, Checkpoint
from rlshim._checkpoints.places import Remote, place_of, write_files
from rlshim._checkpoints.portable import policy_descriptions
from rlshim._checkpoints.rllib_files import restorable_path
from rlshim._helpers import wrap_method
from rlshim._inference.onnx import export_onnx
from rlshim._policies.league import apply_league, league_of
from rlshim._policies.mapping import PolicyMapping
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import on_all_runners
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._stacks.threads import end_threads
from rlshim._types import Algorithm, EnvRunner, Json

_KEY = "rlshim"  # in the algorithm's state


def guard_methods(algo: Algorithm) -> None:
    guards: dict[Callable[..., object], tuple[str, ...]] = {
        _save: ("save_checkpoint", "save_to_path"),
        _restore: ("load_checkpoint", "restore_from_path"),
        _change_policies: ("add_policy", "add_module", "remove_policy", "remove_module"),
        _export: ("export_policy_model",),
        _clean_up: ("cleanup",),
    }
    if PROFILE.checkpoint_holds_config:  # Algorithm.from_checkpoint may pass no folder on
        guards.update({_get_state: ("__getstate__",), _set_state: ("__setstate__",)})
    for guard, names in guards.items():
        for name in names:
            wrap_method(algo, name, guard)


def _place(args: tuple[object, ...], keywords: Json, written: object = None) -> Path | Remote:
    given = args[0] if args else keywords.get("path") or keywords.get("checkpoint_dir")
    system, path = keywords.get("filesystem"), given or written
    return Remote(system, str(path), str(path)) if system else place_of(path)


def _save(own: Any, *args: object, **keywords: object) -> object:
    algo = own.__self__
    if algorithm_state(algo).is_in_checkpoint:
        return own(*args, **keywords)
    with past_the_guards(algo):
        written = own(*args, **keywords)
    extras = extras_of(algo)
    counts = {"iteration": extras.iteration, "env_steps": extras.steps}
    text = json.dumps({**counts, "policies": policy_descriptions(algo)})
    files = {**extra_files(algo, extras), COUNTS: text.encode(), MANIFEST: None}
    write_files(_place(args, keywords, written), files)
    return written


def _restore(own: Any, *args: object, **keywords: object) -> None:
    algo = own.__self__
    is_part = keywords.get("component") or any(isinstance(each, dict) for each in args)
    if algorithm_state(algo).is_in_checkpoint or is_part:
        own(*args, **keywords)
        return
    place = _place(args, keywords)
    if isinstance(place, Path) and any(place.glob("*.msgpack")):  # RLlib alone reads that
        own(*args, **keywords)
        return
    saved = Checkpoint(place)
    with restoring_folder(algo, saved), restorable_path(saved.folder) as path:
        own(path) if PROFILE.restores_from_file else own(*args, **keywords)


def _get_state(own: Any) -> Json:
    return {**own(), _KEY: cloudpickle.dumps(tuple(extras_of(own.__self__)))}


def _set_state(own: Any, state: Json) -> None:
    algo = own.__self__
    if algorithm_state(algo).is_in_checkpoint or _KEY not in state:
        own(state)
        return
    extras, worker = Extras(*pickle.loads(state[_KEY])), state.get("worker", {})
    has_mapping = isinstance(worker.get("policy_mapping_fn"), PolicyMapping)
    if extras.league and not (
        has_mapping and {*worker["policy_states"]} == {*extras.league.policies}
    ):
        extras = extras._replace(league=None)  # the caller has chosen the policies or the mapping
    with restoring(algo, extras, {}):
        own(state)


def _change_policies(own: Any, *args: object, **keywords: object) -> object:
    algo, result = own.__self__, own(*args, **keywords)
    if not algorithm_state(algo).is_in_checkpoint:
        apply_league(algo, league_of(algo))
    return result


def _export(
    own: Any, export_dir: str, policy_id: str | None = None, onnx: int | None = None
) -> None:
    """RLlib's own export lacks the filter and the codecs, where it works at all."""
    algo = own.__self__
    if algo.config["framework"] != "torch":
        own(export_dir, policy_id or DEFAULT_POLICY, onnx)
        return
    is_known = policy_id != DEFAULT_POLICY or policy_id in stack_of(algo).learner.policy_ids(algo)
    export_onnx(algo, f"{export_dir}/model.onnx", policy_id if is_known else None)


def _clean_up(own: Any) -> None:
    learner = stack_of(own.__self__).learner
    with contextlib.ExitStack() as last:
        last.callback(learner.release, own.__self__)
        last.callback(end_threads, learner.threads(own.__self__))
        last.callback(own)
        config = adapter_config_of(own.__self__)
        if config and (config.output or (config.evaluation or config).output):
            on_all_runners(own.__self__, _finish_recordings)  # RLlib does not wait for theirs


def _finish_recordings(runner: EnvRunner) -> None:
    runner_state(runner).finish_recordings()
