"""What has changed in a live algorithm since it was built, and how each sampler is brought up to that."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from typing import Any, Callable

from rlshim.envs.stand_in import StandIn
from rlshim.envs.view.base import View
from rlshim.policies.mapping import PolicyMapping
from rlshim.stacks import STACKS, Algorithm, stack_of
from rlshim.stacks.interface import Sampler
from rlshim.stacks.journal import journal_of

_ATTRIBUTE = "rlshim_league"


@dataclasses.dataclass
class League:
    """Checkpoints hold it, so a new field needs a default."""

    configured: list[str]  # the policies of the config
    scripts: list[str]
    policies: list[str]
    trained: list[str]
    mapping: Any
    evaluation_mapping: Any = None  # None: as in training
    likes: dict[str, str] = dataclasses.field(default_factory=dict)  # added policy: configured one
    frozen: dict[str, Any] = dataclasses.field(default_factory=dict)  # their filters' figures
    leaving: list[str] = dataclasses.field(default_factory=list)  # removed, but still playing
    kept: dict[tuple[bool, str], Callable[[Any], object]] = dataclasses.field(default_factory=dict)
    # By policy, the env steps at which it was added, and later those until which it must stay.
    added_at: dict[str, int] = dataclasses.field(default_factory=dict)
    stays_until: dict[str, int] = dataclasses.field(default_factory=dict)
    version: str | None = None  # None: nothing has changed

    def changed(self, **fields: Any) -> League:
        return dataclasses.replace(self, **fields, version=uuid.uuid4().hex)

    def mapping_for(self, *, evaluation: bool) -> PolicyMapping:
        function = (evaluation and self.evaluation_mapping) or self.mapping
        mapping = PolicyMapping(function, [*self.policies, *self.scripts])
        mapping.likes = self.likes
        return mapping

    def existing_like(self, policy_id: str, existing: list[str]) -> str:
        kind = self.likes.get(policy_id, policy_id)
        return next(name for name in existing if self.likes.get(name, name) == kind)


def stored_league(algo: Algorithm) -> League | None:
    return vars(algo).get(_ATTRIBUTE)


def store_league(algo: Algorithm, league: League) -> None:
    setattr(algo, _ATTRIBUTE, league)


def settle(algo: Algorithm, league: League) -> set[str]:
    """Make learners and samplers follow it. Returns the policies that some sampler had to add."""
    stack, existing = stack_of(algo), stack_of(algo).policy_ids(algo)
    unwanted = [name for name in existing if name not in league.policies]
    steps = stack.steps_sampled(algo) or 0
    playing = {name for name in unwanted if steps < league.stays_until.get(name, 0)}
    for evaluation in (False, True) if unwanted else ():
        playing.update(
            *stack.on_samplers(algo, functools.partial(_playing, stack.name), evaluation=evaluation)
        )
    league.leaving = [name for name in unwanted if name in playing]
    added: set[str] = set()
    for evaluation in (False, True):
        follow = functools.partial(_follow, stack.name, league, evaluation)
        added.update(*stack.on_samplers(algo, follow, evaluation=evaluation))
    likes = {
        name: league.existing_like(name, existing)
        for name in league.policies
        if name not in existing
    }
    stack.settle_learners(algo, likes, [n for n in unwanted if n not in playing], league.trained)
    store_league(algo, league)
    return added


def is_settled(algo: Algorithm, league: League) -> bool:
    """Not so after a runner was restarted, or while a removed policy waits for its episodes."""
    stack = stack_of(algo)
    versions = (stack.on_samplers(algo, _version, evaluation=each) for each in (False, True))
    return not league.leaving and all(v == league.version for found in versions for v in found)


def _version(sampler: Sampler) -> str | None:
    return journal_of(sampler).league


def _playing(stack_name: str, sampler: Sampler) -> set[str]:
    stack = STACKS[stack_name]
    totals = [getattr(env, "episode_totals", None) for env in stack.envs_of(sampler)]
    casts = (each.cast for each in totals if each and (stack.reads_steps_late or not each.is_over))
    return {name for cast in casts for name in getattr(cast, "drawn", {}).values()}


def _follow(stack_name: str, league: League, evaluation: bool, sampler: Sampler) -> list[str]:
    stack, journal = STACKS[stack_name], journal_of(sampler)
    existing, is_fresh = stack.policies_in(sampler), journal.league is None
    missing = [name for name in league.policies if name not in existing]
    for name in missing:
        stack.add_to_sampler(sampler, name, league.existing_like(name, existing))
    new = [
        name for name in league.policies if name in missing or (is_fresh and name in league.likes)
    ]
    for name in new:
        if name in league.frozen:
            stack.freeze_filters(sampler, name, [agent for agent, _ in league.frozen[name]])
    for name in existing:
        if name not in (*league.policies, *league.leaving):
            stack.remove_from_sampler(sampler, name)
    if league.mapping is not None:
        stack.set_mapping(sampler, league.mapping_for(evaluation=evaluation))
    journal.kept = {name: f for (where, name), f in league.kept.items() if where == evaluation}
    for function in journal.kept.values() if is_fresh else ():
        call_on_envs(stack_name, function, sampler)
    journal.league = league.version
    return new


def call_on_envs(stack_name: str, function: Callable[[Any], Any], sampler: Sampler) -> list[Any]:
    """On the user's own envs, if this sampler samples."""
    stack = STACKS[stack_name]
    if not getattr(sampler, "worker_index", None) and stack.has_remote_peers(sampler):
        return []
    envs = [env.env if isinstance(env, View) else env for env in stack.envs_of(sampler)]
    return [function(env) for env in envs if not isinstance(env, StandIn)]
