"""Chooses, for each policy, the codecs that this release, stack, algorithm and model need."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.stand_in import Description
from rlshim.envs.view.config import ViewConfig
from rlshim.networks.layout import Layout
from rlshim.policies.mapping import EpisodeCast, PolicyMapping
from rlshim.settings.context import BuildContext
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head, action_codec
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.spaces.library import kind_of
from rlshim.spaces.packed import PackedCodec
from rlshim.stacks import STACKS
from rlshim.stacks.records import ModelNeeds, PolicyRequest
from rlshim.stacks.sampler_handle import SamplerHandle

_HEADS: dict[str, dict[str, bool]] = {
    **{name: {} for name in ("PPO", "APPO", "IMPALA")},
    "DQN": {"multi_discrete": False, "box": False, "nested": False},
    "SAC": {"multi_discrete": False, "nested": False},
}


def needs_of(
    policy_id: str, request: PolicyRequest, settings: dict[str, Any], context: BuildContext
) -> ModelNeeds:
    """`settings` are the policy's own."""
    if request.policy_class or context.algorithm not in _HEADS:
        return ModelNeeds("own", False, None)
    scales = bool(settings.get("normalize_actions", context.default("normalize_actions")))
    head = Head(str(context), **_HEADS[context.algorithm], scales=scales)
    needs = STACKS[context.stack].model_needs(settings, policy_id, head, context)
    takes_vectors = settings.get("network") and needs.observations in STACKS
    return needs._replace(observations="flat") if takes_vectors else needs


def codec_for(role: str, space: Any, needs: ModelNeeds) -> Codec:
    if role == "action":
        return action_codec(space, needs.head) if needs.head else plain_codec(space, action=True)
    if needs.observations in STACKS:
        return STACKS[needs.observations].observation_codec(space, needs)
    is_nested = kind_of(space) in ("Dict", "Tuple")
    if needs.observations == "flat" or (needs.observations == "vectors" and is_nested):
        return FlatCodec(space)
    return plain_codec(space)


class TrainingViewConfig(ViewConfig):
    """What the views of one algorithm do. Checkpoints hold it, so a new attribute needs a default."""

    keeps_totals = True
    multi_agent: bool | None = None
    networks: dict[str, dict[str, Any]] = {}  # how each `Network` is built, as far as JSON can tell
    agents: tuple[AgentID, ...] = ()  # the declared ones
    stand_in: Description | None = None  # for an env that the main process cannot make
    evaluation: TrainingViewConfig | None = None  # where it differs

    def __init__(
        self,
        needs: dict[str, ModelNeeds],
        mapping: PolicyMapping,
        scripts: dict[str, Callable[[Any], Any]],
        max_steps: int | None,
    ) -> None:
        super().__init__()
        self.needs, self.mapping, self.scripts = needs, mapping, scripts
        self.max_steps, self.has_scripts = max_steps, bool(scripts)
        self.own_spaces: dict[str, dict[str, Any]] = {}  # by policy, then by role

    def __getstate__(self) -> dict[str, Any]:
        needs = {
            name: tuple(each._replace(head=each.head and tuple(each.head)))  # type: ignore[arg-type]
            for name, each in self.needs.items()
        }
        return {**vars(self), "needs": needs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        needs = {
            name: ModelNeeds(observations, has_filters, head and Head(*head), *later)
            for name, (observations, has_filters, head, *later) in state["needs"].items()
        }
        vars(self).update(state, needs=needs)

    def codec(self, role: str, space: Any, group: str) -> Codec:
        return self.policy_codec(role, space, group)

    def policy_codec(self, role: str, space: Any, policy_id: str) -> Codec:
        if self.flattens[role]:  # the user asked for it
            codec = super().codec(role, space, None)
        else:
            codec = codec_for(role, space, self.needs[policy_id])
        layout = self.layouts.get(policy_id) if role == "observation" else None
        return codec if layout is None else PackedCodec(codec, space, layout)

    def group_of(self, agent: AgentID) -> str:
        """A policy whose model is like that of the agent's."""
        learners = (
            sorted(self.mapping.possible_answers(agent) & self.needs.keys())
            if self.has_groups
            else ()
        )
        return next(iter(learners or self.needs))

    def set_layouts(self, layouts: dict[str, Layout]) -> None:
        self.layouts = layouts
        vars(self).pop("has_groups", None)

    @functools.cached_property
    def has_groups(self) -> bool:  # type: ignore[override]
        return len({(needs, self.layouts.get(name)) for name, needs in self.needs.items()}) > 1

    def may_learn(self, agent: AgentID, spaces: Callable[[str], Any]) -> bool:
        if not (self.scripts and self.own_spaces):
            return not (self.scripts and self.is_always_scripted(agent))
        return any(
            all(own[role] == spaces(role) for role in own) for own in self.own_spaces.values()
        )

    def spaces_alone(self) -> Description:
        """An env with the first policy's spaces, for a sampler that takes the others from the config."""
        spaces = {
            f"{role}_space": own for role, own in next(iter(self.own_spaces.values())).items()
        }
        return (
            {**spaces, "possible_agents": list(self.agents) or ["agent"]}
            if self.multi_agent
            else spaces
        )

    def is_always_scripted(self, agent: AgentID) -> bool:
        answers = self.mapping.possible_answers(agent)
        return bool(answers) and answers <= self.scripts.keys()

    def new_cast(self, handle: SamplerHandle | None) -> EpisodeCast:
        def latest() -> PolicyMapping:
            """A sampler's own, which may be evaluation's or a later one than the config's."""
            found = handle.stack.mapping_in(handle.sampler) if handle else None
            return found if isinstance(found, PolicyMapping) else self.mapping

        return EpisodeCast(latest(), self.scripts, latest)
