"""`observation_filter="MeanStdFilter"` on the new stack, with one filter for each policy.

RLlib's own has one for each agent, and merges its runners wrongly.
"""

from __future__ import annotations

import math
from typing import Any, Mapping

import numpy as np
import tree
from ray.rllib.connectors.env_to_module import mean_std_filter
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim._files.descriptions import describe_filter
from rlshim._filters.filter import ObservationFilter, filter_for, filtered
from rlshim._filters.statistics import agent_key
from rlshim._releases.checkpoints import FILTERS_KEY
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._storing import stored
from rlshim._types import AgentID, Batch, Json, RLlibEpisode


@stored
class MeanStdFilter(mean_std_filter.MeanStdFilter):
    """It has the name of RLlib's class, under which checkpoints keep its state."""

    def __init__(self, *, multi_agent: bool = False, **kwargs: Any) -> None:
        kwargs["clip_by_value"] = math.inf  # as `observation_filter` has always been
        super().__init__(multi_agent=multi_agent, **kwargs)
        self.by_policy: dict[str, dict[str | None, ObservationFilter]] = {}
        self.frozen: set[str] = set()
        self._initial: dict[str | None, Json | None] = {None: None}  # statistics, by agent

    def filters_of(self, policy_id: str) -> dict[str | None, ObservationFilter]:
        if policy_id not in self.by_policy:
            self.load(policy_id, self._initial)
        return self.by_policy[policy_id]

    def load(self, policy_id: str, statistics: Mapping[str | None, Json | None]) -> None:
        self.by_policy[policy_id] = {agent: ObservationFilter(x) for agent, x in statistics.items()}

    def __call__(self, *, episodes: list[RLlibEpisode], **kwargs: Any) -> Batch:
        for episode in self.single_agent_episode_iterator(episodes):
            policy_id = episode.module_id or DEFAULT_POLICY
            chosen = filter_for(self.filters_of(policy_id), episode.agent_id)
            update = self._update_stats and policy_id not in self.frozen
            normalised = filtered(chosen, episode.get_observations(indices=-1), update)
            episode.set_observations(at_indices=-1, new_data=normalised)
            episode.observation_space = self.observation_space
        return kwargs["batch" if "batch" in kwargs else "data"]

    def get_state(self, *args: object, **kwargs: object) -> Json:
        by_policy = self.by_policy.items()
        return {FILTERS_KEY: {p: {a: x.state() for a, x in own.items()} for p, own in by_policy}}

    def set_state(self, state: Json) -> None:
        """Some releases hand a connector the state of its neighbour."""
        if any(isinstance(each, dict) and "running_stats" in each for each in state.values()):
            self._initial = {agent_key(a): self._older_statistics(a, x) for a, x in state.items()}
            self.by_policy.clear()
        for policy_id, states in state.get(FILTERS_KEY, {}).items():
            own = self.filters_of(policy_id)
            self.by_policy[policy_id] = own = {a: own.get(a) or ObservationFilter() for a in states}
            for agent, each in own.items():
                each.take(states[agent], overrules=True)

    def merge_states(self, states: list[Json]) -> Json:
        for state in states:
            for policy_id, theirs in state.get(FILTERS_KEY, {}).items():
                for agent, each in self.filters_of(policy_id).items():
                    is_new = not each.running_stats.num_pushes
                    if agent in theirs:
                        each.take(theirs[agent], overrules=is_new and bool(theirs[agent]["origin"]))
        return self.get_state()

    def _older_statistics(self, agent: AgentID, state: Json) -> Json | None:
        """Formats 1 and 2 have a filter for each agent, and format 1 has statistics for each leaf."""
        stats = state["running_stats"]
        if "parts" not in state:
            space = self.input_observation_space
            leaves = tree.flatten(
                get_base_struct_from_space(space[agent] if self._multi_agent else space)
            )
            stats = [each for each, leaf in zip(stats, leaves) if np.dtype(leaf.dtype).kind == "f"]
        saved = [describe_filter({**state, "running_stats": each}) for each in stats]
        if not saved:
            return None
        return {
            **saved[0],
            **{x: np.hstack([np.ravel(s[x]) for s in saved]) for x in ("mean", "squares")},
        }
