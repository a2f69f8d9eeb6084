"""Takes snapshots of a built algorithm, and puts them into its learner and every sampler."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import numpy as np

from rlshim.acting.describing import describe_acting
from rlshim.errors import CheckpointError, RlshimError, SpaceError
from rlshim.results.recorder import configured_like, view_config_of
from rlshim.spaces.codecs import plain_codec
from rlshim.spaces.convert import convert
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.spaces.packed import PackedCodec
from rlshim.spaces.roles import ROLES
from rlshim.stacks import STACKS, Algorithm, Stack, stack_of
from rlshim.weights.descriptions import (
    activation_name,
    agent_key,
    describe_filter,
    describe_space,
    running_stat,
)
from rlshim.weights.layer_names import BY_NAME, followed_by, portable_names
from rlshim.weights.snapshot import Snapshot

_ARRAYS = ("mean", "squares")

# The learner thread of APPO and IMPALA may change the weights while they are being tried.
_TRIES_WHILE_LEARNING = 50


def has_torch_network(algo: Algorithm, policy_id: str) -> bool:
    stack = stack_of(algo)
    return hasattr(stack.sampler_networks(stack.local_sampler(algo), policy_id)[0], "state_dict")


def take_snapshot(algo: Algorithm, policy_id: str) -> Snapshot:
    stack = stack_of(algo)
    if not has_torch_network(algo, policy_id):
        raise CheckpointError(
            f"Policy {policy_id!r} has no torch network, and only those can move."
        )
    state, activations = stack.on_learners(algo, policy_id, _read_network)[0]
    filters = stack.filters(stack.local_sampler(algo), policy_id)
    try:
        described = [[agent_key(agent), describe_filter(f)] for agent, f in filters.items()]
    except ValueError as error:
        raise CheckpointError(f"Policy {policy_id!r} cannot move: {error}.") from None
    codec = _with_appended_mask(algo, policy_id)
    if codec:
        described = [[agent, _without_mask(figures, codec)] for agent, figures in described]
    spaces, scales = _spaces(algo, stack, policy_id), bool(algo.config["normalize_actions"])
    native = Snapshot(stack.name, BY_NAME, state, activations, spaces, scales, described)
    return native.renamed(*portable_names(state, stack.name))


def whole_snapshot(algo: Algorithm, policy_id: str) -> Snapshot:
    """For storing: with what acting needs."""
    snapshot = take_snapshot(algo, policy_id)
    for _ in range(_TRIES_WHILE_LEARNING):
        snapshot.acting = describe_acting(algo, policy_id, snapshot)
        if "refusal" not in (snapshot.acting or ()):
            break
        later = take_snapshot(algo, policy_id)
        if all(np.array_equal(x, later.tensors[name]) for name, x in snapshot.tensors.items()):
            break
        later.acting, snapshot = snapshot.acting, later
    return snapshot


def descriptions(algo: Algorithm) -> dict[str, Any]:
    found = {}
    for policy_id in stack_of(algo).policy_ids(algo):
        with contextlib.suppress(RlshimError):  # it cannot move, but RLlib can still restore it
            found[policy_id] = whole_snapshot(algo, policy_id).description()
    return found


def _with_appended_mask(algo: Algorithm, policy_id: str) -> PackedCodec | None:
    config: Any = view_config_of(algo)
    like = configured_like(algo, policy_id)
    if not (like and like in config.layouts and config.layouts[like].appended_mask):
        return None
    codec = config.policy_codec("observation", config.own_spaces[like]["observation"], like)
    return codec


def _without_mask(figures: dict[str, Any], codec: PackedCodec) -> dict[str, Any]:
    """So that a filter is stored alike with a mask and without."""
    shape = codec.core.space.shape or ()
    kept = {name: np.array(figures[name][: codec.layout.mask_start]) for name in _ARRAYS}
    return {
        **figures,
        **{name: x.reshape(shape if len(shape) > 1 else -1).tolist() for name, x in kept.items()},
    }


def _read_network(network: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Its state, and what follows each linear layer in a Sequential."""
    import torch

    state = {
        name: value.detach().cpu().numpy().copy() for name, value in network.state_dict().items()
    }
    activations = {}
    for prefix, module in network.named_modules():
        if isinstance(module, torch.nn.Sequential):
            children = list(module.named_children())
            for (name, layer), (_, after) in zip(children, [*children[1:], ("", None)]):
                if isinstance(layer, torch.nn.Linear):
                    is_plain = after is None or isinstance(after, torch.nn.Linear)
                    kind = "linear" if is_plain else type(after).__name__
                    activations[f"{prefix}.{name}"] = activation_name(kind)
    return state, activations


