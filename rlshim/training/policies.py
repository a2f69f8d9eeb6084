"""Policies and the mapping of agents to them, in any form that RLlib has accepted."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

from rlshim.envs.declarations import AgentID, in_order
from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases.profile import Profile
from rlshim.releases.settings import PER_POLICY
from rlshim.stacks import stack_of
from rlshim.stacks.base import DEFAULT_POLICY
from rlshim.training import names
from rlshim.training.target import PROFILE, Target

SHARED_POLICY = "shared_policy"  # the new stack reserves "default_policy" for single agents
_REMEMBERED_EPISODES = 256


class PolicyRequest(NamedTuple):
    overrides: dict[str, Any]
    policy_class: Any = None
    observation_space: Any = None
    action_space: Any = None


def scripts_in(settings: Mapping[str, Any]) -> dict[str, Callable[[Any], Any]]:
    """The policies that are plain functions from one observation to one action."""
    given = settings.get("policies")
    if not isinstance(given, Mapping):
        return {}
    return {name: f for name, f in given.items() if callable(f) and not isinstance(f, type)}


def read_policies(settings: Mapping[str, Any], target: Target) -> dict[str, PolicyRequest]:
    """The policies that RLlib is to hold."""
    given = settings.get("policies") or [SHARED_POLICY if target.multi_agent else DEFAULT_POLICY]
    if not isinstance(given, Mapping):
        given = dict.fromkeys([given] if isinstance(given, str) else in_order(given))
    per_module = settings.get("algorithm_config_overrides_per_module") or {}
    to_train = settings.get("policies_to_train")
    scripts = scripts_in(settings)
    learners = [name for name in given if name not in scripts]
    for name in (*per_module, *(() if callable(to_train) else to_train or ())):
        if name not in learners:
            raise ConfigError(
                f"The config names the policy {name!r}; those that learn are {learners}."
            )
    if not learners:
        raise ConfigError("Every policy is scripted. RLlib needs at least one of its own.")
    if not target.multi_agent and list(given) != [DEFAULT_POLICY]:
        raise ConfigError(
            f"The env has one agent, but the config has the policies {list(given)}. Drop "
            "multi_agent(), or derive the env from MultiAgentEnv."
        )
    if target.multi_agent and target.is_new and learners == [DEFAULT_POLICY]:
        raise ConfigError(
            f"The new API stack takes a lone policy named {DEFAULT_POLICY!r} for a single-agent "
            "set-up. Give the policy another name."
        )
    return {name: _request(name, given[name], per_module.get(name), target) for name in learners}


def _request(name: str, spec: Any, per_module: Any, target: Target) -> PolicyRequest:
    fields = ("policy_class", "observation_space", "action_space", "config")
    if spec is None or isinstance(spec, Mapping):
        spec = (None, None, None, spec)
    elif hasattr(spec, "policy_class"):
        spec = tuple(getattr(spec, field) for field in fields)
    if not isinstance(spec, (tuple, list)) or len(spec) != 4 or not isinstance(spec[3] or {}, dict):
        raise ConfigError(
            f"Policy {name!r} is given as {spec!r:.200}. Give None, a dict of overrides, a function, "
            "or a PolicySpec whose config is a dict."
        )
    if spec[0] is not None and target.is_new:
        raise target.other_stack_only(f"policies[{name!r}].policy_class", spec[0])
    overrides = names.merged(
        *(names.read(target.algorithm, source or {}) for source in (spec[3], per_module))
    )
    allowed = f"{PER_POLICY['both']} {PER_POLICY[target.stack]}".split()
    for setting, value in overrides.items():
        if setting not in allowed:
            raise target.ignores(
                f"policy {name!r}'s own {setting}", value, "Set it for all policies"
            )
    recurrence = {"use_lstm", "max_seq_len"} & set(overrides.get("model_config", ()))
    if recurrence and target.is_new and not PROFILE.recurrence_per_policy:
        raise UnsupportedError(
            f"On the new API stack of Ray {PROFILE.version}, policy {name!r} cannot have its own "
            f"{' and '.join(sorted(recurrence))}. Set that for all policies, use the old stack, or "
            f"use Ray {Profile.recurrence_per_policy}."
        )
    return PolicyRequest(overrides, *spec[:3])


class _EpisodeOfEitherStack:
    """RLlib's episode, with its id under both stacks' names. Without one, the id is 0."""

    def __init__(self, episode: Any) -> None:
        self._episode = episode
        self.id_ = getattr(episode, "id_", None) or str(getattr(episode, "episode_id", 0))
        self.episode_id = getattr(episode, "episode_id", None) or int(self.id_, 16)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._episode, name)


class _NoEpisode:
    def __getattr__(self, name: str) -> Any:
        raise ConfigError(
            f"policy_mapping_fn reads episode.{name}, but with a scripted policy it must choose by "
            "the agent id alone."
        )


class PolicyMapping:
    """Takes every call that a release makes, and makes the one that the user's function takes."""

    def __init__(self, function: Any, policies: list[str], *, by_id_alone: bool) -> None:
        self._function, self._policies, self._by_id_alone = function, policies, by_id_alone
        self._chosen: OrderedDict[Any, dict[AgentID, str]] = OrderedDict()
        if function is not None:
            parameters = list(inspect.signature(function).parameters.values())
            self._positions = sum(
                2 if p.kind == p.VAR_POSITIONAL else 1
                for i, p in enumerate(parameters)
                if p.kind <= p.VAR_POSITIONAL and (i == 0 or _takes_context(p))
            )
            self._keywords = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
            if any(p.kind == p.VAR_KEYWORD for p in parameters):
                self._keywords += ["episode", "worker"][max(self._positions - 1, 0) :]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_chosen": OrderedDict()}

    def __call__(self, agent_id: AgentID, episode: Any = None, worker: Any = None, **_: Any) -> str:
        # The new stack asks again after each cut, and a random function must not change its mind.
        key = None if self._by_id_alone else getattr(episode, "id_", None)
        if key is None and not self._by_id_alone:
            return self._choose(agent_id, episode, worker)
        chosen = self._chosen.setdefault(key, {})
        self._chosen.move_to_end(key)
        if len(self._chosen) > _REMEMBERED_EPISODES:
            self._chosen.popitem(last=False)
        if agent_id not in chosen:
            chosen[agent_id] = self._choose(agent_id, episode, worker)
        return chosen[agent_id]

    def _choose(self, agent_id: AgentID, episode: Any, worker: Any) -> str:
        if self._function is None:
            if len(self._policies) > 1 and agent_id not in self._policies:
                raise ConfigError(
                    f"Agent {agent_id!r} has no policy of its name among {self._policies}. "
                    "Pass multi_agent(policy_mapping_fn=...)."
                )
            return self._policies[0] if len(self._policies) == 1 else str(agent_id)
        episode = _NoEpisode() if self._by_id_alone else _EpisodeOfEitherStack(episode)
        context = {"episode": episode, "worker": worker}
        arguments = (agent_id, episode, worker)[: self._positions]
        return self._function(*arguments, **{k: context[k] for k in self._keywords if k in context})


def _takes_context(parameter: inspect.Parameter) -> bool:
    """Not so for a default that binds a value, as in `lambda agent_id, name=name: name`."""
    return parameter.default is parameter.empty or parameter.default is None


def mapping_of(algo: Any) -> PolicyMapping:
    """The mapping of any built algorithm, callable with an agent id alone."""
    stack, config = stack_of(algo), algo.config
    given = config["multiagent"] if isinstance(config, dict) else vars(config)
    return PolicyMapping(given["policy_mapping_fn"], stack.policy_ids(algo), by_id_alone=False)
