"""Changes to a live algorithm: its policies, their mapping, and its envs."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, TypeVar

from rlshim._algorithm.spec import adapter_config_of, spec_of_algorithm
from rlshim._helpers import did_you_mean
from rlshim._league.league import League, apply_league, call_on_envs, league_of
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import on_runners, runner_group
from rlshim._stacks.steps import current_steps
from rlshim._storing import stored
from rlshim._types import Algorithm
from rlshim._weights.portable import put_weights, take_snapshot
from rlshim.errors import ConfigError, UnsupportedError

_Result = TypeVar("_Result")
_QUEUED_BATCHES = 32  # APPO and IMPALA may learn from a batch this long after it was sampled


def add_policy(algo: Algorithm, policy_id: str, *, copy_of: str, trainable: bool = False) -> None:
    """Add an exact copy of a policy, with its filter. It plays once a mapping names it."""
    league = _league_of_agents(algo)
    _require(league, copy_of)
    if policy_id in (*league.policies, *league.scripted_policies, *league.leaving):
        state = "is still playing its last episodes" if policy_id in league.leaving else "exists"
        raise ConfigError(
            f"Policy {policy_id!r} {state}; the policies are {sorted(league.policies)}. Choose another id."
        )
    if not (isinstance(policy_id, str) and re.fullmatch(r"[\w-]([\w. -]*[\w-])?", policy_id)):
        raise ConfigError(
            f"{policy_id!r} cannot name a folder of a checkpoint. Use letters, digits, - and _."
        )
    source = take_snapshot(algo, copy_of)
    source.require_known_filter(copy_of)
    apply_league(
        algo,
        league.changed(
            policies=[*league.policies, policy_id],
            trained=[*league.trained, policy_id] if trainable else league.trained,
            templates={**league.templates, policy_id: league.templates.get(copy_of, copy_of)},
            frozen=league.frozen if trainable else [*league.frozen, policy_id],
            mapping=_pinned(league),
            added_at={
                **league.added_at,
                policy_id: current_steps(algo),
            },
        ),
    )
    put_weights(algo, policy_id, source.tensors, source.filters or [])


def remove_policy(algo: Algorithm, policy_id: str) -> None:
    """Remove a policy, once the episodes that it plays in have ended."""
    league = _league_of_agents(algo)
    _require(league, policy_id)
    if league.trained == [policy_id]:
        raise ConfigError(f"Policy {policy_id!r} is the only one that trains. Add another first.")
    steps, waits = current_steps(algo), dict.fromkeys(league.leaving, 0)
    waits.update({name: until for name, until in league.stays_until.items() if name in waits})
    if algo.config.get("learner_queue_size") and steps > league.added_at.get(policy_id, 0):
        waits[policy_id] = steps + _QUEUED_BATCHES * algo.config["train_batch_size"]
    smaller = league.changed(
        added_at={name: at for name, at in league.added_at.items() if name != policy_id},
        stays_until=waits,
        policies=[name for name in league.policies if name != policy_id],
        trained=[name for name in league.trained if name != policy_id],
        templates={
            k: v for k, v in league.templates.items() if k in (*league.policies, *league.leaving)
        },
        frozen=[name for name in league.frozen if name != policy_id],
        mapping=_pinned(league),
    )
    for evaluation in (False, True):
        _check_mapping(
            algo, smaller, evaluation, f"Policy {policy_id!r} cannot go; call set_mapping first. "
        )
    apply_league(algo, smaller)


def set_mapping(algo: Algorithm, fn: Callable[..., str], evaluation: bool = False) -> None:
    """Change who plays whom, from each env's next episode. Evaluation follows, until it gets its own."""
    league = _league_of_agents(algo)
    if not callable(fn):
        raise ConfigError(
            f"set_mapping got {fn!r:.80}. Give a function from an agent's id to a policy's."
        )
    changed = league.changed(**{"evaluation_mapping" if evaluation else "mapping": fn})
    _check_mapping(algo, changed, evaluation, "")
    apply_league(algo, changed)


def for_each_env(
    algo: Algorithm,
    fn: Callable[[Any], _Result],
    evaluation: bool = False,
    *,
    keep: bool | str = False,
) -> list[_Result]:
    """Call a function on each of your envs that samples, and return the results."""
    stack, spec = stack_of(algo), spec_of_algorithm(algo)
    if evaluation and runner_group(algo, evaluation=True) is None:
        raise ConfigError(
            "The algorithm has no envs for evaluation. Set evaluation(evaluation_interval=...)."
        )
    if spec and not spec.sees_envs:
        raise UnsupportedError(
            "The envs run in processes of their own, out of reach. Drop remote_worker_envs or the "
            "asynchronous vector mode, and use more runners."
        )
    call = functools.partial(_guarded, stack.name, fn)
    parts = on_runners(algo, call, evaluation=evaluation)
    for part in parts:
        if isinstance(part, Exception):
            raise part
    if keep:
        league = league_of(algo)
        # Or an env takes itself for new, and gets the call twice.
        apply_league(algo, league.changed())
        apply_league(algo, league.changed(kept={**league.kept, (evaluation, str(keep)): fn}))
    return [result for part in parts for result in part]


def _guarded(stack_name: str, fn: Callable[[Any], Any], runner: Any) -> Any:
    """RLlib would take an error for the death of the runner, and may restart it in silence."""
    try:
        return call_on_envs(stack_name, fn, runner)
    except Exception as error:
        return error


def _league_of_agents(algo: Algorithm) -> League:
    league = league_of(algo)
    if league.mapping is None:
        raise ConfigError("The env has one agent, and so one policy. Derive it from MultiAgentEnv.")
    return league


def _require(league: League, policy_id: str) -> None:
    if policy_id not in league.policies:
        kind = "scripted, with no weights" if policy_id in league.scripted_policies else "unknown"
        raise ConfigError(
            f"Policy {policy_id!r} is {kind}.{did_you_mean(policy_id, league.policies)} "
            f"Name one of {sorted(league.policies)}."
        )


def _pinned(league: League) -> object:
    """Without a function, the only policy plays. That must last when there are more."""
    is_default = getattr(league.mapping, "function", ...) is None
    only = league.policies[0] if len([*league.policies, *league.scripted_policies]) == 1 else None
    return functools.partial(always, only) if is_default and only else league.mapping


@stored
def always(policy_id: str, agent_id: object) -> str:
    return policy_id


def _check_mapping(algo: Algorithm, league: League, evaluation: bool, preface: str) -> None:
    mapping = league.mapping_for(evaluation=evaluation)
    try:
        for agent in getattr(adapter_config_of(algo), "agents", ()):
            for policy_id in mapping.possible_answers(agent):
                mapping.checked(agent, policy_id)
    except ConfigError as error:
        raise ConfigError(f"{preface}{error}") from None
