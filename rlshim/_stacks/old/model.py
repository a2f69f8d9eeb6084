"""The old stack's models and policies: what they take, and how a config describes them."""

from __future__ import annotations

import dataclasses
from typing import Any

from rlshim._codecs.actions import ActionLimits
from rlshim._codecs.conversions import Codec
from rlshim._codecs.gym_spaces import in_rllibs_order
from rlshim._codecs.observations import flat_codec, no_encoding, plain_codec
from rlshim._codecs.specs import VARYING, kind_of, leaf_spaces
from rlshim._models.spec import HEAD_ACTIVATION, ModelNeeds, ModelSpec
from rlshim._releases import settings as table
from rlshim._settings.context import BuildContext, NativeConfig
from rlshim._settings.names import older_model_keys, todays_model_keys
from rlshim._stacks.images import is_image, shaping_keys
from rlshim._stacks.interface import ModelApi, PolicyPlan
from rlshim._stacks.old.guests import guests_keys
from rlshim._types import RLlibConfig, Settings, Space
from rlshim.errors import SpaceError


class OldModel(ModelApi):
    masks_distributions = True

    def set_model(self, native: NativeConfig, model: Settings) -> None:
        if native.has_network and native.context.algorithm == "DQN":
            native.pending.update(hiddens=[], dueling=False)
        if model.get("use_lstm") and not (
            native.has_network or model.get("custom_model") or model.get("vf_share_layers", True)
        ):
            raise native.context.ignores(
                "vf_share_layers", False, "Its LSTM always feeds the value head"
            )
        native.keys["model"] = {**native.context.default("model"), **_older_keys(model)}

    def has_own_memory(self, settings: Settings, policy_id: str) -> bool:
        model = settings.get("model_config") or {}
        method = getattr(model.get("custom_model"), "get_initial_state", None)
        return method is not None and method.__module__ != "ray.rllib.models.modelv2"

    def set_sac_networks(
        self, native: NativeConfig, model: Settings, networks: dict[str, Settings]
    ) -> None:
        """It reads a config for each network, and ignores the common one."""
        shared = {key: value for key, value in model.items() if key in table.MODEL_KEYS}
        for name, own in networks.items():
            stated = _older_keys({**shared, **own})
            native.pending[name] = {**native.context.default(name), **stated}

    def model_needs(
        self, settings: Settings, policy_id: str, limits: ActionLimits, context: BuildContext
    ) -> ModelNeeds:
        model = settings.get("model_config") or {}
        networks = (model, *(settings.get(name) or {} for name in table.SAC_NETWORKS))
        is_users = any(network.get("custom_model") for network in networks)
        return ModelNeeds(
            "own" if is_users else "old",
            bool(model.get("conv_filters")),
            None if model.get("custom_action_dist") else limits,
            all_presets=True,
        )

    def observation_codec(self, space: Space, needs: ModelNeeds) -> Codec:
        for path, leaf in leaf_spaces(space):
            if kind_of(leaf) in (*VARYING, "Space"):
                raise no_encoding("observation", path, leaf, "which has no fixed size")
        if not all(_model_takes(leaf, needs) for _, leaf in leaf_spaces(space)):
            return flat_codec(space)
        _refuse_mixed_up_branches(space, needs)
        return plain_codec(space)

    def networks(
        self, config: RLlibConfig, policy: PolicyPlan, context: BuildContext
    ) -> dict[str, Settings]:
        def own(name: str) -> Any:
            return policy.keys.get(context.key(name), config.get(context.key(name)))

        found = {}
        for name in table.SAC_NETWORKS if context.algorithm == "SAC" else ["model"]:
            model = todays_model_keys(own(name))
            users = policy.request.policy_class or model.get("custom_model")
            users = None if policy.model_spec else users
            found[name] = {"kind": users} if users else shaping_keys(model, policy)
            if "head_fcnet_activation" in found[name] and str(found[name]["kind"]).startswith(
                "MLP"
            ):
                found[name]["head_fcnet_activation"] = (model.get("custom_model_config") or {}).get(
                    HEAD_ACTIVATION, model["fcnet_activation"]
                )
        if context.algorithm == "DQN":
            found["q_heads"] = {"hiddens": own("hiddens"), "dueling": own("dueling")}
        elif "model" in found:
            found["model"]["vf_share_layers"] = model["vf_share_layers"]
        return found

    def set_policies(self, native: NativeConfig, policies: dict[str, PolicyPlan]) -> None:
        from ray.rllib.policy.policy import PolicySpec

        for policy in policies.values():
            for name, spec in _specs_by_network(policy.model_spec).items():
                from rlshim._stacks.old.wrapped_model import WrappedModel

                key = native.context.key(name)
                model = policy.keys.get(key) or native.keys[key]
                options = {**model.get("custom_model_config", {}), "model_spec": spec}
                policy.keys[key] = {
                    **model,
                    "custom_model": WrappedModel,
                    "custom_model_config": options,
                }
        if not native.context.multi_agent:
            native.keys.update(*(policy.keys for policy in policies.values()))
            return
        native.keys["policies"] = {
            name: PolicySpec(
                p.request.policy_class,
                p.observations.space,
                p.actions.space,
                {**guests_keys(p.request, native.context.algorithm), **p.keys},
            )
            for name, p in policies.items()
        }


def _older_keys(model: Settings) -> Settings:
    is_asked = "head_fcnet_activation" in model and not model.get("custom_model")
    own = {"custom_model_config": {HEAD_ACTIVATION: model.get("head_fcnet_activation") or "linear"}}
    return {**older_model_keys(model), **(own if is_asked else {})}


def _specs_by_network(spec: ModelSpec | None) -> dict[str, ModelSpec]:
    if spec and spec.is_soft:  # as a Q network, its critic takes the mask off and obeys none
        return dict(zip(table.SAC_NETWORKS, (spec, dataclasses.replace(spec, is_q=True))))
    return {"model": spec} if spec else {}


def _model_takes(leaf: Any, needs: ModelNeeds) -> bool:
    kind = kind_of(leaf)
    if kind in ("Box", "MultiDiscrete"):
        return len(leaf.shape) == 1 or is_image(leaf, needs)
    return kind not in ("MultiBinary", "Simplex")


def _refuse_mixed_up_branches(space: Space, needs: ModelNeeds) -> None:
    """Beside an image, RLlib's model has a branch for each part, and feeds them in sorted order."""
    has_branches = any(is_image(leaf, needs) for _, leaf in leaf_spaces(space))
    if has_branches and _forms_of_parts(space) != _forms_of_parts(in_rllibs_order(space)):
        raise SpaceError(
            "The observation has an image, in a Dict whose keys are not sorted. On this Ray, RLlib's "
            "own model mixes up its parts. Sort the keys, or use rlshim's default network."
        )


def _forms_of_parts(space: Space) -> list[tuple[str | None, tuple[int, ...]]]:
    return [(kind_of(leaf), leaf.shape) for _, leaf in leaf_spaces(space)]
