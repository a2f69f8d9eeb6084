"""The plain values that pass between a stack and the rest of rlshim."""

from __future__ import annotations

from typing import Any, Hashable, NamedTuple

from rlshim.releases import settings
from rlshim.spaces.flat_actions import Head

DEFAULT_POLICY = settings.DEFAULT_POLICY


class ViewRules(NamedTuple):
    """How a multi-agent view must look to the sampler that takes its steps."""

    hold: str | None = None  # whose ending waits until the episode is over: "all" or "idle"
    needs_agent_spaces: bool = False  # keyed by agent, and none missing
    looks_through_wrappers: bool = False  # to tell a multi-agent env from a single-agent one
    refuses_wrappers: bool = False  # it wants several agents, and takes a wrapper for one
    flags_truncation_once: bool = False  # under "__all__" alone
    disguises_tuples: bool = False
    fragments_can_trip: bool = False
    idling_is_unsafe: bool = False
    joining_is_unsafe: bool = False


class ModelNeeds(NamedTuple):
    """How one policy's model takes observations, and what it can emit."""

    # A stack's name: as its default model does. "flat": as one vector. "own": as they are.
    # "vectors": as they are, but
    # anything nested must pass the replay buffer as a vector.
    observations: str
    has_filters: bool
    head: Head | None  # None: the user's own
    all_presets: bool = (
        False  # for images; checkpoints of format 1 knew only those of every release
    )


class PolicyRequest(NamedTuple):
    """One policy as the user asked for it."""

    overrides: dict[str, Any]
    policy_class: type | None = None
    observation_space: Any = None
    action_space: Any = None


class BufferRequest(NamedTuple):
    """One of RLlib's own replay buffers. `priorities` is None for uniform replay."""

    capacity: int
    priorities: dict[str, float] | None
    options: dict[str, Any]  # further keywords of its class


class Row(NamedTuple):
    """One transition of a training batch. The old stack numbers its agents."""

    episode: str
    agent: Hashable
    reward: float
    ends: bool
