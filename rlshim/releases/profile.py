"""The table of named behaviours: in which releases RLlib does what."""

from __future__ import annotations

from typing import overload

from rlshim.releases.span import Span
from rlshim.releases.table import RELEASES, Release, describe, release_for


class Behaviour:
    """A yes or no on a `Profile`; on the class, the releases where it is yes."""

    def __init__(self, releases: str) -> None:
        self._span = Span(releases)

    @overload
    def __get__(self, profile: None, owner: type) -> Behaviour: ...
    @overload
    def __get__(self, profile: Profile, owner: type) -> bool: ...
    def __get__(self, profile: Profile | None, owner: type) -> Behaviour | bool:
        return self if profile is None else profile.release.minor in self._span

    def __str__(self) -> str:
        return describe([release for release in RELEASES if release.minor in self._span])


class Profile:
    """What one Ray does. The suite probes every behaviour on the real release."""

    def __init__(self, version: str) -> None:
        self.version = version
        self.release: Release = release_for(version)

    # Environments

    # gymnasium in place of gym: reset() gives infos too, and step() tells truncation apart.
    five_value_step = Behaviour("2.3-")
    # The old stack accepts a "__common__" entry in the infos.
    common_info = Behaviour("2.4-")
    # The old stack takes each policy's spaces from a Dict keyed by agent.
    infers_keyed_spaces = Behaviour("2.0-")
    # The old stack calls float() on agent ids, and is not prepared for a tuple.
    floats_agent_ids = Behaviour("2.3-2.6")
    # The new stack keeps the pending action of an idle agent when it cuts an episode.
    cut_keeps_idle_agents = Behaviour("2.41-")
    # The new stack crashes if it cuts an episode in the step in which an idle agent ends.
    cut_trips_on_idle_ending = Behaviour("2.41-2.57")

    # API stacks

    # RLModule, Learner and a multi-agent EnvRunner work together.
    new_stack = Behaviour("2.10-")

    @property
    def space_library(self) -> str:
        return "gymnasium" if self.five_value_step else "gym"


def profile_for(version: str) -> Profile:
    """The profile of a Ray version, installed or not. Unknown newer ones get the newest."""
    return Profile(version)
