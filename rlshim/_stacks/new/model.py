"""The new stack's modules: what they take, and the specs that give each policy its own."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

import numpy as np

from rlshim._codecs.actions import ActionLimits
from rlshim._codecs.conversions import Codec
from rlshim._codecs.observations import flat_codec, float_codec, plain_codec, zero_based
from rlshim._codecs.specs import kind_of, leaves_in, map_leaves, spec_of
from rlshim._models.spec import ModelNeeds
from rlshim._releases import audit
from rlshim._releases.members import name_of, owner_named
from rlshim._releases.profile import Profile
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import OLD_MODEL_KEYS, native_key
from rlshim._releases.support import CLONING
from rlshim._settings.context import PROFILE, BuildContext, NativeConfig
from rlshim._settings.names import older_model_keys, todays_model_keys, was_default
from rlshim._stacks.images import is_image, shaping_keys
from rlshim._stacks.interface import ModelApi, PolicyPlan, PolicyRequest
from rlshim._stacks.model_defaults import model_defaults
from rlshim._storing import stored
from rlshim._types import Array, Batch, Module, RLlibConfig, Settings, Space
from rlshim.errors import UnsupportedError

MODEL_KEY = native_key(PROFILE, "model_config") if PROFILE.module_model_config else "model"
_SPEC = native_key(PROFILE, "rl_module_spec")
_SPEC_MODEL = name_of("RLModuleSpec.model_config")
_SPEC_PARTS = name_of("MultiRLModuleSpec.rl_module_specs")


def module_spec_of(spec: object, policy_id: str) -> Any:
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


def add_module_specs(native: NativeConfig, policies: dict[str, PolicyPlan]) -> None:
    """The new stack reads a policy's own model from its spec, and the rest from another place."""
    keys, multi = native.keys, owner_named("MultiRLModuleSpec")
    given = keys.get(_SPEC)
    specs = {
        name: _own_spec(module_spec_of(given, name), policy, native.context)
        for name, policy in policies.items()
    }
    if given is not None or any(MODEL_KEY in p.keys or p.model_spec for p in policies.values()):
        if not native.context.multi_agent:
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


def _own_spec(given: object, policy: PolicyPlan, context: BuildContext) -> object:
    spec: Any = copy.copy(given) or owner_named("RLModuleSpec")()
    if MODEL_KEY in policy.keys:
        stated = getattr(spec, _SPEC_MODEL) or {}
        stated = dataclasses.asdict(stated) if dataclasses.is_dataclass(stated) else stated  # type: ignore[arg-type]
        setattr(spec, _SPEC_MODEL, {**stated, **policy.keys[MODEL_KEY]})
    if policy.model_spec:
        from rlshim._stacks.new.wrapped_catalog import WrappedCatalog

        stock = owner_named("PPOCatalog")
        if policy.model_spec.is_soft:
            stock = owner_named("SACCatalog")
        elif policy.model_spec.is_q:
            stock = owner_named("DQNCatalog")
        if context.algorithm in CLONING:  # BC's own has no place for a critic
            ppo = algorithm_class("PPO").get_default_config()
            spec.module_class = ppo.get_default_rl_module_spec().module_class
        spec.catalog_class = type(
            stock.__name__, (WrappedCatalog, stock), {"model_spec": policy.model_spec}
        )
    elif policy.needs.observations == "vectors" and policy.observations.is_flat:
        space = zero_based(policy.spaces["observation"])
        if is_recurrent(spec) and context.algorithm not in ("DQN", "SAC"):
            spec.module_class = _with_structure(spec.module_class, StructuredModule, space)
            return spec
        if users_class(spec, "module_class"):
            raise UnsupportedError(
                f"{context} cannot replay nested observations for the module "
                f"{spec.module_class.__name__}. Build its encoder in a Catalog and pass "
                f"catalog_class, or use DQN on Ray {Profile.replays_nested_observations}."
            )
        spec.catalog_class = _with_structure(spec.catalog_class, StructuredCatalog, space)
    return spec


