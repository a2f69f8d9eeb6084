"""`observation_filter="MeanStdFilter"` on the new stack. RLlib's own merges its runners wrongly."""

from __future__ import annotations

import copy
import math
from typing import Any, Hashable, Iterator

import numpy as np
import tree
from ray.rllib.connectors.env_to_module import mean_std_filter
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from rlshim.spaces.library import kind_of
from rlshim.stacks.new.moments import SharedFilter
from rlshim.weights.descriptions import agent_key, describe_filter


class ObservationFilter(SharedFilter):
    """For one agent. The Boxes of real numbers in a nested observation lie end to end."""

    def __init__(self, structure: Any) -> None:
        self._is_nested = tree.is_nested(structure)
        self.reals = {
            path: leaf
            for path, leaf in tree.flatten_with_path(structure)
            if kind_of(leaf) == "Box" and np.dtype(leaf.dtype).kind == "f"
        }
        sizes = [int(np.prod(leaf.shape)) for leaf in self.reals.values()]
        self._edges = np.cumsum(sizes)[:-1]
        self.positions = [
            i for i, (p, _) in enumerate(tree.flatten_with_path(structure)) if p in self.reals
        ]
        super().__init__(tuple(structure.shape) if () in self.reals else (sum(sizes),))

    def __call__(self, observation: Any, update: bool = True) -> Any:
        if not self.reals:
            return observation
        if not self._is_nested:
            return super().__call__(observation, update).astype(self.reals[()].dtype)
        leaves = tree.flatten(observation)
        joined = np.concatenate([np.ravel(leaves[i]) for i in self.positions])
        pieces = np.split(super().__call__(joined, update), self._edges)
        for i, space, piece in zip(self.positions, self.reals.values(), pieces):
            leaves[i] = piece.reshape(space.shape).astype(space.dtype)
        return tree.unflatten_as(observation, leaves)

    def fits(self, observation: Any) -> bool:
        shapes = {path: np.shape(leaf) for path, leaf in tree.flatten_with_path(observation)}
        return all(shapes.get(path) == leaf.shape for path, leaf in self.reals.items())

    def take(self, state: dict[str, Any], *, overrules: bool) -> None:
        if "parts" in state:
            super().take(state, overrules=overrules)
        elif self.reals:  # as RLlib's own filter wrote it, into checkpoints of format 1
            stats = [{"running_stats": state["running_stats"][i]} for i in self.positions]
            saved = [describe_filter(each) for each in stats]
            joined = (np.hstack([np.ravel(x[name]) for x in saved]) for name in ("mean", "squares"))
            self.load(saved[0]["count"], *joined)


class MeanStdFilter(mean_std_filter.MeanStdFilter):
    """It has the name of RLlib's class, under which checkpoints keep its state."""

    _filters: Any

    def __init__(self, *, multi_agent: bool = False, **kwargs: Any) -> None:
        kwargs["clip_by_value"] = math.inf  # as `observation_filter` has always been
        super().__init__(multi_agent=multi_agent, **kwargs)
        self.frozen: dict[str, dict[Hashable, ObservationFilter]] = {}  # by policy, then by agent

    @property
    def filters(self) -> dict[Hashable, ObservationFilter]:
        if self._filters is None:
            self._init_new_filters()
        return self._filters

    def _init_new_filters(self) -> None:
        space = self.input_observation_space
        spaces = space.spaces if self._multi_agent else {None: space}
        self._filters = {
            agent: ObservationFilter(get_base_struct_from_space(each))
            for agent, each in spaces.items()
        }

    def filter_for(self, agent: Hashable, observation: Any) -> ObservationFilter:
        """An agent that the env did not declare shares the filter of the first that is like it."""
        return self.filters.get(agent) or next(
            f for f in self.filters.values() if f.fits(observation)
        )

    def freeze(self, policy_id: str, agents: list[Any]) -> None:
        """`agents` are named as checkpoints name them."""
        own = {agent: each for agent, each in self.filters.items() if agent_key(agent) in agents}
        self.frozen[policy_id] = copy.deepcopy(own)

    def __call__(self, *, episodes: list[Any], **kwargs: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes):
            seen = episode.get_observations(indices=-1)
            frozen = self.frozen.get(episode.module_id)
            if frozen:
                normalised = (frozen.get(episode.agent_id) or next(iter(frozen.values())))(
                    seen, False
                )
            else:
                normalised = self.filter_for(episode.agent_id, seen)(seen, self._update_stats)
            episode.set_observations(at_indices=-1, new_data=normalised)
            episode.observation_space = self.observation_space
        return kwargs["batch" if "batch" in kwargs else "data"]

    def get_state(self, *args: Any, **kwargs: Any) -> dict[Hashable, Any]:
        return {agent: each.state() for agent, each in self.filters.items()}

    def set_state(self, state: dict[Hashable, Any]) -> None:
        for each, saved in self._paired(state):
            each.take(saved, overrules=True)

    def merge_states(self, states: list[dict[Hashable, Any]]) -> dict[Hashable, Any]:
        for state in states:
            for each, saved in self._paired(state):
                each.take(
                    saved, overrules=not each.running_stats.num_pushes and bool(saved["origin"])
                )
        return self.get_state()

    def _paired(self, state: dict[Hashable, Any]) -> Iterator[tuple[ObservationFilter, Any]]:
        """Some releases hand a connector the state of its neighbour."""
        return ((each, state[agent]) for agent, each in self.filters.items() if agent in state)
