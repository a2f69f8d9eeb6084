"""What only the new stack needs: module specs for each policy, and filters as connectors."""

from __future__ import annotations

import copy
import dataclasses
import math
from typing import Any

from rlshim.errors import UnsupportedError
from rlshim.releases.profile import Profile
from rlshim.releases.settings import native_key
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.stacks.new import SPEC_MODEL_KEY, SPEC_PARTS_KEY, spec_classes
from rlshim.training.encoding import TrainingPlan
from rlshim.training.target import PROFILE, Target

_SPEC = native_key(PROFILE, "rl_module_spec")
_MODEL = native_key(PROFILE, "model_config") if PROFILE.module_model_config else "model"


def _spec_of(spec: Any, policy_id: str) -> Any:
    parts = getattr(spec, SPEC_PARTS_KEY, spec)
    return parts.get(policy_id) if isinstance(parts, dict) else parts


def needs_of_spec(settings: dict[str, Any], policy_id: str, target: Target) -> tuple[str, bool]:
    """How the policy's module takes observations, and whether it brings its own action head."""
    spec = _spec_of(settings.get("rl_module_spec"), policy_id)
    module, catalog = (
        _users(getattr(spec, name, None)) for name in ("module_class", "catalog_class")
    )
    if settings.get("env_to_module_connector"):
        return "own", module is not None
    if module is None and catalog is None:
        return "new", False
    # SAC's own critic takes nothing but a vector, on any release.
    needs_vectors = target.algorithm == "SAC" or (
        target.algorithm == "DQN" and not PROFILE.replays_nested_observations
    )
    return "vectors" if needs_vectors else "own", module is not None


def _users(cls: Any) -> Any:
    is_stock = cls is None or cls.__module__.startswith(("ray.rllib.algorithms", "ray.rllib.core"))
    return None if is_stock else cls


def add_module_specs(
    keys: dict[str, Any], changes: dict[str, dict[str, Any]], plan: TrainingPlan, target: Target
) -> None:
    """`changes` holds each policy's own native keys, which the new stack reads from two places."""
    single, multi = spec_classes()
    given, specs = keys.get(_SPEC), {}
    for policy_id, changed in changes.items():
        spec = specs[policy_id] = copy.copy(_spec_of(given, policy_id)) or single()
        if _MODEL in changed:
            stated = getattr(spec, SPEC_MODEL_KEY) or {}
            stated = dataclasses.asdict(stated) if dataclasses.is_dataclass(stated) else stated  # type: ignore[arg-type]
            setattr(spec, SPEC_MODEL_KEY, {**stated, **changed[_MODEL]})
        if plan.needs[policy_id].observations == "vectors":
            codec = plan.policy_codec(
                "observation", plan.own_spaces[policy_id]["observation"], policy_id
            )
            if isinstance(codec, FlatCodec):
                _restore_structure(spec, codec, target)
    if given is not None or any(_MODEL in changed for changed in changes.values()):
        if not target.multi_agent:
            (keys[_SPEC],) = specs.values()
        else:
            keys[_SPEC] = (
                copy.copy(given) if isinstance(given, multi) else multi(**{SPEC_PARTS_KEY: specs})
            )
            others = getattr(keys[_SPEC], SPEC_PARTS_KEY)  # such as a shared encoder
            setattr(
                keys[_SPEC],
                SPEC_PARTS_KEY,
                {**(others if isinstance(others, dict) else {}), **specs},
            )
    overrides = {name: {k: v for k, v in c.items() if k != _MODEL} for name, c in changes.items()}
    if any(overrides.values()):
        keys["algorithm_config_overrides_per_module"] = {k: v for k, v in overrides.items() if v}


def _restore_structure(spec: Any, codec: FlatCodec, target: Target) -> None:
    """The buffer stores vectors, and the user's encoder gets the structure that it was made for."""
    if _users(spec.module_class) is not None:
        raise UnsupportedError(
            f"{target.algorithm} on the new API stack of Ray {PROFILE.version} cannot replay nested "
            f"observations for the module {spec.module_class.__name__}. Build its encoder in a "
            f"Catalog and pass catalog_class, or use DQN on Ray {Profile.replays_nested_observations}."
        )
    catalog: Any = spec.catalog_class
    structured = codec.plain.space

    def restructure(encoder: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        import torch

        batch, *rest = arguments
        return ({**batch, "obs": codec.restructure(batch["obs"], torch.stack)}, *rest)

    class Restructuring(catalog):
        def __init__(self, observation_space: Any, *args: Any, **kwargs: Any) -> None:
            super().__init__(structured, *args, **kwargs)

        def build_encoder(self, framework: str) -> Any:
            encoder = super().build_encoder(framework)
            encoder.register_forward_pre_hook(restructure, prepend=True)
            return encoder

        def build_qf_encoder(self, framework: str) -> Any:
            from ray.rllib.core.models.catalog import Catalog

            flat = copy.copy(self)  # SAC's own critic reads the vector, beside the action
            flat.observation_space = codec.space
            flat._encoder_config = Catalog._get_encoder_config(
                observation_space=codec.space, model_config_dict=self._model_config_dict
            )
            return catalog.build_qf_encoder(flat, framework)

    spec.catalog_class = Restructuring


@dataclasses.dataclass
class _WithMeanStdFilter:
    """Makes the env-to-module connectors: the user's own, then the filter."""

    multi_agent: bool
    users: Any

    def __call__(self, *args: Any) -> list[Any]:
        from ray.rllib.connectors.env_to_module.mean_std_filter import MeanStdFilter

        made = self.users(*args) if self.users else []
        connectors = list(made) if isinstance(made, (list, tuple)) else [made]
        # Unclipped, as `observation_filter` has always been.
        return [*connectors, MeanStdFilter(multi_agent=self.multi_agent, clip_by_value=math.inf)]


def filter_as_connector(settings: dict[str, Any], target: Target) -> None:
    """The new stack does not read `observation_filter`."""
    name = settings.pop("observation_filter", "NoFilter")
    if name in ("MeanStdFilter", "ConcurrentMeanStdFilter"):
        users = settings.get("env_to_module_connector")
        settings["env_to_module_connector"] = _WithMeanStdFilter(target.multi_agent, users)
    elif name != "NoFilter":
        raise target.other_stack_only("observation_filter", name)
