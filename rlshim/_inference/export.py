"""Writes down what a policy needs in order to act without Ray, and tries that beside the live one."""

from __future__ import annotations

import copy
import json

import numpy as np

from rlshim._algorithm.spec import adapter_config_of, template_of
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import Layout, leaves_of, map_leaves, spec_of, width_of
from rlshim._files.snapshot import NETWORK, Snapshot
from rlshim._helpers import isolated_rng
from rlshim._inference.graph import ACTING_RUNS
from rlshim._inference.live_policy import LivePolicy
from rlshim._inference.models import acting_part
from rlshim._inference.stored_policy import StoredPolicy
from rlshim._types import Algorithm, Json, Space

_TRIALS = 4


def describe_acting(algo: Algorithm, policy_id: str, snapshot: Snapshot) -> Json | None:
    """With a "refusal" if it cannot. A default network must act as the live policy does."""
    snapshot = acting_part(snapshot)
    if snapshot.family not in (*ACTING_RUNS, NETWORK):
        return None
    config, template = adapter_config_of(algo), template_of(algo, policy_id)
    if config is None or template is None:
        return None  # under RLlib's own config, the spaces' descriptions are all that is known
    try:
        live, own = LivePolicy(algo, policy_id), config.own_spaces[template]
        acting = json.loads(json.dumps(_description(live, own, config.networks.get(template))))
        if snapshot.family == NETWORK:
            return acting
        if _agree(live, StoredPolicy(policy_id, snapshot, acting, None, 0), own["observation"]):
            return acting
        return {
            "refusal": "its layers, connectors or distribution are not those of a default network"
        }
    except Exception as error:  # whatever it is, it must not cost the user a checkpoint
        return {"refusal": f"{error!s:.200}"}


def _description(live: LivePolicy, own: Json, network: Json | None) -> Json:
    layout = live.layout or Layout(0)
    observation = spec_of(own["observation"], None if layout.mask_is_in_info else layout.mask_key)
    acting = {
        "observation": observation,
        "layout": {
            name: value
            for name, value in layout._replace(core=width_of(observation))._asdict().items()
            if value or name not in ("parts", "redraws")
        },
        "emitted": spec_of(convert(live.inference.action_space), is_emitted=True),
        "action": live.actions.spec,
        "unsquashes": live.unsquashes,
        "squashes": live.inference.squashes,
        "epsilon": live.inference.epsilon,
    }
    if network:
        acting["network"] = {**network, "action_space": spec_of(own["action"])}
    return acting


def _agree(live: LivePolicy, stored: StoredPolicy, space: Space) -> bool:
    space, layout = copy.deepcopy(space), live.layout
    space.seed(0)
    agent = next(iter(live.inference.filters()), None)
    for _ in range(_TRIALS):
        with isolated_rng(0):
            observation, mask = space.sample(), None
        if layout and layout.mask_is_in_info:
            mask = True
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