class NewModel(ModelApi):
    foreign_model_keys = OLD_MODEL_KEYS
    flattens_images_in_dicts = takes_initializers = True
    trips_on_nested_sequences = True

    def set_model(self, native: NativeConfig, model: Settings) -> None:
        is_dqn = native.context.algorithm == "DQN"
        has_own_critic = model.get("use_lstm") and not model.get("vf_share_layers", True)
        if has_own_critic and not (
            PROFILE.separate_recurrent_critic
            or native.has_network
            or native.pending.get("rl_module_spec")
        ):
            raise UnsupportedError(
                f"Ray {PROFILE.version} cannot train an LSTM with a separate value network. Set "
                f"vf_share_layers=True, or use Ray {Profile.separate_recurrent_critic}."
            )
        if native.has_network:  # to RLlib it is one encoder, which for DQN seems to have no memory
            model.update(
                {"dueling": False, "use_lstm": False} if is_dqn else {"vf_share_layers": True}
            )
        if is_dqn and "hiddens" in native.pending:
            model["head_fcnet_hiddens"] = native.keys["hiddens"] = native.pending.pop("hiddens")
        elif is_dqn:  # RLlib does not read it here, but people do
            native.keys["hiddens"] = []
        if not PROFILE.default_model_config:
            model = {**older_model_keys(model), "uses_new_env_runners": True}
        if (
            PROFILE.module_model_config
            and not PROFILE.default_model_config
            and "max_seq_len" in model
        ):
            # The learner of some of these releases reads it in the old stack's place.
            native.keys["model"] = {
                **native.context.default("model"),
                "max_seq_len": model["max_seq_len"],
            }
        if not PROFILE.module_model_config:
            model = {**native.context.default("model"), **model}
        native.keys[MODEL_KEY] = model

    def has_own_memory(self, settings: Settings, policy_id: str) -> bool:
        return is_recurrent(module_spec_of(settings.get("rl_module_spec"), policy_id))

    def set_sac_networks(
        self, native: NativeConfig, model: Settings, networks: dict[str, Settings]
    ) -> None:
        """It reads the common config, and ignores those for each network."""
        policy, critic = networks.values()
        if policy != critic:
            stated = ((name, older_model_keys(own)) for name, own in networks.items())
            if all(not own or was_default("SAC", name, own) for name, own in stated):
                return
            remedy = "Both its networks follow model_config"
            raise native.context.ignores("q_model_config", critic, remedy)
        model.update({key: value for key, value in policy.items() if value is not None})

    def check_policies(self, policies: dict[str, PolicyRequest], context: BuildContext) -> None:
        for name, policy in policies.items():
            if policy.policy_class is not None:
                setting = f"policies[{name!r}].policy_class"
                raise context.other_stack_only(setting, policy.policy_class)
            if "gamma" in policy.overrides and context.algorithm not in ("PPO", "APPO", "IMPALA"):
                setting = f"policy {name!r}'s own gamma"
                raise context.ignores(setting, policy.overrides["gamma"], "Set it for all policies")
            recurrence = {"use_lstm", "max_seq_len"} & set(policy.overrides.get("model_config", ()))
            if recurrence and not PROFILE.recurrence_per_policy:
                raise UnsupportedError(
                    f"On the new API stack of Ray {PROFILE.version}, policy {name!r} cannot have "
                    f"its own {' and '.join(sorted(recurrence))}. Set that for all policies, use "
                    f"the old stack, or use Ray {Profile.recurrence_per_policy}."
                )

    def model_needs(
        self, settings: Settings, policy_id: str, limits: ActionLimits, context: BuildContext
    ) -> ModelNeeds:
        spec = module_spec_of(settings.get("rl_module_spec"), policy_id)
        module, catalog = users_class(spec, "module_class"), users_class(spec, "catalog_class")
        # SAC's own critic takes nothing but a vector, on any release.
        needs_vectors = context.algorithm == "SAC" or (
            context.algorithm == "DQN" and not PROFILE.replays_nested_observations
        )
        needs_vectors |= is_recurrent(spec) and not PROFILE.pads_nested_observations
        if settings.get("env_to_module_connector"):
            observations = "own"
        elif module or catalog:
            observations = "vectors" if needs_vectors else "own"
        else:
            observations = "new"
        limits = limits._replace(
            nested=limits.nested and PROFILE.nested_actions,
            discrete=context.algorithm != "SAC" or PROFILE.discrete_sac,
        )
        has_filters = bool((settings.get("model_config") or {}).get("conv_filters"))
        return ModelNeeds(observations, has_filters, None if module else limits, all_presets=True)

    def observation_codec(self, space: Space, needs: ModelNeeds) -> Codec:
        is_vector = kind_of(space) == "Box" and len(space.shape) == 1
        if not (is_vector or is_image(space, needs)):
            return flat_codec(space)
        is_float = np.dtype(space.dtype) in (np.float32, np.float64)
        return plain_codec(space) if is_float else float_codec(space)

    def networks(
        self, config: RLlibConfig, policy: PolicyPlan, context: BuildContext
    ) -> dict[str, Settings]:
        common = config.model_config if PROFILE.module_model_config else config.model
        own = todays_model_keys({**common, **policy.keys.get(MODEL_KEY, {})})
        model = {**model_defaults(context), **own}
        if policy.needs.action_limits is None:
            return {"model": {"kind": "your RLModule"}}
        found = {"model": shaping_keys(model, policy)}
        if context.algorithm == "DQN":
            found["q_heads"] = {"hiddens": model["head_fcnet_hiddens"], "dueling": config.dueling}
        elif context.algorithm != "SAC":
            found["model"]["vf_share_layers"] = model["vf_share_layers"]
        elif context.verdict("model_config.fusionnet_hiddens") == audit.READ:
            found["critic"] = {
                key: model[key] for key in ("fusionnet_hiddens", "fusionnet_activation")
            }
        return found

    def set_policies(self, native: NativeConfig, policies: dict[str, PolicyPlan]) -> None:
        from ray.rllib.policy.policy import PolicySpec

        if native.context.algorithm == "SAC" and not PROFILE.sac_takes_images:
            _refuse_images(native, policies)
        add_module_specs(native, policies)
        if native.context.multi_agent:
            native.keys["policies"] = {
                name: PolicySpec(None, _module_input(native, policy), policy.actions.space, {})
                for name, policy in policies.items()
            }


