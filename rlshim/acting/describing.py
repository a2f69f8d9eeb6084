"""Writes down what a policy needs in order to act without Ray, and tries that beside the live one."""

from __future__ import annotations

import copy
import json
from typing import Any

import numpy as np

from rlshim.acting.live import LivePolicy
from rlshim.acting.models import ACTING_RUNS, acting_part
from rlshim.acting.programs import Program, width_of
from rlshim.acting.stored import StoredPolicy
from rlshim.networks.layout import Layout, leaves_of, map_leaves
from rlshim.policies.mapping import own_chance
from rlshim.results.recorder import configured_like, view_config_of
from rlshim.spaces import flat_actions as flat
from rlshim.spaces.codecs import Codec, NestedCodec, children_of
from rlshim.spaces.convert import convert
from rlshim.spaces.library import kind_of
from rlshim.stacks import Algorithm
from rlshim.weights.layer_names import NETWORK
from rlshim.weights.snapshot import Snapshot

_TRIALS = 4


def describe_acting(algo: Algorithm, policy_id: str, snapshot: Snapshot) -> dict[str, Any] | None:
    """With a "refusal" if it cannot. A default MLP must act as the live policy does."""
    snapshot = acting_part(snapshot)
    if snapshot.family not in (*ACTING_RUNS, NETWORK):
        return None
    config, like = view_config_of(algo), configured_like(algo, policy_id)
    if config is None or like is None:
        return None  # under RLlib's own config, the spaces' descriptions are all that is known
    try:
        live, own = LivePolicy(algo, policy_id), config.own_spaces[like]
        acting = json.loads(json.dumps(_description(live, own, config.networks.get(like))))
        if snapshot.family == NETWORK:
            return acting
        for acting["squashes"] in (
            ("always", "exploring") if snapshot.family == "soft_actor_critic" else (None,)
        ):
            if _agree(live, StoredPolicy(policy_id, snapshot, acting, None, 0), own["observation"]):
                return acting
        return {"refusal": "its layers, connectors or distribution are not those of a plain MLP"}
    except Exception as error:  # whatever it is, it must not cost the user a checkpoint
        return {"refusal": f"{error!s:.200}"}


def _description(
    live: LivePolicy, own: dict[str, Any], network: dict[str, Any] | None
) -> dict[str, Any]:
    layout = live.layout or Layout(0)
    observation = _space_program(
        own["observation"], None if layout.mask_is_in_info else layout.mask_key
    )
    acting = {
        "observation": observation,
        "layout": layout._replace(core=width_of(observation))._asdict(),
        "emitted": _space_program(convert(live.inference.action_space), is_emitted=True),
        "action": _action_program(live.actions),
        **{"unsquashes": live.unsquashes, "squashes": None, "epsilon": live.inference.epsilon},
    }
    if network:
        acting["network"] = {**network, "action_space": _space_program(own["action"])}
    return acting


def _numbers(values: Any) -> list[Any]:
    """With infinities as text, which JSON can hold."""
    return [x if np.isfinite(x) else str(x) for x in np.ravel(values).tolist()]


def _space_program(
    space: Any, flags_key: Any = None, *, is_emitted: bool = False, is_flags: bool = False
) -> Program:
    kind, children = kind_of(space), children_of(space)
    if kind == "Repeated":
        length = {
            "kind": "array",
            "shape": [1],
            "dtype": "float32",
            "low": [0],
            "high": [space.max_len],
        }
        return {
            "kind": "repeated",
            "parts": list(
                enumerate([length, *[_space_program(space.child_space)] * space.max_len])
            ),
        }
    if children is not None:
        parts = [
            [
                key,
                _space_program(
                    children[key],
                    is_emitted=is_emitted,
                    is_flags=is_flags or (flags_key is not None and key == flags_key),
                ),
            ]
            for key in (sorted(children) if is_emitted else children)
        ]
        return {"kind": str(kind).lower(), "parts": parts}
    program = {
        "type": kind,
        "shape": [int(size) for size in space.shape],
        "dtype": str(space.dtype),
    }
    if kind in ("Discrete", "MultiDiscrete"):
        choices = np.ravel(space.n if kind == "Discrete" else space.nvec).tolist()
        return {
            **program,
            "kind": "choices",
            "choices": choices,
            "start": _numbers(getattr(space, "start", 0)),
        }
    for side, default in (("low", 0), ("high", 1)):
        bound = np.broadcast_to(getattr(space, side, default), space.shape)
        program[side] = _numbers(
            bound.flat[0]
            if bound.size > 256 and not is_emitted and np.all(bound == bound.flat[0])
            else bound
        )
    return {**program, "kind": "array", "is_flags": is_flags or kind == "MultiBinary"}


def _action_program(codec: Codec) -> Program:
    if isinstance(codec, NestedCodec):
        kind = (
            "by_position"
            if isinstance(codec, flat.ByPosition)
            else "tuple"
            if codec.is_tuple
            else "dict"
        )
        return {
            "kind": kind,
            "parts": [[key, _action_program(part)] for key, part in codec.parts.items()],
        }
    if isinstance(codec, flat.Joined):
        return {
            "kind": "joined",
            "edges": codec._edges.tolist(),
            "inner": _action_program(codec._nested),
        }
    if isinstance(codec, flat.Enumerated):
        return {
            "kind": "enumerated",
            "choices": codec._sizes,
            "inner": _action_program(codec._inner),
        }
    if isinstance(codec, flat.Vector):
        change = {"shape": codec._shape, "offset": _numbers(codec._offset), "scale": [1]}
        return {"kind": "affine", **change, "inner": _action_program(codec._plain)}
    if isinstance(codec, flat.PartlyBounded):
        change = {
            "shape": codec.space.shape,
            "offset": _numbers(codec._middle),
            "scale": _numbers(codec._reach),
        }
        return {"kind": "affine", **change, "inner": _action_program(codec._inner)}
    if isinstance(codec, flat.Shares):
        ones = np.ones(codec._shape).ravel()
        return {
            "kind": "shares",
            "shape": codec._shape,
            "dtype": str(codec._dtype),
            "low": _numbers(0 * ones),
            "high": _numbers(ones),
        }
    program = _space_program(codec.space, is_emitted=True)
    own = (
        {"start": _numbers(getattr(codec, "_start", 0))}
        if "choices" in program
        else {"shape": getattr(codec, "_shape", program["shape"])}
    )
    return {**program, **own}


def _agree(live: LivePolicy, stored: StoredPolicy, space: Any) -> bool:
    space, layout = copy.deepcopy(space), live.layout
    space.seed(0)
    agent = next((agent for agent in live.inference.filters()), None)
    for _ in range(_TRIALS):
        with own_chance(0):
            observation, mask = space.sample(), None
        if layout and layout.mask_is_in_info:
            mask = np.ones(sum(layout.choices))
        elif layout and layout.choices:
            observation[layout.mask_key] = map_leaves(np.ones_like, observation[layout.mask_key])
        first, second = (
            np.hstack(
                [
                    np.ravel(x)
                    for x in leaves_of(policy.act([observation], [agent], [{}], [mask], False))
                ]
            )
            for policy in (live, stored)
        )
        if first.shape != second.shape or not np.allclose(first, second, rtol=1e-3, atol=1e-3):
            return False
    return True
