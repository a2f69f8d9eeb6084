"""The policies of a config, in any form that RLlib has accepted, and the spaces of each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Iterable

import numpy as np

from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import ROLES, kind_of
from rlshim._env.adapter_config import AdapterConfig, ScriptedPolicy
from rlshim._env.declarations import EnvInfo, in_order
from rlshim._helpers import Refusals
from rlshim._policies.mapping import PolicyMapping
from rlshim._releases.rllib_names import MODULE_SPEC_PARTS
from rlshim._releases.settings import DEFAULT_POLICY, SHARED_POLICY, Is, setting_named
from rlshim._settings import names
from rlshim._settings.context import BuildContext
from rlshim._settings.saved import load_saved
from rlshim._stacks.choice import STACKS
from rlshim._stacks.interface import PolicyRequest
from rlshim._stacks.mixing import algorithm_of
from rlshim._types import AgentID, Settings, Space
from rlshim.errors import ConfigError


def scripted_policies_in(settings: Mapping[str, Any]) -> dict[str, ScriptedPolicy]:
    """The policies that are plain functions from one observation to one action."""
    given = settings.get("policies")
    if not isinstance(given, Mapping):
        return {}
    return {name: f for name, f in given.items() if callable(f) and not isinstance(f, type)}


def read_policies(settings: Mapping[str, Any], context: BuildContext) -> dict[str, PolicyRequest]:
    """The policies that RLlib is to hold."""
    given = settings.get("policies") or [SHARED_POLICY if context.multi_agent else DEFAULT_POLICY]
    if not isinstance(given, Mapping):
        given = dict.fromkeys([given] if isinstance(given, str) else in_order(given))
    per_module = settings.get("algorithm_config_overrides_per_module") or {}
    if (
        context.multi_agent
        and list(given) == [DEFAULT_POLICY]
        and not STACKS[context.stack].traits.shares_default_policy
    ):
        given = {SHARED_POLICY: given[DEFAULT_POLICY]}
    to_train = settings.get("policies_to_train")
    scripted_policies = scripted_policies_in(settings)
    learners = [name for name in given if name not in scripted_policies]
    for name in (*per_module, *(() if callable(to_train) else to_train or ())):
        if name not in learners:
            raise ConfigError(
                f"The config names the policy {name!r}; those that learn are {learners}."
            )
    if not learners:
        raise ConfigError("Every policy is scripted. RLlib needs at least one of its own.")
    if not context.multi_agent and list(given) != [DEFAULT_POLICY]:
        raise ConfigError(
            f"The env has one agent, but the config has the policies {list(given)}. Drop "
            "multi_agent(), or derive the env from MultiAgentEnv."
        )
    requests, refusals = {}, Refusals()
    for name in learners:
        with refusals.of(f"policy {name!r}"):
            requests[name] = request_of(name, given[name], per_module.get(name), context.algorithm)
        if name not in requests:  # it was refused
            continue
        for setting, value in requests[name].overrides.items():
            with refusals.of(f"{setting} of {name!r}"):
                if Is[f"PER_{context.stack.upper()}_POLICY"] not in setting_named(setting).traits:
                    remedy = "Set it for all policies"
                    raise context.ignores(f"policy {name!r}'s own {setting}", value, remedy)
    refusals.raise_all()
    STACKS[context.stack].model.check_policies(requests, context)
    return requests


def request_of(name: str, spec: Any, per_module: Any, algorithm: str) -> PolicyRequest:
    fields = ("policy_class", "observation_space", "action_space", "config")
    if spec is None or isinstance(spec, Mapping):
        spec = (None, None, None, spec)
    elif hasattr(spec, "policy_class"):
        spec = tuple(getattr(spec, field) for field in fields)
    is_config = isinstance(spec, (tuple, list)) and len(spec) == 4 and hasattr(spec[3], "to_dict")
    if is_config:
        spec = (*spec[:3], spec[3].to_dict())
    if not isinstance(spec, (tuple, list)) or len(spec) != 4 or not isinstance(spec[3] or {}, dict):
        raise ConfigError(
            f"Policy {name!r} is given as {spec!r:.200}. Give None, a dict of overrides, a function, "
            "or a PolicySpec whose config is a dict."
        )
    owner = (isinstance(spec[0], type) and algorithm_of(spec[0])) or algorithm
    overrides = names.merged(*(load_saved(owner, x or {}, {})[0] for x in (spec[3], per_module)))
    request = PolicyRequest(overrides, *spec[:3])
    return request if owner == algorithm else _as_guest(request, algorithm, is_config=is_config)


def _as_guest(request: PolicyRequest, host: str, *, is_config: bool) -> PolicyRequest:
    """The config of another algorithm also describes that algorithm's own run."""
    known = names.known_names(host)
    foreign = {name: x for name, x in request.overrides.items() if name not in known}
    shared = {
        name: value
        for name, value in request.overrides.items()
        if name in known and (not is_config or Is.PER_OLD_POLICY in setting_named(name).traits)
    }
    return request._replace(overrides=shared, foreign=foreign)


