"""What has changed in a live algorithm since its build: reading, applying and storing that."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from typing import Any, Callable

from rlshim._algorithm.spec import adapter_config_of, set_optimizer_options
from rlshim._env.adapter import Adapter
from rlshim._env.declarations import SpacesOnlyEnv
from rlshim._env.scope import UNDER_CONFIG
from rlshim._policies.mapping import PolicyMapping
from rlshim._releases.settings import DEFAULT_POLICY, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.choice import STACKS, stack_of
from rlshim._stacks.runners import local_runner, on_all_runners, on_runners
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._stacks.steps import current_steps
from rlshim._storing import StoredRecord, stored
from rlshim._types import Algorithm, EnvRunner
from rlshim._weights.portable import has_torch_network, put_weights, take_snapshot


@stored
@dataclasses.dataclass(frozen=True)
class League(StoredRecord):
    configured: list[str]  # the policies of the config
    scripted_policies: list[str]
    policies: list[str]
    trained: list[str]
    mapping: Any
    evaluation_mapping: Any = None  # None: as in training
    # Added policy: configured one.
    templates: dict[str, str] = dataclasses.field(default_factory=dict)
    frozen: list[str] = dataclasses.field(default_factory=list)
    leaving: list[str] = dataclasses.field(default_factory=list)  # removed, but still playing
    kept: dict[tuple[bool, str], Callable[[Any], object]] = dataclasses.field(default_factory=dict)
    # By policy, the env steps at which it was added, and later those until which it must stay.
    added_at: dict[str, int] = dataclasses.field(default_factory=dict)
    stays_until: dict[str, int] = dataclasses.field(default_factory=dict)
    version: str | None = None  # None: nothing has changed

    @staticmethod
    def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
        """`frozen` also held their filters, which the checkpoint's manifest has too."""
        return {**fields, "frozen": list(fields.get("frozen", ()))}

    def changed(self, **fields: Any) -> League:
        return dataclasses.replace(self, **fields, version=uuid.uuid4().hex)

    def mapping_for(self, *, evaluation: bool) -> PolicyMapping:
        function = (evaluation and self.evaluation_mapping) or self.mapping
        return PolicyMapping(function, [*self.policies, *self.scripted_policies], self.templates)

    def existing_template(self, policy_id: str, existing: list[str]) -> str:
        kind = self.templates.get(policy_id, policy_id)
        return next(name for name in existing if self.templates.get(name, name) == kind)


def _settle(algo: Algorithm, league: League) -> set[str]:
    """Make learners and env runners follow it. Returns the policies that some env runner had to add."""
    stack, existing = stack_of(algo), stack_of(algo).learner.policy_ids(algo)
    unwanted = [name for name in existing if name not in league.policies]
    steps = current_steps(algo)
    playing = {name for name in unwanted if steps < league.stays_until.get(name, 0)}
    if unwanted:
        playing.update(*on_all_runners(algo, functools.partial(_playing, stack.name)))
    league = dataclasses.replace(league, leaving=[name for name in unwanted if name in playing])
    added: set[str] = set()
    for evaluation in (False, True):
        follow = functools.partial(_follow, stack.name, league, evaluation)
        added.update(*on_runners(algo, follow, evaluation=evaluation))
    templates = {
        name: league.existing_template(name, existing)
        for name in league.policies
        if name not in existing
    }
    stack.learner.settle_learners(
        algo, templates, [n for n in unwanted if n not in playing], league.trained
    )
    algorithm_state(algo).league = league
    return added


def _is_settled(algo: Algorithm, league: League) -> bool:
    """Not so after a runner was restarted, or while a removed policy waits for its episodes."""
    return not league.leaving and set(on_all_runners(algo, _version)) == {league.version}


def _version(runner: EnvRunner) -> str | None:
    return runner_state(runner).league_version


def _playing(stack_name: str, runner: EnvRunner) -> set[str]:
    stack = STACKS[stack_name]
    totals = [getattr(env, "episode_totals", None) for env in stack.runner.envs_of(runner)]
    assignments = (
        each.assignment
        for each in totals
        if each and (stack.league.reads_steps_late or not each.is_over)
    )
    return {
        name for assignment in assignments for name in getattr(assignment, "drawn", {}).values()
    }


