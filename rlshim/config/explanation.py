"""`config.explain()`: what will really run here, and where each value comes from."""

from __future__ import annotations

import json
from typing import Any, Collection

from rlshim.config.inheritance import paths_in
from rlshim.config.resolution import Resolution
from rlshim.config.translation import SETTLED_ELSEWHERE
from rlshim.config.values_read import OWN_DEFAULTS
from rlshim.releases import audit
from rlshim.releases import settings as table
from rlshim.settings import names
from rlshim.settings.context import PROFILE

YOURS, SAVED, RLSHIMS, RELEASES = "yours", "saved default", "rlshim", "release default"
_FOLLOWS = "it follows from your other settings, the env and the stack"


def explain(
    resolution: Resolution, given: dict[str, Any], inherited: Collection[str]
) -> dict[str, Any]:
    context = resolution.context
    codecs: dict[str, dict[str, Any]] = {}
    for policy_id, role, own, seen in resolution.spaces():
        codecs.setdefault(policy_id, {})[role] = {"env": repr(own), "model": repr(seen)}
    for policy_id, policy in resolution.policies.items():
        layout = policy.blueprint.layout if policy.blueprint else None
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
        "settings": _settings(resolution, given, set(inherited)),
        "codecs": codecs,
        "networks": {
            policy_id: _plain(resolution.stack.networks(resolution.native, policy, context))
            for policy_id, policy in resolution.policies.items()
        },
        "warnings": list(resolution.warnings.values()),
    }


def _settings(resolution: Resolution, given: dict[str, Any], inherited: set[str]) -> dict[str, Any]:
    context, native = resolution.context, resolution.native
    own = {**native, **native["multiagent"]} if isinstance(native, dict) else vars(native)
    rows = {}
    for name in sorted(names.known_names(context.algorithm)):
        value, reason = own.get(context.key(name)), None
        if name in resolution.added:
            origin, reason = RLSHIMS, resolution.added[name]
        elif name in given and name in resolution.settings:
            value = resolution.settings[name]
            origin = SAVED if paths_in({name: value}) <= inherited and value != {} else YOURS
        elif not _matters(name, resolution):
            continue
        elif names.same(value, context.default(name)):
            origin = RELEASES
        else:
            origin = RLSHIMS
            reason = OWN_DEFAULTS.get(name, (None, _FOLLOWS))[1]
        elsewhere = {} if origin in (YOURS, SAVED) else _elsewhere(context.algorithm, name)
        rows[name] = {
            "value": _plain(value),
            "origin": origin,
            "reason": reason,
            "elsewhere": elsewhere,
        }
    return rows


def _matters(name: str, resolution: Resolution) -> bool:
    """Of the settings that nobody gave, those that this algorithm reads on this stack."""
    context = resolution.context
    if name.startswith("_") or name in (*SETTLED_ELSEWHERE, *table.BOOKKEEPING, "model_config"):
        return False
    is_read = context.verdict(name) in (audit.READ, None) or name == "train_batch_size"
    return context.has(name) and is_read and name not in resolution.stack.foreign_settings


def _elsewhere(algorithm: str, name: str) -> dict[str, dict[str, str]]:
    changing = audit.changing_defaults(algorithm)
    return {
        path: values
        for path, values in changing.items()
        if names.todays_name(path.partition(".")[0]) == name
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, (list, tuple, set)):
        return [_plain(part) for part in value]
    is_plain = value is None or isinstance(value, (str, int, float))
    return value if is_plain else getattr(value, "__qualname__", None) or repr(value)


def as_text(report: dict[str, Any]) -> str:
    lines = [f"{report['algorithm']} on the {report['stack']} API stack of Ray {report['ray']}"]
    for origin in (YOURS, SAVED, RLSHIMS, RELEASES):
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
            encoded = f", encoded as {spaces['model']:.120}" * (spaces["env"] != spaces["model"])
            lines.append(f"  {role}: {spaces['env']:.200}{encoded}")
        for name, network in report["networks"][policy_id].items():
            lines.append(f"  {name}: {', '.join(f'{key}={x}' for key, x in network.items())}")
    return "\n".join([*lines, *(f"\nWarning: {text}" for text in report["warnings"])])
