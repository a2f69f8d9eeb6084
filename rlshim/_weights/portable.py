"""Weights out of a built algorithm and into it, between any two releases and API stacks."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable, Iterable

import numpy as np

from rlshim._algorithm.spec import adapter_config_of, template_of
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.observations import flat_codec, zero_based
from rlshim._codecs.specs import ROLES, Layout
from rlshim._files import weights_file
from rlshim._files.descriptions import describe_filter, describe_space
from rlshim._files.modules import (
    copied_module,
    drop_misshapen_moments,
    load_network,
    read_network,
    read_variants,
    shapes_of,
)
from rlshim._files.places import Remote, place_of
from rlshim._files.rearranging import rearranged
from rlshim._files.snapshot import (
    UNKNOWN_FILTER,
    Filters,
    Snapshot,
    mismatches,
    portable_names,
    unknowns,
)
from rlshim._helpers import warn
from rlshim._inference.export import describe_acting
from rlshim._policies.mapping import mapping_of
from rlshim._stacks.choice import STACKS, Stack, stack_of
from rlshim._stacks.runners import local_runner, on_all_runners
from rlshim._types import Algorithm, Array, Json, Module
from rlshim._weights.folder import Checkpoint
from rlshim.errors import CheckpointError, RlshimError, SpaceError

# The learner thread of APPO and IMPALA may change the weights while they are being tried.
_TRIES_WHILE_LEARNING = 50


def export_weights(
    algo_or_checkpoint: Any,
    file: str | os.PathLike[str],
    policies: Iterable[str] | None = None,
) -> str:
    """Write the weights of all policies, or the chosen ones, and return the file's path.

    A checkpoint may be of any release. Nothing in it is run.
    """
    snapshots = snapshots_of(algo_or_checkpoint, policies)
    place = place_of(file)
    weights_file.write(place, snapshots)
    return getattr(place, "uri", str(place))


def import_weights(
    algo: Algorithm,
    file_or_checkpoint: Any,
    policies: Iterable[str] | Mapping[str, str] | None = None,
) -> None:
    """Load weights into the learner and every env runner: all or none. Nothing in the source is run."""
    sources = snapshots_of(file_or_checkpoint, policies)
    built = stack_of(algo).learner.policy_ids(algo)
    renames = dict(policies) if isinstance(policies, Mapping) else {name: name for name in sources}
    if policies is None and len(sources) == len(built) == 1:
        renames = dict(zip(sources, built))
    if not set(renames.values()) <= set(built) or (policies is None and len(renames) != len(built)):
        raise CheckpointError(
            f"The weights are for the policies {list(renames.values())}, and the algorithm has "
            f"{built}. Choose with policies=[...], or rename with policies={{saved: built}}."
        )
    loads = {new: fitted(algo, new, sources[old]) for old, new in renames.items()}
    for name in renames:
        _warn_of_unknowns(name, sources[name])
    for policy_id, load in loads.items():
        put_weights(algo, policy_id, *load)


def fitted(algo: Algorithm, policy_id: str, source: Snapshot) -> tuple[Json, Filters]:
    """The tensors and filter states for `put`. Raises if the policy cannot take them."""
    target = target_for(algo, policy_id, source)
    source = _with_room_for_previous(rearranged(source, target), _layout_of(algo, policy_id))
    faults = list(mismatches(source, target))
    if faults:
        raise CheckpointError(
            f"The saved weights do not fit policy {policy_id!r}, so nothing was loaded. They differ "
            "in:\n  "
            + "\n  ".join(faults[:7])
            + "\nBuild the algorithm as the saved one was. `config.explain()` shows the built network."
        )
    mapping = mapping_of(algo)

    def serves(agent: str) -> bool:
        try:
            return mapping(int(agent) if agent.isdigit() else agent) == policy_id
        except Exception:  # the user's function need not know another env's agents
            return False

    keeps_any = stack_of(algo).runner.can_filter_by_agent and bool(adapter_config_of(algo))
    return source.tensors, filters_for(source, target, serves, keeps_any)


def target_for(algo: Algorithm, policy_id: str, source: Snapshot) -> Snapshot:
    """The built policy, or the variant of its default network that has the shapes of these weights."""

    def fits(target: Snapshot) -> bool:
        return shapes_of(rearranged(source, target).tensors) == shapes_of(target.tensors)

    built = take_snapshot(algo, policy_id)
    if built.wiring is None or fits(built):
        return built
    variants = stack_of(algo).learner.on_learners(algo, policy_id, read_variants)[0]
    return next(filter(fits, (dataclasses.replace(built, **x) for x in variants)), built)


def _layout_of(algo: Algorithm, policy_id: str) -> Layout | None:
    config, template = adapter_config_of(algo), template_of(algo, policy_id)
    return config.layouts.get(template) if config and template else None


def _with_room_for_previous(source: Snapshot, layout: Layout | None) -> Snapshot:
    """RLlib's own LSTM gets the previous action and reward past the filter, so they start unscaled."""
    filters = []
    for agent, own in source.filters or ():
        if layout and own and np.size(own["mean"]) == layout.previous.start < layout.previous.stop:
            more = layout.previous.stop - layout.previous.start
            squares = [*np.ravel(own["squares"]), *[max(own["count"] - 1, 1)] * more]
            own = {**own, "mean": [*np.ravel(own["mean"]), *[0.0] * more], "squares": squares}
        filters.append([agent, own])
    return dataclasses.replace(source, filters=filters or source.filters)


