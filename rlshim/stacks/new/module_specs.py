"""The specs that give each policy of the new stack a module of its own."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any

from rlshim.errors import UnsupportedError
from rlshim.releases.classes import member_name
from rlshim.releases.profile import Profile
from rlshim.releases.rllib import rllib_class
from rlshim.releases.settings import native_key
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.stacks.interface import PolicyBuild
from rlshim.stacks.new.structured_catalog import StructuredCatalog, StructuredModule, with_structure

MODEL_KEY = native_key(PROFILE, "model_config") if PROFILE.module_model_config else "model"
_SPEC = native_key(PROFILE, "rl_module_spec")
_SPEC_MODEL, _SPEC_PARTS = (member_name(PROFILE, x) for x in ("spec_model_config", "spec_parts"))


def spec_of(spec: object, policy_id: str) -> Any:
    parts = getattr(spec, _SPEC_PARTS, spec)
    return parts.get(policy_id) if isinstance(parts, dict) else parts


def users_class(spec: object, field: str) -> type | None:
    cls = getattr(spec, field, None)
    is_stock = cls is None or cls.__module__.startswith(("ray.rllib.algorithms", "ray.rllib.core"))
    return None if is_stock else cls


def is_recurrent(spec: object) -> bool:
    """Whether it has a module of the user's with an initial state of its own."""
    method = getattr(users_class(spec, "module_class"), "get_initial_state", None)
    return method is not None and not method.__module__.startswith(
        ("ray.rllib.core", "ray.rllib.algorithms")
    )


def add_module_specs(draft: Draft, policies: dict[str, PolicyBuild]) -> None:
    """The new stack reads a policy's own model from its spec, and the rest from another place."""
    keys, multi = draft.keys, rllib_class("multi_module_spec")
    given = keys.get(_SPEC)
    specs = {
        name: _own_spec(spec_of(given, name), policy, draft.context)
        for name, policy in policies.items()
    }
    if given is not None or any(MODEL_KEY in p.keys or p.blueprint for p in policies.values()):
        if not draft.context.multi_agent:
            (keys[_SPEC],) = specs.values()
        else:
            whole = copy.copy(given) if isinstance(given, multi) else multi(**{_SPEC_PARTS: specs})
            others = getattr(whole, _SPEC_PARTS)  # such as a shared encoder
            setattr(whole, _SPEC_PARTS, {**(others if isinstance(others, dict) else {}), **specs})
            keys[_SPEC] = whole
    overrides = {
        name: {key: value for key, value in policy.keys.items() if key != MODEL_KEY}
        for name, policy in policies.items()
    }
    if any(overrides.values()):
        keys["algorithm_config_overrides_per_module"] = {k: v for k, v in overrides.items() if v}


def _own_spec(given: object, policy: PolicyBuild, context: BuildContext) -> object:
    spec: Any = copy.copy(given) or rllib_class("module_spec")()
    if MODEL_KEY in policy.keys:
        stated = getattr(spec, _SPEC_MODEL) or {}
        stated = dataclasses.asdict(stated) if dataclasses.is_dataclass(stated) else stated  # type: ignore[arg-type]
        setattr(spec, _SPEC_MODEL, {**stated, **policy.keys[MODEL_KEY]})
    if policy.blueprint:
        from rlshim.stacks.new.planned_catalog import PlannedCatalog

        stock = rllib_class("q_catalog" if policy.blueprint.is_q else "actor_critic_catalog")
        spec.catalog_class = type(
            stock.__name__, (PlannedCatalog, stock), {"blueprint": policy.blueprint}
        )
    elif policy.needs.observations == "vectors" and isinstance(policy.observations, FlatCodec):
        space = policy.observations.plain.space
        if is_recurrent(spec) and context.algorithm not in ("DQN", "SAC"):
            spec.module_class = with_structure(spec.module_class, StructuredModule, space)
            return spec
        if users_class(spec, "module_class"):
            raise UnsupportedError(
                f"{context} cannot replay nested observations for the module "
                f"{spec.module_class.__name__}. Build its encoder in a Catalog and pass "
                f"catalog_class, or use DQN on Ray {Profile.replays_nested_observations}."
            )
        spec.catalog_class = with_structure(spec.catalog_class, StructuredCatalog, space)
    return spec