def bystanders_in(env: EnvInfo, mapping: PolicyMapping) -> list[AgentID]:
    """Return the declared entities that no policy is for, and that are not asked to act at first.

    Among them are those that only the env's spaces name, unless they alone tell a policy's spaces.
    """
    if not env.multi_agent:
        return []
    later = [agent for agent in env.spaces if agent not in env.first_agents]
    unknown = [agent for agent in later if not mapping.knows(agent)]
    unlisted = [agent for agent in later if agent in env.unlisted and agent not in unknown]
    if unlisted:
        listed = (agent for agent in env.spaces if agent not in (*unknown, *unlisted))
        needy = set(mapping.policies).difference(*map(mapping.possible_answers, listed))
        unknown += [agent for agent in unlisted if not mapping.possible_answers(agent) & needy]
    return unknown if len(unknown) < len(env.spaces) else []


def find_own_spaces(
    env: EnvInfo,
    mapping: PolicyMapping,
    policies: dict[str, PolicyRequest],
    settings: Settings,
    padding: AdapterConfig,
) -> tuple[dict[str, dict[str, Space]], bool]:
    """By policy and role, before any codec. And whether some agents have theirs from their policy."""
    scripted = set(mapping.policies) - policies.keys()
    agents = [agent for agent in env.spaces if not mapping.always_gives(agent, scripted)]
    served: dict[str, list[AgentID]] = {}
    if env.multi_agent:
        for agent in agents:
            for policy_id in sorted(mapping.possible_answers(agent), key=str):
                served.setdefault(mapping.checked(agent, policy_id), []).append(agent)

    found: dict[str, Settings] = {policy_id: {} for policy_id in policies}
    are_policies = False
    for role in ROLES:
        spaces = {agent: env.space(role, agent) for agent in agents}
        alike = bool(agents) and all(_equal(s, spaces[agents[0]]) for s in spaces.values())
        all_stated = {
            name: padding.padded(role, _stated(role, name, request, settings))
            for name, request in policies.items()
        }
        # Old envs declare one space, that of their usual agent, and leave the others to the policies.
        may_differ = alike and not env.keys_spaces and len(_distinct(all_stated.values())) > 1
        may_differ |= (
            role == "observation" and env.multi_agent and bool(settings.get("observation_fn"))
        )
        for policy_id, stated in all_stated.items():
            mine = agents[:1] if alike else served.get(policy_id, [])
            candidates = _distinct(spaces[agent] for agent in mine if spaces[agent] is not None)
            if len(candidates) > 1:
                raise ConfigError(
                    f"Policy {policy_id!r} serves the agents {mine!r:.200}, whose {role} spaces "
                    f"differ: {candidates!r:.300}. Give each kind of agent a policy of its own."
                )
            if stated is None and not candidates:
                raise ConfigError(
                    f"No agent of the env tells the {role} space of policy {policy_id!r}. Declare "
                    f"`{role}_space` in the env, or state it in that policy's PolicySpec."
                )
            reshaped = role == "observation" and settings.get("env_to_module_connector")
            is_stated = len(candidates) == 1 and _says_the_same(stated, candidates[0])
            differs = stated is not None and not reshaped and not is_stated
            if differs and candidates and not may_differ:
                raise ConfigError(
                    f"The config gives policy {policy_id!r} the {role} space {stated!r:.200}, "
                    f"but its agents have {candidates[0]!r:.200}. Drop it; it is inferred."
                )
            are_policies |= bool(differs and mine and env.multi_agent)
            found[policy_id][role] = stated if differs or not candidates else candidates[0]
    return found, are_policies


def _stated(role: str, policy_id: str, request: PolicyRequest, settings: Settings) -> Space:
    own = getattr(request, f"{role}_space")
    stated = settings.get(f"{role}_space") if own is None else own
    return None if stated is None else convert(stated, f"The {role} space of policy {policy_id!r}")


def _equal(first: Any, second: object) -> bool:
    return first is second or (kind_of(first) == kind_of(second) and first == second)


def _says_the_same(stated: Any, own: Any) -> bool:
    """Gym wrote "no bound" as the largest float32, where Gymnasium writes infinity."""
    if {kind_of(stated), kind_of(own)} != {"Box"} or np.dtype(own.dtype).kind != "f":
        return _equal(stated, own)
    largest = np.finfo(np.float32).max
    first, second = (np.clip([x.low, x.high], -largest, largest) for x in (stated, own))
    return _equal(stated, own) or (stated.dtype == own.dtype and np.array_equal(first, second))


def _distinct(spaces: Iterable[Any]) -> list[Any]:
    """Up to three, which is enough for a message."""
    distinct: list[Any] = []
    for space in spaces:
        if len(distinct) < 3 and space not in distinct:
            distinct.append(space)
    return distinct


def repeats_policy_classes(settings: Settings, algorithm: str) -> bool:
    """Tell whether `rl_module_spec` says nothing but for policies that have a Policy class too.

    That is how a script is written for both stacks.
    """
    spec, given = settings.get("rl_module_spec"), settings.get("policies")
    parts = next((vars(spec)[x] for x in MODULE_SPEC_PARTS if hasattr(spec, x)), None)
    if not (isinstance(parts, Mapping) and isinstance(given, Mapping)):
        return False
    held = given.keys() - scripted_policies_in(settings).keys()
    own = {name for name in held if request_of(name, given[name], None, algorithm).policy_class}
    return bool(own) and all(name in own or x == type(x)() for name, x in parts.items())
