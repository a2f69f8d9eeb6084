"""Chooses, for each policy, the codecs that this release, stack, algorithm and model need."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from rlshim.envs.declarations import AgentID
from rlshim.envs.plan import ViewPlan
from rlshim.spaces.codecs import Codec, plain_codec
from rlshim.spaces.flat_actions import Head, action_codec
from rlshim.spaces.flat_observations import FlatCodec, FloatCodec, leaf_codecs, no_encoding
from rlshim.spaces.library import kind_of
from rlshim.training.policies import PolicyMapping
from rlshim.training.target import PROFILE, Target

_PRESET_IMAGES = {(10, 10), (42, 42), (84, 84), (96, 96)}  # every release has filters for these


class ModelNeeds(NamedTuple):
    """How one policy's model takes observations, and what it can emit."""

    # "old" or "new": as that stack's default model; "own": as they are; "vectors": as they are,
    # but anything nested must pass the replay buffer as a vector
    observations: str
    has_filters: bool
    head: Head | None  # None: the user's own


def head_of(target: Target) -> Head | None:
    name = f"{target.algorithm} on the {target.stack} API stack of Ray {PROFILE.version}"
    if target.algorithm == "DQN":
        return Head(name, multi_discrete=False, box=False, nested=False)
    if target.algorithm == "SAC":
        discrete = not target.is_new or PROFILE.discrete_sac
        return Head(name, discrete=discrete, multi_discrete=False, nested=False)
    if target.algorithm in ("PPO", "APPO", "IMPALA"):
        return Head(name, nested=not target.is_new or PROFILE.nested_actions)
    return None


def codec_for(role: str, space: Any, needs: ModelNeeds) -> Codec:
    if role == "action":
        return action_codec(space, needs.head) if needs.head else plain_codec(space, action=True)
    plain = plain_codec(space)
    if needs.observations == "vectors" and kind_of(space) in ("Dict", "Tuple"):
        return FlatCodec(space)
    if needs.observations == "new":
        if not (_is_vector(space) or _is_image(space, needs)):
            return FlatCodec(space)
        return plain if np.dtype(space.dtype) in (np.float32, np.float64) else FloatCodec(space)
    if needs.observations == "old":
        for path, leaf in leaf_codecs(plain):
            kind = kind_of(leaf.space)
            if kind in ("Graph", "OneOf", "Sequence", "Text"):
                raise no_encoding("observation", path, leaf.space, "which has no fixed size")
        if not all(_old_model_takes(leaf.space, needs) for _, leaf in leaf_codecs(plain)):
            return FlatCodec(space)
    return plain


def _is_vector(space: Any) -> bool:
    return kind_of(space) == "Box" and len(space.shape) == 1


def _is_image(space: Any, needs: ModelNeeds) -> bool:
    if kind_of(space) != "Box" or len(space.shape) != 3:
        return False
    return needs.has_filters or tuple(space.shape[:2]) in _PRESET_IMAGES


def _old_model_takes(leaf: Any, needs: ModelNeeds) -> bool:
    kind = kind_of(leaf)
    if kind in ("Box", "MultiDiscrete"):
        return len(leaf.shape) == 1 or _is_image(leaf, needs)
    return kind not in ("MultiBinary", "Simplex")


class TrainingPlan(ViewPlan):
    keeps_tally = True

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