def snapshots_of(source: Any, chosen: Iterable[str] | None) -> dict[str, Snapshot]:
    is_algorithm = hasattr(source, "train")
    if is_algorithm:
        found: Json = dict.fromkeys(stack_of(source).learner.policy_ids(source))
    else:
        found = _read(place_of(source))
    names = list(found if chosen is None else [chosen] if isinstance(chosen, str) else chosen)
    if not names or not set(names) <= set(found):
        raise CheckpointError(f"The policies {names} were asked for; there are {list(found)}.")
    if is_algorithm:
        return {name: whole_snapshot(source, name) for name in names}
    for name in names:
        found[name].require_known_filter(name)
    return {name: found[name] for name in names}


def _read(place: Path | Remote) -> dict[str, Snapshot]:
    return weights_file.read(place) if weights_file.is_one(place) else Checkpoint(place).snapshots


def _warn_of_unknowns(policy_id: str, source: Snapshot) -> None:
    missing = unknowns(source)
    if missing:
        warn(
            f"The checkpoint does not tell {', '.join(missing)} of policy {policy_id!r}, so that "
            "could not be verified. Make sure that the algorithm is built as the saved one was."
        )


def users_network_in(algo: Algorithm, policy_id: str) -> Callable[..., Module] | None:
    """A function that gives a copy of the policy's `Network`, if it has one."""
    module = stack_of(algo).runner.runner_networks(local_runner(algo), policy_id)[0]
    parts = module.named_modules() if hasattr(module, "named_modules") else ()
    own = next((part for name, part in parts if name.endswith("rlshim_network")), None)
    if own is None:
        return None
    config, template = adapter_config_of(algo), template_of(algo, policy_id)
    lost = config.networks[template]["lost"] if config and template else ()
    return functools.partial(lambda *_, **__: copied_module(own).cpu(), **dict.fromkeys(lost))


def has_torch_network(algo: Algorithm, policy_id: str) -> bool:
    stack = stack_of(algo)
    return hasattr(stack.runner.runner_networks(local_runner(algo), policy_id)[0], "state_dict")


def take_snapshot(algo: Algorithm, policy_id: str) -> Snapshot:
    stack = stack_of(algo)
    if not has_torch_network(algo, policy_id):
        raise CheckpointError(
            f"Policy {policy_id!r} has no torch network, and only those can move."
        )
    read = stack.learner.on_learners(algo, policy_id, functools.partial(read_network, stack.name))[
        0
    ]
    filters = stack.runner.filters(local_runner(algo), policy_id)
    described: Filters = [[agent, describe_filter(each)] for agent, each in filters.items()]
    layout = _layout_of(algo, policy_id)
    size = layout.mask_start if layout and layout.appended_mask else None
    for _, statistics in described:
        # So that a filter is stored alike with a mask and without.
        statistics.update({x: statistics[x][:size] for x in ("mean", "squares") if statistics})
    spaces, scales = _spaces(algo, stack, policy_id), bool(algo.config["normalize_actions"])
    return dataclasses.replace(read, spaces=spaces, normalize_actions=scales, filters=described)


def whole_snapshot(algo: Algorithm, policy_id: str) -> Snapshot:
    """For storing: with what acting needs."""
    snapshot = take_snapshot(algo, policy_id)
    snapshot.require_known_filter(policy_id)
    for _ in range(_TRIES_WHILE_LEARNING):
        snapshot.acting = describe_acting(algo, policy_id, snapshot)
        if "refusal" not in (snapshot.acting or ()):
            break
        later = take_snapshot(algo, policy_id)
        if all(np.array_equal(x, later.tensors[name]) for name, x in snapshot.tensors.items()):
            break
        later.acting, snapshot = snapshot.acting, later
    return snapshot


