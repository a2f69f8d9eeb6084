"""Chooses, for each policy, the codecs that this release, stack, algorithm and model need."""

from __future__ import annotations

from typing import Any, Callable

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.view.config import ViewConfig
from rlshim.policies.mapping import PolicyMapping
from rlshim.settings.context import BuildContext
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head, action_codec
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.spaces.library import kind_of
from rlshim.stacks import STACKS
from rlshim.stacks.records import ModelNeeds, PolicyRequest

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
    head = Head(str(context), **_HEADS[context.algorithm])
    return STACKS[context.stack].model_needs(settings, policy_id, head, context)


def codec_for(role: str, space: Any, needs: ModelNeeds) -> Codec:
    if role == "action":
        return action_codec(space, needs.head) if needs.head else plain_codec(space, action=True)
    if needs.observations in STACKS:
        return STACKS[needs.observations].observation_codec(space, needs)
    if needs.observations == "vectors" and kind_of(space) in ("Dict", "Tuple"):
        return FlatCodec(space)
    return plain_codec(space)


class TrainingViewConfig(ViewConfig):
    """What the views of one algorithm do. Checkpoints hold it, so a new attribute needs a default."""

    keeps_totals = True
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
            name: (*each[:2], each.head and tuple(each.head)) for name, each in self.needs.items()
        }
        return {**vars(self), "needs": needs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        needs = {
            name: ModelNeeds(observations, has_filters, head and Head(*head))
            for name, (observations, has_filters, head) in state["needs"].items()
        }
        vars(self).update(state, needs=needs)

    def codec(self, role: str, space: Any, agent: AgentID) -> Codec:
        return self.policy_codec(role, space, self.group_of(agent))

    def policy_codec(self, role: str, space: Any, policy_id: str) -> Codec:
        if self.flattens[role]:  # the user asked `adapt` for it
            return super().codec(role, space, None)
        return codec_for(role, space, self.needs[policy_id])

    def group_of(self, agent: AgentID) -> str:
        """A policy whose model is like that of the agent's."""
        alike = len(set(self.needs.values())) == 1
        return next(iter(self.needs)) if alike else self.mapping(agent)

    def script_for(self, agent: AgentID) -> Callable[[Any], Any] | None:
        return self.scripts.get(self.mapping(agent)) if self.scripts else None
