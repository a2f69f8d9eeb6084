"""Chooses, for each policy, the codecs that this release, stack, algorithm and model need."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any, Callable, Mapping

from rlshim._codecs.actions import ActionLimits, action_codec
from rlshim._codecs.conversions import Codec
from rlshim._codecs.observations import PackedCodec, flat_codec, plain_codec
from rlshim._codecs.specs import ROLES, kind_of
from rlshim._env.adapter_config import AdapterConfig
from rlshim._models.spec import ModelNeeds
from rlshim._policies.mapping import EpisodeAssignment, PolicyMapping
from rlshim._policies.network_choice import is_left_to_rllib, users_network, why_not_default
from rlshim._recording.recording import Recording
from rlshim._releases.support import CLONING
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._stacks.handle import RunnerHandle
from rlshim._stacks.interface import PolicyRequest
from rlshim._storing import StoredRecord, stored
from rlshim._types import AgentID, Json, Settings, Space

_LIMITS: dict[str, dict[str, bool]] = {
    **{name: {} for name in ("PPO", "APPO", "IMPALA", *CLONING)},
    "DQN": {"multi_discrete": False, "box": False, "nested": False},
    "SAC": {"multi_discrete": False, "nested": False},
}


def needs_of(
    policy_id: str, request: PolicyRequest, settings: Settings, context: BuildContext
) -> ModelNeeds:
    """`settings` are the policy's own."""
    scales = bool(settings.get("normalize_actions", context.default("normalize_actions")))
    exploration = {
        **(context.default("exploration_config") or {}),
        **(settings.get("exploration_config") or {}),
    }
    kind = str(exploration.get("type"))
    rescales = scales and bool(
        exploration.get("random_timesteps") or re.search("Random|[^r]Noise", kind)
    )
    limits = ActionLimits(
        str(context), **_LIMITS.get(context.algorithm, {}), scales=scales, rescales=rescales
    )
    is_known = context.algorithm in _LIMITS and not is_left_to_rllib(settings, context.algorithm)
    if request.policy_class or not is_known:
        return ModelNeeds("own", False, limits if rescales and not request.policy_class else None)
    needs = STACKS[context.stack].model.model_needs(settings, policy_id, limits, context)
    if not why_not_default(settings, context):
        return needs._replace(is_ours=True)
    takes_vectors = users_network(settings) and needs.follows_a_stack
    return needs._replace(observations="flat") if takes_vectors else needs


def codec_for(role: str, space: Space, needs: ModelNeeds) -> Codec:
    if role == "action":
        limits = needs.action_limits
        return action_codec(space, limits) if limits else plain_codec(space, action=True)
    if needs.is_ours and kind_of(space) != "Box":
        return flat_codec(space)
    if needs.follows_a_stack:
        return STACKS[needs.observations].model.observation_codec(space, needs)
    is_nested = kind_of(space) in ("Dict", "Tuple")
    if needs.observations == "flat" or (needs.observations == "vectors" and is_nested):
        return flat_codec(space)
    return plain_codec(space)


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class TrainingAdapterConfig(AdapterConfig, StoredRecord):
    """What the adapters of one algorithm do."""

    mapping: PolicyMapping = dataclasses.field(default_factory=lambda: PolicyMapping(None, []))
    multi_agent: bool | None = None
    agents: tuple[AgentID, ...] = ()  # the declared ones
    # These three are by policy. `own_spaces` then goes by role, and `networks` says how each
    # `Network` is built, as far as JSON can tell.
    needs: Mapping[str, ModelNeeds] = dataclasses.field(default_factory=dict)
    own_spaces: Mapping[str, dict[str, Space]] = dataclasses.field(default_factory=dict)
    networks: Mapping[str, Json] = dataclasses.field(default_factory=dict)
    spaces_are_policies: bool = False  # each agent has those of its policy, whatever the env says
    bystanders: tuple[AgentID, ...] = ()  # the env lists them, and no policy plays them
    spaces_only: Settings | None = None  # describes an env that the main process cannot make
    dataset: tuple[str, ...] = ()  # the paths that training reads, in place of an env
    actions_are_normalized: bool | None = None  # there, in RLlib's files, if the user has said so
    dict_order: str | None = None  # of their flattened observations, likewise
    evaluation: TrainingAdapterConfig | None = None  # where it differs
    is_rlshims = True

    def for_evaluation(self) -> TrainingAdapterConfig:
        return self.evaluation or self

    @staticmethod
    def _upgraded(fields: Json) -> Json:
        needs = {}
        for name, (observations, has_filters, head, *later) in fields.get("needs", {}).items():
            limits = head and ActionLimits(*head)
            needs[name] = ModelNeeds(observations, has_filters, limits, *later)
        return {**fields, "needs": needs}

    def codec(self, role: str, space: Space, group: str) -> Codec:
        """The group is a policy."""
        if self.flattens[role]:  # the user asked for it
            codec = super().codec(role, space, None)
        else:
            codec = codec_for(role, space, self.needs[group])
        layout = self.layouts.get(group) if role == "observation" else None
        if layout is None:
            return codec
        return PackedCodec(codec, codec if layout.redraws else flat_codec(space), layout)

    def codecs_of(self, policy_id: str) -> tuple[Codec, Codec]:
        """For its observations and for its actions."""
        observations, actions = (
            self.codec(r, self.own_spaces[policy_id][r], policy_id) for r in ROLES
        )
        return observations, actions

    def group_of(self, agent: AgentID) -> str:
        """A policy whose model is like that of the agent's."""
        if not self.has_groups:
            return next(iter(self.needs))
        learners = sorted(self.mapping.possible_answers(agent) & self.needs.keys())
        return next(iter(learners or self.needs))

    @functools.cached_property
    def has_groups(self) -> bool:  # type: ignore[override]
        kinds = {(needs, self.layouts.get(name)) for name, needs in self.needs.items()}
        return self.spaces_are_policies or len(kinds) > 1

    def space_of(self, role: str, agent: AgentID, group: str | None) -> Space:
        if not self.spaces_are_policies:
            return None
        return self.own_spaces[group or self.group_of(agent)][role]

    def may_learn(self, agent: AgentID, spaces: Callable[[str], Any]) -> bool:
        if agent in self.bystanders:
            return False
        if self.spaces_are_policies:
            return not self.mapping.always_gives(agent, set(self.scripted_policies))
        return not self.scripted_policies or any(
            all(own[role] == spaces(role) for role in own) for own in self.own_spaces.values()
        )

    def first_policys_env(self) -> Settings:
        """An env with the first policy's spaces, for an env runner that takes the others from the config."""
        spaces = {
            f"{role}_space": own for role, own in next(iter(self.own_spaces.values())).items()
        }
        return (
            {**spaces, "possible_agents": list(self.agents) or ["agent"]}
            if self.multi_agent
            else spaces
        )

    def new_recording(self, adapter: Any) -> Recording:
        return Recording(adapter)

    def new_assignment(self, handle: RunnerHandle | None) -> EpisodeAssignment:
        def latest() -> PolicyMapping:
            """An env runner's own, which may be evaluation's or a later one than the config's."""
            found = handle.stack.league.mapping_in(handle.runner) if handle else None
            if handle and found and self.multi_agent and not isinstance(found, PolicyMapping):
                league = handle.stack.league  # the user has set it on the runner
                found = PolicyMapping(
                    found, [*league.policies_in(handle.runner), *self.scripted_policies]
                )
                league.set_mapping(handle.runner, found)
            return found if isinstance(found, PolicyMapping) else self.mapping

        return EpisodeAssignment(latest(), self.scripted_policies, latest)