def _refuse_images(native: NativeConfig, policies: dict[str, PolicyPlan]) -> None:
    for policy in policies.values():
        is_default = policy.needs.observations == "new"
        if is_default and len(policy.observations.space.shape) > 1:
            raise UnsupportedError(
                f'{native.context} has no critic for images. Choose api_stack("old"), set '
                f"environment(flatten_observations=True), or use Ray {Profile.sac_takes_images}."
            )


def _module_input(native: NativeConfig, policy: PolicyPlan) -> Space:
    """Only the user knows what their connector makes of the observations."""
    is_reshaped = native.given.get("env_to_module_connector")
    return policy.request.observation_space if is_reshaped else policy.observations.space


@stored
class StructuredCatalog:
    """The first base of a subclass of the user's Catalog."""

    structured_space: Space
    _model_config_dict: Settings

    def __init__(self, observation_space: Space, *args: Any, **kwargs: object) -> None:
        super().__init__(self.structured_space, *args, **kwargs)  # type: ignore[call-arg]

    def build_encoder(self, framework: str) -> Module:
        encoder = super().build_encoder(framework)  # type: ignore[misc]
        restructure = functools.partial(_restructure, self.structured_space)
        encoder.register_forward_pre_hook(restructure, prepend=True)
        return encoder

    def build_qf_encoder(self, framework: str) -> Module:
        from ray.rllib.core.models.catalog import Catalog

        flat: Any = copy.copy(self)  # SAC's own critic reads the vector, beside the action
        flat.observation_space = flat_codec(self.structured_space).space
        flat._encoder_config = Catalog._get_encoder_config(
            observation_space=flat.observation_space, model_config_dict=self._model_config_dict
        )
        return super(StructuredCatalog, flat).build_qf_encoder(framework)  # type: ignore[misc]


def restructured(space: Space, vectors: Array) -> object:
    from rlshim._models.network import unpacked

    leaves = leaves_in(spec_of(space))
    return map_leaves(lambda leaf: unpacked(vectors, leaf._replace(is_flags=False)), leaves)


def _restructure(space: Space, encoder: object, arguments: tuple[Batch, ...]) -> tuple[Batch, ...]:
    batch, *rest = arguments
    return ({**batch, "obs": restructured(space, batch["obs"])}, *rest)


@stored
class StructuredModule:
    """The first base of a subclass of the user's recurrent RLModule."""

    structured_space: Space

    def setup(self) -> None:
        holder = self if PROFILE.default_model_config else self.config  # type: ignore[attr-defined]
        vars(holder)["observation_space"] = self.structured_space
        super().setup()  # type: ignore[misc]

    def _on_structure(self, method: str, batch: Batch, *args: Any, **kwargs: object) -> object:
        if hasattr(batch["obs"], "shape"):
            (batch,) = _restructure(self.structured_space, None, (batch,))
        return getattr(super(), method)(batch, *args, **kwargs)

    forward_inference = functools.partialmethod(_on_structure, "forward_inference")
    forward_exploration = functools.partialmethod(_on_structure, "forward_exploration")
    forward_train = functools.partialmethod(_on_structure, "forward_train")
    # A MultiRLModule of some releases calls these directly.
    _forward_inference = functools.partialmethod(_on_structure, "_forward_inference")
    _forward_exploration = functools.partialmethod(_on_structure, "_forward_exploration")
    _forward_train = functools.partialmethod(_on_structure, "_forward_train")
    compute_values = functools.partialmethod(_on_structure, "compute_values")


def _with_structure(cls: type, mixin: type, space: Space) -> type:
    return type(cls.__name__, (mixin, cls), {"structured_space": space})
