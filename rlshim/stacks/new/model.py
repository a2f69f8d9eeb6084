"""The new stack's modules: what they take, and how a config describes them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases.audit import READ
from rlshim.releases.profile import Profile
from rlshim.releases.settings import OLD_MODEL_KEYS
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.settings.draft import Draft
from rlshim.settings.names import older_model_keys, todays_model_keys
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head
from rlshim.spaces.flat_observations import FlatCodec, FloatCodec
from rlshim.spaces.library import kind_of
from rlshim.stacks.images import is_image, shaping_keys
from rlshim.stacks.interface import PolicyBuild, Stack
from rlshim.stacks.new.module_specs import (
    MODEL_KEY,
    add_module_specs,
    is_recurrent,
    spec_of,
    users_class,
)
from rlshim.stacks.records import DEFAULT_POLICY, ModelNeeds, PolicyRequest


class NewModel(Stack):
    foreign_model_keys = OLD_MODEL_KEYS
    flattens_images_in_dicts = True

    def model_defaults(self, context: BuildContext) -> dict[str, Any]:
        if not PROFILE.default_model_config:
            return todays_model_keys(context.default("model"))
        from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

        return dataclasses.asdict(DefaultModelConfig())

    def set_model(self, draft: Draft, model: dict[str, Any]) -> None:
        if draft.context.algorithm == "DQN":  # RLlib does not read it here, but people do
            draft.keys["hiddens"] = model.get("head_fcnet_hiddens") or []
        if not PROFILE.default_model_config:
            model = {**older_model_keys(model), "uses_new_env_runners": True}
        if not PROFILE.module_model_config:
            model = {**draft.context.default("model"), **model}
        draft.keys[MODEL_KEY] = model

    def set_network(self, draft: Draft, model: dict[str, Any]) -> None:
        model.update(
            {"dueling": False} if draft.context.algorithm == "DQN" else {"vf_share_layers": True}
        )

    def has_own_memory(self, settings: dict[str, Any], policy_id: str) -> bool:
        return is_recurrent(spec_of(settings.get("rl_module_spec"), policy_id))

    def check_separate_recurrent_critic(self, context: BuildContext) -> None:
        if not PROFILE.separate_recurrent_critic:
            raise UnsupportedError(
                f"Ray {PROFILE.version} cannot train an LSTM with a separate value network. Set "
                f"vf_share_layers=True, or use Ray {Profile.separate_recurrent_critic}."
            )

    def set_dqn_head(self, draft: Draft, model: dict[str, Any], sizes: list[int]) -> None:
        model["head_fcnet_hiddens"] = sizes

    def set_sac_networks(
        self, draft: Draft, model: dict[str, Any], networks: dict[str, dict[str, Any]]
    ) -> None:
        """It reads the common config, and ignores those for each network."""
        policy, critic = networks.values()
        if policy != critic:
            default = todays_model_keys(draft.context.default("q_model_config"))
            if policy in ({}, default) and critic in ({}, default):
                return
            remedy = "Both its networks follow model_config"
            raise draft.context.ignores("q_model_config", critic, remedy)
        model.update({key: value for key, value in policy.items() if value is not None})

    def check_policies(self, policies: dict[str, PolicyRequest], context: BuildContext) -> None:
        if context.multi_agent and list(policies) == [DEFAULT_POLICY]:
            raise ConfigError(
                f"The new API stack takes a lone policy named {DEFAULT_POLICY!r} for a single-agent "
                "set-up. Give the policy another name."
            )
        for name, policy in policies.items():
            if policy.policy_class is not None:
                setting = f"policies[{name!r}].policy_class"
                raise context.other_stack_only(setting, policy.policy_class)
            recurrence = {"use_lstm", "max_seq_len"} & set(policy.overrides.get("model_config", ()))
            if recurrence and not PROFILE.recurrence_per_policy:
                raise UnsupportedError(
                    f"On the new API stack of Ray {PROFILE.version}, policy {name!r} cannot have "
                    f"its own {' and '.join(sorted(recurrence))}. Set that for all policies, use "
                    f"the old stack, or use Ray {Profile.recurrence_per_policy}."
                )

    def model_needs(
        self, settings: dict[str, Any], policy_id: str, head: Head, context: BuildContext
    ) -> ModelNeeds:
        spec = spec_of(settings.get("rl_module_spec"), policy_id)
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
            observations = self.name
        head = head._replace(
            nested=head.nested and PROFILE.nested_actions,
            discrete=context.algorithm != "SAC" or PROFILE.discrete_sac,
        )
        has_filters = bool((settings.get("model_config") or {}).get("conv_filters"))
        return ModelNeeds(observations, has_filters, None if module else head, all_presets=True)

    def observation_codec(self, space: Any, needs: ModelNeeds) -> Codec:
        is_vector = kind_of(space) == "Box" and len(space.shape) == 1
        if not (is_vector or is_image(space, needs)):
            return FlatCodec(space)
        is_float = np.dtype(space.dtype) in (np.float32, np.float64)
        return plain_codec(space) if is_float else FloatCodec(space)

    def networks(
        self, native: Any, policy: PolicyBuild, context: BuildContext
    ) -> dict[str, dict[str, Any]]:
        common = native.model_config if PROFILE.module_model_config else native.model
        own = todays_model_keys({**common, **policy.keys.get(MODEL_KEY, {})})
        model = {**self.model_defaults(context), **own}
        if policy.blueprint and policy.blueprint.network:
            return {"model": {"kind": policy.blueprint.network, **policy.blueprint.network_config}}
        if policy.needs.head is None:
            return {"model": {"kind": "your RLModule"}}
        found = {"model": shaping_keys(model, policy)}
        if context.algorithm == "DQN":
            found["q_heads"] = {"hiddens": model["head_fcnet_hiddens"], "dueling": native.dueling}
        elif context.algorithm != "SAC":
            found["model"]["vf_share_layers"] = model["vf_share_layers"]
        elif context.verdict("model.fusionnet_hiddens") == READ:
            found["critic"] = {
                key: model[key] for key in ("fusionnet_hiddens", "fusionnet_activation")
            }
        return found

    def set_policies(self, draft: Draft, policies: dict[str, PolicyBuild]) -> None:
        from ray.rllib.policy.policy import PolicySpec

        for policy in policies.values() if draft.context.algorithm == "SAC" else ():
            is_default = policy.needs.observations == self.name
            if (
                is_default
                and len(policy.observations.space.shape) > 1
                and not PROFILE.sac_takes_images
            ):
                raise UnsupportedError(
                    f'{draft.context} has no critic for images. Choose api_stack("old"), set '
                    f"environment(flatten_observations=True), or use Ray {Profile.sac_takes_images}."
                )
        add_module_specs(draft, policies)
        if draft.context.multi_agent:
            draft.keys["policies"] = {
                name: PolicySpec(None, _module_input(draft, policy), policy.actions.space, {})
                for name, policy in policies.items()
            }


def _module_input(draft: Draft, policy: PolicyBuild) -> Any:
    """Only the user knows what their connector makes of the observations."""
    is_reshaped = draft.given.get("env_to_module_connector")
    return policy.request.observation_space if is_reshaped else policy.observations.space
