"""What a view adds to observations: masks, and a central critic's state."""

from __future__ import annotations

from typing import Any

import numpy as np

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.source.dialects import ByAgent
from rlshim.errors import EnvError
from rlshim.helpers.misfit import Misfit
from rlshim.networks.layout import leaves_of
from rlshim.spaces.flat_observations import FlatCodec
from rlshim.spaces.packed import PackedCodec
from rlshim.weights.descriptions import running_stat


def flat_state(state: Any) -> Any:
    return np.concatenate([np.ravel(leaf) for leaf in leaves_of(state)]).astype(np.float32)


class Extras:
    """It is shown each step before the step's observations are encoded."""

    def __init__(self, view: Any) -> None:
        self._view = view
        self._everyone: dict[AgentID, FlatCodec] | None = None

    def look_at(self, observations: ByAgent, infos: ByAgent) -> None:
        self._observations, self._infos = observations, infos
        self._state: Any = None
        self.without_actions: set[AgentID] = set()  # their masks allow nothing

    def complete(
        self, agent: AgentID, codec: PackedCodec, observation: Any, encoded: Any, step: int
    ) -> None:
        layout = codec.layout
        try:
            if layout.choices and not codec.add_mask(encoded, observation, self._infos.get(agent)):
                self.without_actions.add(agent)
        except Misfit as misfit:
            raise self.error(
                agent, step, f"should have {misfit.expected}, but has {misfit.found}"
            ) from None
        if layout.state:
            if self._state is None:
                self._state = (
                    flat_state(self._view.env.state())
                    if layout.state_is_envs
                    else self._of_everyone()
                )
            if self._state.size != layout.state:
                raise EnvError(
                    f"Step {step} of {self._view._dialect.name}: state() has {self._state.size} "
                    f"entries, and had {layout.state} at first. Keep its size fixed."
                )
            encoded[layout.core : layout.core + layout.state] = self._state
        handle = self._view._handle
        if self._view._view_config.is_filtered and handle:
            vector = encoded if isinstance(encoded, np.ndarray) else codec.flat.encode(observation)
            for each in handle.stack.filters_of(handle.sampler, agent, vector):
                keep_signs(each, vector, codec.flags)

    def error(self, agent: AgentID, step: int, fault: str) -> EnvError:
        return EnvError(
            f"Agent {agent!r}, step {step} of {self._view._dialect.name}: its action mask {fault}. "
            "Correct the env, or turn masks off with environment(action_mask_key=None)."
        )

    def _of_everyone(self) -> Any:
        if self._everyone is None:
            self._everyone = self._view.flat_codecs()
        seen = self._observations
        return np.concatenate(
            [
                np.zeros(codec.size, np.float32)
                if seen.get(agent) is None
                else codec.encode(seen[agent])
                for agent, codec in self._everyone.items()
            ]
        )


def keep_signs(observation_filter: Any, vector: Any, flags: Any, *, updates: bool = True) -> None:
    """A filter subtracts the mean, so a 1 stays positive once the filter has seen a 0 there."""
    stat, (count, mean, _) = running_stat(observation_filter)
    if flags.size and (
        (updates and not getattr(stat, count)) or getattr(stat, mean)[flags].max() >= 1
    ):
        zeroed = vector.copy()
        zeroed[flags] = 0
        observation_filter(zeroed)