def _spaces(algo: Algorithm, stack: Stack, policy_id: str) -> dict[str, list[Any]]:
    view_config, sorts = view_config_of(algo), False
    like = configured_like(algo, policy_id)
    if view_config and like:
        own = view_config.own_spaces[like]
        forms = {r: [own[r], view_config.policy_codec(r, own[r], like).space] for r in ROLES}
    else:
        *spaces, sorts = stack.spaces(stack.local_sampler(algo), policy_id)
        forms = {role: [convert(space)] for role, space in zip(ROLES, spaces)}
    observation = forms["observation"][0]
    forms["observation"].append(plain_codec(observation).space)
    try:
        forms["observation"] += [] if sorts else [FlatCodec(observation).space]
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
    source: Snapshot, target: Snapshot, serves: Callable[[str], bool]
) -> list[list[Any]]:
    """The saved statistics for each of the target's filters.

    The old stack keeps one for each policy, and the new stack one for each agent.
    """
    if not source.filters or not target.filters:
        return []
    saved = dict(source.filters)
    candidates = [state for agent, state in saved.items() if len(saved) == 1 or serves(agent)]
    chosen = []
    for agent, built in target.filters:
        if agent not in saved and (not candidates or any(s != candidates[0] for s in candidates)):
            raise CheckpointError(
                f"The saved observation filters of the agents {list(saved)} differ, and the built "
                "policy has one filter for all of its agents or other agents. Give each agent its "
                "own policy, or stay on the new API stack with the same agents."
            )
        state = saved[agent] if agent in saved else candidates[0]
        if np.shape(state["mean"]) != np.shape(built["mean"]):
            raise CheckpointError(
                "The saved observation filter has another shape than the built one."
            )
        chosen.append([agent, state])
    return chosen


def put(algo: Algorithm, policy_id: str, tensors: dict[str, Any], filters: list[list[Any]]) -> None:
    """The tensors must fit, as `mismatches` checks."""
    stack = stack_of(algo)
    native = stack.on_learners(algo, policy_id, _parameter_names)[0]
    state = {name: tensors[new] for name, new in portable_names(native, stack.name)[1].items()}
    stack.on_learners(algo, policy_id, functools.partial(_load, state, stack.name))
    codec = _with_appended_mask(algo, policy_id)
    if codec:  # a mean of zero keeps the mask's sign
        padding = np.zeros(codec.layout.appended_mask)
        filters = [
            [a, {**x, **{name: np.append(x[name], padding) for name in _ARRAYS}}]
            for a, x in filters
        ]
    into_sampler = functools.partial(_load_sampler, stack.name, policy_id, state, dict(filters))
    for evaluation in (False, True):
        stack.on_samplers(algo, into_sampler, evaluation=evaluation)


def _parameter_names(network: Any) -> list[str]:
    return list(network.state_dict())


def _load(state: dict[str, Any], stack: str, network: Any) -> None:
    import torch

    for name, tensor in network.state_dict().items():
        # Some samplers drop the critic and move the actor's encoder up a level.
        lifted = name.replace("encoder.", "encoder.actor_encoder.", 1)
        for source in (name, followed_by(name, stack), lifted):
            if source in state:
                tensor.copy_(torch.from_numpy(np.array(state[source])))
                break


def _load_sampler(
    stack_name: str, policy_id: str, state: dict[str, Any], filters: dict[Any, Any], sampler: Any
) -> None:
    stack = STACKS[stack_name]
    for network in stack.sampler_networks(sampler, policy_id):
        _load(state, stack_name, network)
    for agent, holder in stack.filters(sampler, policy_id).items():
        saved = filters.get(agent_key(agent))
        if saved and hasattr(holder, "load"):
            holder.load(saved["count"], saved["mean"], saved["squares"])
        elif saved:
            options = {name: getattr(holder, name) for name in ("demean", "destd", "clip")}
            type(holder).__init__(holder, np.shape(saved["mean"]), **options)  # nothing pending
            stat, (count, mean, squares) = running_stat(holder)
            setattr(stat, count, saved["count"])
            setattr(stat, mean, np.array(saved["mean"]))
            setattr(stat, squares, np.array(saved["squares"]))
