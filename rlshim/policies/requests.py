"""The policies of a config, in any form that RLlib has accepted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

from rlshim.envs.source.declarations import in_order
from rlshim.errors import ConfigError
from rlshim.releases.settings import PER_POLICY
from rlshim.settings import names
from rlshim.settings.context import BuildContext
from rlshim.stacks import STACKS
from rlshim.stacks.records import DEFAULT_POLICY, PolicyRequest

SHARED_POLICY = "shared_policy"  # the new stack reserves "default_policy" for single agents


def scripts_in(settings: Mapping[str, Any]) -> dict[str, Callable[[Any], Any]]:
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
    if not context.multi_agent and list(given) != [DEFAULT_POLICY]:
        raise ConfigError(
            f"The env has one agent, but the config has the policies {list(given)}. Drop "
            "multi_agent(), or derive the env from MultiAgentEnv."
        )
    requests = {
        name: _request(name, given[name], per_module.get(name), context) for name in learners
    }
    STACKS[context.stack].check_policies(requests, context)
    return requests


def _request(name: str, spec: Any, per_module: Any, context: BuildContext) -> PolicyRequest:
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
    overrides = names.merged(
        *(names.read(context.algorithm, source or {}) for source in (spec[3], per_module))
    )
    allowed = f"{PER_POLICY['both']} {PER_POLICY[context.stack]}".split()
    for setting, value in overrides.items():
        if setting not in allowed:
            raise context.ignores(
                f"policy {name!r}'s own {setting}", value, "Set it for all policies"
            )
    return PolicyRequest(overrides, *spec[:3])