def policy_descriptions(algo: Algorithm) -> Json:
    found = {}
    for policy_id in stack_of(algo).learner.policy_ids(algo):
        with contextlib.suppress(RlshimError):  # it cannot move, but RLlib can still restore it
            found[policy_id] = whole_snapshot(algo, policy_id).description()
    return found


def _spaces(algo: Algorithm, stack: Stack, policy_id: str) -> dict[str, list[Any]]:
    adapter_config, sorts = adapter_config_of(algo), False
    template = template_of(algo, policy_id)
    if adapter_config and template:
        own = adapter_config.own_spaces[template]
        forms = {
            role: [own[role], x.space] for role, x in zip(ROLES, adapter_config.codecs_of(template))
        }
    else:
        *spaces, sorts = stack.runner.spaces(local_runner(algo), policy_id)
        forms = {role: [convert(space)] for role, space in zip(ROLES, spaces)}
    observation = forms["observation"][0]
    forms["observation"].append(zero_based(observation))
    try:
        forms["observation"] += [] if sorts else [flat_codec(observation).space]
    except SpaceError:
        pass  # it has no flat form
    described: dict[str, list[Any]] = {role: [] for role in ROLES}
    for role in ROLES:
        for form in forms[role]:
            description = describe_space(form, sort_keys=sorts and role == "observation")
            if description not in described[role]:
                described[role].append(description)
    return described


def filters_for(
    source: Snapshot, target: Snapshot, serves: Callable[[str], bool], keeps_any: bool
) -> Filters:
    """The saved statistics for the target. `keeps_any` says that it can keep one for each agent."""
    if not source.filters or not target.filters or source.filter_kind == UNKNOWN_FILTER:
        return []
    saved: dict[str | None, Json] = dict(source.filters)
    served = [x for agent, x in saved.items() if agent is None or len(saved) == 1 or serves(agent)]
    if served and all(each == served[0] for each in served):
        saved = {None: served[0], **{agent: x for agent, x in saved.items() if x != served[0]}}
    if not keeps_any and not all(agent in saved or None in saved for agent, _ in target.filters):
        raise CheckpointError(
            f"The saved observation filters of the agents {list(saved)} differ, and the built "
            "policy has one filter for all of its agents or other agents. Give each agent its "
            "own policy, or stay on the new API stack with the same agents."
        )
    for agent, built in target.filters:
        sizes = {np.size(x["mean"]) for x in (built, saved.get(agent) or saved.get(None) or built)}
        if len(sizes - {0}) > 1:
            raise CheckpointError(
                "The saved observation filter has another shape than the built one."
            )
    return [list(pair) for pair in saved.items()]


def put_weights(
    algo: Algorithm, policy_id: str, tensors: dict[str, Array], filters: Filters
) -> None:
    """The tensors must fit, as `mismatches` checks."""
    stack, state = stack_of(algo), _by_native_name(algo, policy_id, tensors)
    stack.learner.on_learners(algo, policy_id, functools.partial(load_network, state, stack.name))
    stack.learner.on_optimizers(algo, drop_misshapen_moments)
    put_in_runners(algo, policy_id, tensors, filters)


def put_in_runners(
    algo: Algorithm, policy_id: str, tensors: dict[str, Array], filters: Filters
) -> None:
    stack, state = stack_of(algo), _by_native_name(algo, policy_id, tensors)
    known = {agent: statistics for agent, statistics in filters if statistics}
    on_all_runners(algo, functools.partial(_load_runner, stack.name, policy_id, state, known))


def _by_native_name(algo: Algorithm, policy_id: str, tensors: dict[str, Array]) -> Json:
    stack = stack_of(algo)
    native = stack.learner.on_learners(algo, policy_id, _parameter_names)[0]
    return {name: tensors[new] for name, new in portable_names(native, stack.name)[1].items()}


def _parameter_names(network: Any) -> list[str]:
    return list(network.state_dict())


def _load_runner(
    stack_name: str, policy_id: str, state: Json, filters: dict[Any, Any], runner: Any
) -> None:
    stack = STACKS[stack_name]
    for network in stack.runner.runner_networks(runner, policy_id):
        load_network(state, stack_name, network)
    if filters:
        stack.runner.set_filters(runner, policy_id, filters)
