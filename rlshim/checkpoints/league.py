"""Reads an algorithm's league, applies one, and keeps it in checkpoints."""

from __future__ import annotations

import functools
import pickle
from pathlib import Path
from typing import Any

from ray import cloudpickle

from rlshim.checkpoints import live
from rlshim.policies.league import League, is_settled, settle, stored_league
from rlshim.policies.mapping import PolicyMapping
from rlshim.results.recorder import recorder_of, view_config_of
from rlshim.stacks import STACKS, Algorithm, stack_of
from rlshim.stacks.interface import Sampler
from rlshim.stacks.records import DEFAULT_POLICY

FILE = "rlshim_league.pkl"
_FIRST = "rlshim_first_league"


def league_of(algo: Algorithm) -> League:
    """As it is now, also after RLlib's own `add_policy` or `add_module`."""
    stack, view_config = stack_of(algo), view_config_of(algo)
    policies, mapping = stack.policy_ids(algo), stack.mapping_in(stack.local_sampler(algo))
    league = stored_league(algo)
    if league is None:
        configured = list(view_config.needs) if view_config else policies
        scripts = list(view_config.scripts) if view_config else []
        league = League(configured, scripts, configured, [], mapping if _has_agents(algo) else None)
        if _has_own_evaluation_mapping(algo):
            read = functools.partial(_mapping_in, stack.name)
            league.evaluation_mapping = stack.on_samplers(algo, read, evaluation=True)[0]
        league.trained = stack.trained_policies(algo)
    policies = [name for name in policies if name not in league.leaving]
    is_replaced = bool(view_config or league.version) and not isinstance(mapping, PolicyMapping)
    if policies == league.policies and not (is_replaced and league.mapping):
        return league
    likes = {name: _like(algo, league, name) for name in policies if name not in league.configured}
    trained = stack.trained_policies(algo)
    return league.changed(policies=policies, likes=likes, trained=trained, mapping=mapping)


def _mapping_in(stack_name: str, sampler: Sampler) -> Any:
    return STACKS[stack_name].mapping_in(sampler)


def _has_agents(algo: Algorithm) -> bool:
    return stack_of(algo).policy_ids(algo) != [DEFAULT_POLICY] or bool(
        getattr(view_config_of(algo), "multi_agent", False)
    )


def _has_own_evaluation_mapping(algo: Algorithm) -> bool:
    given = algo.config["evaluation_config"] or {}
    has_one = "policy_mapping_fn" in (given.get("multiagent") or given)
    return has_one and stack_of(algo).group(algo, evaluation=True) is not None


def _like(algo: Algorithm, league: League, policy_id: str) -> str:
    """For a policy that RLlib's own call added, the configured one whose weights have its shapes."""
    if policy_id in league.likes:
        return league.likes[policy_id]
    stack = stack_of(algo)

    def shapes(name: str) -> object:
        network = stack.sampler_networks(stack.local_sampler(algo), name)[0]
        return (
            [tuple(p.shape) for p in network.parameters()][:2]
            if hasattr(network, "parameters")
            else type(stack.policy(algo, name))
        )

    known = [name for name in league.policies if name in stack.policy_ids(algo)]
    like = next((name for name in known if shapes(name) == shapes(policy_id)), policy_id)
    return league.likes.get(like, like)


def apply(algo: Algorithm, league: League) -> None:
    """A sampler that had to add a policy gets the learner's weights for it."""
    existing = stack_of(algo).policy_ids(algo)
    if stored_league(algo) is None and league_of(algo).version is None:
        setattr(algo, _FIRST, league_of(algo))
    for name in sorted(settle(algo, league)):
        if name in existing and live.has_torch_network(algo, name):
            snapshot = live.take_snapshot(algo, name)
            live.put(
                algo, name, snapshot.tensors, league.frozen.get(name) or snapshot.filters or []
            )
    recorder = recorder_of(algo)
    if recorder:
        recorder.set_optimizer_options(algo)
        recorder.upkeep = _keep_up


def _keep_up(algo: Algorithm) -> None:
    league = league_of(algo)
    if not is_settled(algo, league):
        apply(algo, league)


def write(algo: Algorithm, folder: str | Path) -> None:
    league = league_of(algo)
    if league.version:
        Path(folder, FILE).write_bytes(cloudpickle.dumps(league))


def read(algo: Algorithm, folder: Path) -> League | None:
    """The league that the algorithm is to have after a restore, unless it is to stay as it is."""
    if (folder / FILE).is_file():
        return pickle.loads((folder / FILE).read_bytes()).changed()
    first = vars(algo).get(_FIRST)  # the checkpoint is from before any change
    return first and first.changed()
