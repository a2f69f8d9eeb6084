"""What an adapter puts behind an observation: a mask, a critic's state, the last action and reward."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from rlshim._codecs.conversions import Codec
from rlshim._codecs.masks import allows_an_action, made_legal
from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.previous import previous_entries
from rlshim._codecs.specs import Layout, SpaceMismatch, flat_state
from rlshim._env.buffer import as_reward
from rlshim._filters.statistics import keep_signs
from rlshim._stacks.corrections import Correction
from rlshim._types import AgentID, Array, ByAgent
from rlshim.errors import EnvError


class Extras:
    """It is shown each step before the step's observations are encoded."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self._everyone: dict[AgentID, Codec] | None = None
        self.rng = np.random.default_rng()
        layouts = adapter._adapter_config.layouts.values()
        self._looks_back = any(x.previous_action or x.previous_reward for x in layouts)
        self.start_episode()

    def start_episode(self) -> None:
        self._actions: ByAgent = {}  # each agent's latest, as RLlib gave it
        self._earned: ByAgent = {}  # since then
        self._masked: set[AgentID] = set()  # their models are to obey the mask that they were shown

    def start_life(self, agent: AgentID) -> None:
        self._actions.pop(agent, None)
        self._earned.pop(agent, None)

    def note_action(self, agent: AgentID, action: object) -> None:
        if agent in self._masked:
            self._adapter._runner_state.needed.add(Correction.MASKS)
        if self._looks_back:
            self._actions[agent], self._earned[agent] = action, 0.0

    def note_rewards(self, rewards: ByAgent) -> None:
        for agent in self._earned.keys() & rewards.keys():
            with contextlib.suppress(SpaceMismatch):  # the adapter goes on to report it
                self._earned[agent] += as_reward(rewards[agent])

    def look_at(self, observations: ByAgent, infos: ByAgent) -> None:
        self._observations, self._infos = observations, infos
        self._state: Any = None
        self.without_actions: set[AgentID] = set()  # their masks allow nothing
        self._to_enforce: dict[AgentID, tuple[Array, Layout]] = {}

    def legal(self, agent: AgentID, action: object) -> object:
        """For a model that cannot obey a mask. To it, a forbidden move means a random legal one."""
        known = self._to_enforce.get(agent)
        return made_legal(action, *known, self.rng) if known else action

    def complete(
        self, agent: AgentID, codec: PackedCodec, observation: Any, encoded: Array, step: int
    ) -> None:
        layout = codec.layout
        try:
            mask = (
                codec.add_mask(encoded, observation, self._infos.get(agent))
                if layout.choices
                else None
            )
        except SpaceMismatch as mismatch:
            raise self.error(
                agent, step, f"should have {mismatch.expected}, but has {mismatch.found}"
            ) from None
        if mask is not None and not allows_an_action(mask, layout.choices):
            self.without_actions.add(agent)
        if layout.redraws:
            if mask is not None:
                self._to_enforce[agent] = mask, layout
            return
        if mask is not None:
            self._masked.add(agent)
        if layout.state:
            if self._state is None:
                self._state = (
                    flat_state(self._adapter.env.state())
                    if layout.state_is_envs
                    else self._of_everyone()
                )
            if self._state.size != layout.state:
                raise EnvError(
                    f"Step {step} of {self._adapter._env_api.name}: state() has {self._state.size} "
                    f"entries, and had {layout.state} at first. Keep its size fixed."
                )
            encoded[layout.core : layout.core + layout.state] = self._state
        if layout.previous_action or layout.previous_reward:
            before = self._actions.get(agent), self._earned.get(agent, 0.0)
            encoded[layout.previous] = previous_entries(layout, *before)
        self.keep_signs(codec, observation, encoded)

    def keep_signs(self, codec: PackedCodec, observation: Any, encoded: Array) -> None:
        handle = self._adapter._handle
        if self._adapter._adapter_config.is_filtered and handle:
            vector = encoded if isinstance(encoded, np.ndarray) else codec.flat.convert(observation)
            for each in handle.stack.runner.filters_of_shape(handle.runner, vector.shape):
                keep_signs(each, vector, codec.flags)

    def error(self, agent: AgentID, step: int, fault: str) -> EnvError:
        return EnvError(
            f"Agent {agent!r}, step {step} of {self._adapter._env_api.name}: its action mask {fault}. "
            "Correct the env, or turn masks off with environment(action_mask_key=None)."
        )

    def _of_everyone(self) -> Array:
        if self._everyone is None:
            self._everyone = self._adapter.flat_codecs()
        seen = self._observations
        return np.concatenate(
            [
                np.zeros(codec.space.shape, np.float32)
                if seen.get(agent) is None
                else codec.convert(seen[agent])
                for agent, codec in self._everyone.items()
            ]
        )