def _follow(stack_name: str, league: League, evaluation: bool, runner: EnvRunner) -> list[str]:
    stack, state = STACKS[stack_name], runner_state(runner)
    existing, is_fresh = stack.league.policies_in(runner), state.league_version is None
    missing = [name for name in league.policies if name not in existing]
    for name in missing:
        stack.league.add_to_runner(runner, name, league.existing_template(name, existing))
    new = [
        name
        for name in league.policies
        if name in missing or (is_fresh and name in league.templates)
    ]
    for name in new:
        if name in league.frozen:
            stack.league.freeze_filters(runner, name)
    for name in existing:
        if name not in (*league.policies, *league.leaving):
            stack.league.remove_from_runner(runner, name)
    if league.mapping is not None:
        stack.league.set_mapping(runner, league.mapping_for(evaluation=evaluation))
    state.kept_calls = {name: f for (where, name), f in league.kept.items() if where == evaluation}
    if is_fresh:
        for function in state.kept_calls.values():
            call_on_envs(stack_name, function, runner)
    state.league_version = league.version
    return new


def call_on_envs(stack_name: str, function: Callable[[Any], Any], runner: EnvRunner) -> list[Any]:
    """On the user's own envs, if this env runner samples."""
    stack = STACKS[stack_name]
    peers = (
        "evaluation_num_env_runners"
        if stack.runner.setting(runner, "in_evaluation")
        else "num_env_runners"
    )
    if not getattr(runner, "worker_index", None) and stack.runner.setting(
        runner, native_key(PROFILE, peers)
    ):
        return []
    held = (env for env in stack.runner.envs_of(runner) if getattr(env, "_is_first_copy", True))
    envs = [env.env if isinstance(env, Adapter) else env for env in held]
    with UNDER_CONFIG:
        return [function(env) for env in envs if not isinstance(env, SpacesOnlyEnv)]


def league_of(algo: Algorithm) -> League:
    """As it is now, also after RLlib's own `add_policy` or `add_module`."""
    stack, adapter_config = stack_of(algo), adapter_config_of(algo)
    policies, mapping = stack.learner.policy_ids(algo), stack.league.mapping_in(local_runner(algo))
    league = algorithm_state(algo).league
    if league is None:
        configured = list(adapter_config.needs) if adapter_config else policies
        scripted_policies = list(adapter_config.scripted_policies) if adapter_config else []
        mappings = mapping if _has_agents(algo) else None, _own_evaluation_mapping(algo)
        league = League(
            configured,
            scripted_policies,
            configured,
            stack.learner.trained_policies(algo),
            *mappings,
        )
    policies = [name for name in policies if name not in league.leaving]
    before, now = (getattr(each, "function", each) for each in (league.mapping, mapping))
    is_replaced = bool(adapter_config or league.version) and before is not now
    if policies == league.policies and not (is_replaced and league.mapping):
        return league
    templates = {
        name: _template_for(algo, league, name)
        for name in policies
        if name not in league.configured
    }
    trained = stack.learner.trained_policies(algo)
    return league.changed(policies=policies, templates=templates, trained=trained, mapping=mapping)


def _has_agents(algo: Algorithm) -> bool:
    return stack_of(algo).learner.policy_ids(algo) != [DEFAULT_POLICY] or bool(
        getattr(adapter_config_of(algo), "multi_agent", False)
    )


def _own_evaluation_mapping(algo: Algorithm) -> object:
    given = algo.config["evaluation_config"] or {}
    has_one = "policy_mapping_fn" in (given.get("multiagent") or given)
    found = on_runners(algo, stack_of(algo).league.mapping_in, evaluation=True) if has_one else []
    return next(iter(found), None)


def _template_for(algo: Algorithm, league: League, policy_id: str) -> str:
    """For a policy that RLlib's own call added, the configured one whose weights have its shapes."""
    if policy_id in league.templates:
        return league.templates[policy_id]
    stack = stack_of(algo)

    def shapes(name: str) -> object:
        network = stack.runner.runner_networks(local_runner(algo), name)[0]
        return (
            [tuple(p.shape) for p in network.parameters()][:2]
            if hasattr(network, "parameters")
            else type(stack.learner.policy(algo, name))
        )

    known = [name for name in league.policies if name in stack.learner.policy_ids(algo)]
    template = next((name for name in known if shapes(name) == shapes(policy_id)), policy_id)
    return league.templates.get(template, template)


def apply_league(algo: Algorithm, league: League) -> None:
    """An env runner that had to add a policy gets the learner's weights for it."""
    existing, state = stack_of(algo).learner.policy_ids(algo), algorithm_state(algo)
    if state.league is None and league_of(algo).version is None:
        state.first_league = league_of(algo)
    for name in sorted(_settle(algo, league)):
        if name in existing and has_torch_network(algo, name):
            snapshot = take_snapshot(algo, name)
            put_weights(algo, name, snapshot.tensors, snapshot.filters or [])
    set_optimizer_options(algo)


def keep_league_up(algo: Algorithm) -> None:
    if algorithm_state(algo).league and not _is_settled(algo, league_of(algo)):
        apply_league(algo, league_of(algo))
