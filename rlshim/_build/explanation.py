"""`config.explain()`: what will really run here, and where each value comes from."""

from __future__ import annotations

import json
from typing import Any, Collection

from rlshim._build.chain import Build, BuildPlan
from rlshim._build.inheritance import paths_in
from rlshim._build.translation import PLANNED_SETTINGS
from rlshim._models.spec import ModelSpec
from rlshim._policies.network_choice import network_keys, why_not_default
from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.settings import setting_named
from rlshim._settings import defaults, names
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._stacks.images import shaping_keys
from rlshim._stacks.interface import PolicyPlan
from rlshim._types import Settings

YOURS, SAVED, RLSHIMS, RELEASE_DEFAULT = "yours", "saved default", "rlshim", "release default"
_FOLLOWS = "it follows from your other settings, the env and the stack"


def explanation_of(build: Build, given: Settings, inherited: Collection[str]) -> Settings:
    plan, context = build.plan, build.plan.context
    codecs: dict[str, Settings] = {}
    for policy_id, role, own, seen in plan.spaces():
        codecs.setdefault(policy_id, {})[role] = {"env": repr(own), "model": repr(seen)}
    for policy_id, policy in plan.policies.items():
        layout = policy.model_spec.layout if policy.model_spec else None
        if layout and layout.choices:
            source = "info" if layout.mask_is_in_info else "observation"
            codecs[policy_id]["mask"] = dict.fromkeys(
                ("env", "model"), f"{layout.mask_key!r} of the {source}"
            )
        if layout and layout.state:
            source = "state()" if layout.state_is_envs else "all agents' observations"
            codecs[policy_id]["critic"] = dict.fromkeys(
                ("env", "model"), f"{source}, {layout.state} entries"
            )
    return {
        **{"ray": PROFILE.version, "algorithm": context.algorithm, "stack": context.stack},
        "settings": _settings(build, given, set(inherited)),
        "codecs": codecs,
        "networks": {
            policy_id: _plain(_networks(build, policy))
            for policy_id, policy in plan.policies.items()
        },
        "warnings": list(plan.warnings.values()),
    }


def _default_networks(plan: BuildPlan) -> list[ModelSpec]:
    return [
        x.model_spec for x in plan.policies.values() if x.model_spec and x.model_spec.is_default
    ]


def _networks(build: Build, policy: PolicyPlan) -> dict[str, Settings]:
    """By network, whose it is and the keys that shape it."""
    spec, context = policy.model_spec, build.plan.context
    settings = names.merged(build.plan.settings, policy.request.overrides)
    if spec and spec.is_default:
        keys = network_keys(settings, context)
        found = {"model": {"made_by": "rlshim", **shaping_keys(keys, policy)}}
        if spec.is_q:
            heads = {
                "hiddens": keys["head_fcnet_hiddens"],
                "dueling": spec.network_config["dueling"],
            }
            return {**found, "q_heads": heads}
        found["model"]["vf_share_layers"] = keys["vf_share_layers"]
        return found
    if spec and spec.network:
        return {"model": {"made_by": "you", "kind": spec.network, **spec.network_config}}
    found = STACKS[context.stack].model.networks(build.config, policy, context)
    is_rllibs = policy.needs.follows_a_stack
    origin = {"made_by": "RLlib", "because_of": why_not_default(settings, context)}
    first = next(iter(found))
    return {**found, first: {**(origin if is_rllibs else {"made_by": "you"}), **found[first]}}


def _settings(build: Build, given: Settings, inherited: set[str]) -> Settings:
    plan, context, config = build.plan, build.plan.context, build.config
    own = {**config, **config["multiagent"]} if isinstance(config, dict) else vars(config)
    rows = {}
    for name in sorted(names.known_names(context.algorithm)):
        value, reason = own.get(context.key(name)), None
        if name in plan.added:
            origin, reason = RLSHIMS, plan.added[name]
        elif name in given and name in plan.settings:
            value = given[name] if name in PLANNED_SETTINGS else plan.settings[name]
            origin = SAVED if paths_in({name: value}) <= inherited and value != {} else YOURS
        elif name in plan.defaults:
            origin, value = RLSHIMS, plan.defaults[name]
            reason = defaults.reason_for(name, context.algorithm)
        elif name in ("dueling", "hiddens") and _default_networks(plan):
            keys = _default_networks(plan)[0].network_config
            origin, reason = RLSHIMS, defaults.WHY
            value = keys.get(name, keys["head_fcnet_hiddens"])
        elif not _matters(name, context):
            continue
        elif names.same(value, context.default(name)):
            origin = RELEASE_DEFAULT
        else:
            origin = RLSHIMS
            reason = (setting_named(name).default or (None, _FOLLOWS))[1]
        elsewhere = {} if origin in (YOURS, SAVED) else _elsewhere(context.algorithm, name)
        rows[name] = {
            "value": _plain(value),
            "origin": origin,
            "reason": reason,
            "elsewhere": elsewhere,
        }
    return rows


def _matters(name: str, context: BuildContext) -> bool:
    """Of the settings that nobody gave, those that this algorithm reads on this stack."""
    if name.startswith("_") or name in (*PLANNED_SETTINGS, *table.BOOKKEEPING, "model_config"):
        return False
    is_read = context.verdict(name) in (audit.READ, None) or name == "train_batch_size"
    return context.has(name) and is_read and setting_named(name).stack in (None, context.stack)


def _elsewhere(algorithm: str, name: str) -> dict[str, dict[str, str]]:
    changing = audit.changing_defaults(algorithm)
    return {
        path: values
        for path, values in changing.items()
        if names.todays_name(path.partition(".")[0]) == name
    }


def _plain(value: Any) -> object:
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [_plain(part) for part in value]
    is_plain = value is None or isinstance(value, (str, int, float))
    return value if is_plain else getattr(value, "__qualname__", None) or repr(value)


def explanation_text(report: Settings) -> str:
    lines = [f"{report['algorithm']} on the {report['stack']} API stack of Ray {report['ray']}"]
    for origin in (YOURS, SAVED, RLSHIMS, RELEASE_DEFAULT):
        rows = {name: row for name, row in report["settings"].items() if row["origin"] == origin}
        lines += ["", f"Settings ({origin}):"] if rows else []
        for name, row in rows.items():
            because = f", because {row['reason']}" if row["reason"] else ""
            lines.append(f"  {name} = {json.dumps(row['value']):.200}{because}")
            for path, values in row["elsewhere"].items():
                others = "; ".join(f"{value:.60} on {span}" for value, span in values.items())
                lines.append(f"      * the default of {path} differs by release: {others}")
    for policy_id, roles in report["codecs"].items():
        lines += ["", f"Policy {policy_id!r}:"]
        for role, spaces in roles.items():
            encoded = (
                f", encoded as {spaces['model']:.120}" if spaces["env"] != spaces["model"] else ""
            )
            lines.append(f"  {role}: {spaces['env']:.200}{encoded}")
        for name, network in report["networks"][policy_id].items():
            lines.append(f"  {name}: {', '.join(f'{key}={x}' for key, x in network.items())}")
    return "\n".join([*lines, *(f"\nWarning: {text}" for text in report["warnings"])])
