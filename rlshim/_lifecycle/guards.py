"""Makes RLlib's own methods of one built algorithm as safe as rlshim's functions."""

from __future__ import annotations

import contextlib
import functools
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
from rlshim._checkpoints.rllib_files import is_msgpack, restorable_path
from rlshim._files.places import Remote, place_of, write_files
from rlshim._hooks import Order, hook, provide, rllibs_method
from rlshim._league.league import apply_league, league_of
from rlshim._policies.mapping import PolicyMapping
from rlshim._releases.members import names_of
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import on_all_runners, runner_group
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._stacks.threads import end_threads
from rlshim._types import Algorithm, EnvRunner, Json
from rlshim._weights.folder import COUNTS, MANIFEST, Checkpoint, mark_as_latest
from rlshim._weights.onnx import export_onnx
from rlshim._weights.portable import policy_descriptions

_KEY = "rlshim"  # in the algorithm's state


def guard_methods(algo: Algorithm) -> None:
    guards: dict[Callable[..., object], list[str]] = {
        _save: names_of("Algorithm.save_checkpoint", "Algorithm.save_to_path"),
        _restore: names_of("Algorithm.load_checkpoint", "Algorithm.restore_from_path"),
        _change_policies: stack_of(algo).league.changing_methods(),
        _clean_up: ["cleanup"],
    }
    if PROFILE.checkpoint_holds_config:  # Algorithm.from_checkpoint may pass no folder on
        guards.update({_get_state: ["__getstate__"], _set_state: ["__setstate__"]})
    for guard, names in guards.items():
        for name in names:
            hook(algo, name, guard, Order.GUARD)
    provide(algo, "export_policy_model", functools.partial(_export, algo))


def _place(args: tuple[object, ...], keywords: Json, written: object = None) -> Path | Remote:
    given = args[0] if args else keywords.get("path") or keywords.get("checkpoint_dir")
    system, path = keywords.get("filesystem"), given or written
    return Remote(system, str(path), str(path)) if system else place_of(path)


def _save(algo: Algorithm, own: Any, /, *args: object, **keywords: object) -> object:
    if algorithm_state(algo).is_in_checkpoint:
        return own(*args, **keywords)
    with past_the_guards(algo):
        written = own(*args, **keywords)
    extras = extras_of(algo)
    counts = {"iteration": extras.iteration, "env_steps": extras.steps}
    text = json.dumps({**counts, "policies": policy_descriptions(algo)})
    files = {**extra_files(algo, extras), COUNTS: text.encode(), MANIFEST: None}
    place = _place(args, keywords, written)
    write_files(place, files)
    if isinstance(place, Path):
        mark_as_latest(place, place)
    return written


def _restore(algo: Algorithm, own: Any, /, *args: object, **keywords: object) -> None:
    is_part = keywords.get("component") or any(isinstance(each, dict) for each in args)
    if algorithm_state(algo).is_in_checkpoint or is_part:
        own(*args, **keywords)
        return
    place = _place(args, keywords)
    if isinstance(place, Path) and is_msgpack(place):
        own(*args, **keywords)
        return
    saved = Checkpoint(place)
    is_elsewhere = isinstance(place, Remote) or saved.folder.parent == place
    with restoring_folder(algo, saved), restorable_path(saved.folder) as path:
        if PROFILE.restores_from_file or is_elsewhere:
            own(path)
        else:
            own(*args, **keywords)


def _get_state(algo: Algorithm, own: Any) -> Json:
    return {**own(), _KEY: cloudpickle.dumps(tuple(extras_of(algo)))}


def _set_state(algo: Algorithm, own: Any, state: Json) -> None:
    if algorithm_state(algo).is_in_checkpoint or _KEY not in state:
        own(state)
        return
    extras, worker = Extras(*pickle.loads(state[_KEY])), state.get("worker", {})
    has_mapping = isinstance(worker.get("policy_mapping_fn"), PolicyMapping)
    if extras.league:
        is_as_saved = has_mapping and {*worker["policy_states"]} == {*extras.league.policies}
        if not is_as_saved:  # the caller has chosen the policies or the mapping
            extras = extras._replace(league=None)
    with restoring(algo, extras, {}):
        own(state)


def _change_policies(algo: Algorithm, own: Any, /, *args: object, **keywords: object) -> object:
    result = own(*args, **keywords)
    if not algorithm_state(algo).is_in_checkpoint:
        apply_league(algo, league_of(algo))
    return result


def _export(
    algo: Algorithm, export_dir: str, policy_id: str | None = None, onnx: int | None = None
) -> None:
    """RLlib's own export lacks the filter and the codecs, where it works at all."""
    if algo.config["framework"] != "torch":
        rllibs_method(algo, "export_policy_model")(export_dir, policy_id or DEFAULT_POLICY, onnx)
        return
    is_known = policy_id != DEFAULT_POLICY or policy_id in stack_of(algo).learner.policy_ids(algo)
    export_onnx(algo, f"{export_dir}/model.onnx", policy_id if is_known else None)


def _clean_up(algo: Algorithm, own: Any) -> None:
    learner = stack_of(algo).learner
    with contextlib.ExitStack() as last:
        last.callback(learner.release, algo)
        last.callback(end_threads, learner.threads(algo))
        evaluation = runner_group(algo, evaluation=True)
        if PROFILE.leaves_evaluation_running and evaluation is not None:
            last.callback(evaluation.stop)
        last.callback(own)
        config = adapter_config_of(algo)
        if config and (config.output or (config.evaluation or config).output):
            on_all_runners(algo, _finish_recordings)  # RLlib does not wait for theirs


def _finish_recordings(runner: EnvRunner) -> None:
    runner_state(runner).finish_recordings()
