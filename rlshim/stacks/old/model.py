"""The old stack's models and policies: what they take, and how a config describes them."""

from __future__ import annotations

from typing import Any

from rlshim.releases import settings as table
from rlshim.settings.context import BuildContext
from rlshim.settings.draft import Draft
from rlshim.settings.names import older_model_keys, todays_model_keys
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head
from rlshim.spaces.flat_observations import FlatCodec, leaf_codecs, no_encoding
from rlshim.spaces.library import kind_of
from rlshim.stacks.images import is_image, shaping_keys
from rlshim.stacks.interface import PolicyBuild, Stack
from rlshim.stacks.records import ModelNeeds, PolicyRequest


class OldModel(Stack):
    masks_distributions = True

    def model_defaults(self, context: BuildContext) -> dict[str, Any]:
        return todays_model_keys(context.default("model"))

    def set_model(self, draft: Draft, model: dict[str, Any]) -> None:
        draft.keys["model"] = {**draft.context.default("model"), **older_model_keys(model)}

    def set_network(self, draft: Draft, model: dict[str, Any]) -> None:
        if draft.context.algorithm == "DQN":
            draft.todo.update(hiddens=[], dueling=False)

    def has_own_memory(self, settings: dict[str, Any], policy_id: str) -> bool:
        model = settings.get("model_config") or {}
        method = getattr(model.get("custom_model"), "get_initial_state", None)
        return method is not None and method.__module__ != "ray.rllib.models.modelv2"

    def check_separate_recurrent_critic(self, context: BuildContext) -> None:
        raise context.ignores("vf_share_layers", False, "Its LSTM always feeds the value head")

    def set_dqn_head(self, draft: Draft, model: dict[str, Any], sizes: list[int]) -> None:
        draft.todo["hiddens"] = sizes

    def set_sac_networks(
        self, draft: Draft, model: dict[str, Any], networks: dict[str, dict[str, Any]]
    ) -> None:
        """It reads a config for each network, and ignores the common one."""
        shared = {key: value for key, value in model.items() if key in table.MODEL_KEYS}
        for name, own in networks.items():
            stated = older_model_keys({**shared, **own})
            draft.todo[name] = {**draft.context.default(name), **stated}

    def check_policies(self, policies: dict[str, PolicyRequest], context: BuildContext) -> None:
        """Each policy has a whole config of its own here, so it may differ in any way."""

    def model_needs(
        self, settings: dict[str, Any], policy_id: str, head: Head, context: BuildContext
    ) -> ModelNeeds:
        model = settings.get("model_config") or {}
        networks = (model, *(settings.get(name) or {} for name in table.SAC_NETWORKS))
        is_users = any(network.get("custom_model") for network in networks)
        return ModelNeeds(
            "own" if is_users else self.name,
            bool(model.get("conv_filters")),
            None if model.get("custom_action_dist") else head,
            all_presets=True,
        )

    def observation_codec(self, space: Any, needs: ModelNeeds) -> Codec:
        plain = plain_codec(space)
        for path, leaf in leaf_codecs(plain):
            if kind_of(leaf.space) in ("Graph", "OneOf", "Sequence", "Space", "Text"):
                raise no_encoding("observation", path, leaf.space, "which has no fixed size")
        takes_all = all(_model_takes(leaf.space, needs) for _, leaf in leaf_codecs(plain))
        return plain if takes_all else FlatCodec(space)

    def networks(
        self, native: Any, policy: PolicyBuild, context: BuildContext
    ) -> dict[str, dict[str, Any]]:
        def own(name: str) -> Any:
            return policy.keys.get(context.key(name), native.get(context.key(name)))

        found = {}
        for name in table.SAC_NETWORKS if context.algorithm == "SAC" else ["model"]:
            model = todays_model_keys(own(name))
            users = policy.request.policy_class or model.get("custom_model")
            users = policy.blueprint.network if policy.blueprint else users
            found[name] = {"kind": users} if users else shaping_keys(model, policy)
            if "head_fcnet_activation" in found[name] and str(found[name]["kind"]).startswith(
                "MLP"
            ):
                found[name]["head_fcnet_activation"] = model["fcnet_activation"]
        if context.algorithm == "DQN":
            found["q_heads"] = {"hiddens": own("hiddens"), "dueling": own("dueling")}
        elif "model" in found:
            found["model"]["vf_share_layers"] = model["vf_share_layers"]
        return found

    def set_policies(self, draft: Draft, policies: dict[str, PolicyBuild]) -> None:
        from ray.rllib.policy.policy import PolicySpec

        for policy in policies.values():
            if policy.blueprint:
                from rlshim.stacks.old.planned_model import PlannedModel

                planned = {
                    "custom_model": PlannedModel,
                    "custom_model_config": {"blueprint": policy.blueprint},
                }
                policy.keys["model"] = {**policy.keys.get("model", draft.keys["model"]), **planned}
        if not draft.context.multi_agent:
            draft.keys.update(*(policy.keys for policy in policies.values()))
            return
        draft.keys["policies"] = {
            name: PolicySpec(p.request.policy_class, p.observations.space, p.actions.space, p.keys)
            for name, p in policies.items()
        }


def _model_takes(leaf: Any, needs: ModelNeeds) -> bool:
    kind = kind_of(leaf)
    if kind in ("Box", "MultiDiscrete"):
        return len(leaf.shape) == 1 or is_image(leaf, needs)
    return kind not in ("MultiBinary", "Simplex")
