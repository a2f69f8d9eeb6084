"""The single-agent env that RLlib sees."""

from __future__ import annotations

from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._codecs.backports import gym
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.specs import ROLES, SpaceMismatch, refuse_nan_in
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals
from rlshim._env.buffer import as_reward
from rlshim._env.declarations import declared
from rlshim._env.env_apis import FIVE_VALUES, SingleAgentApi, four_values_of_one
from rlshim._env.extras import Extras
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.handle import RunnerHandle
from rlshim._types import ALL, ONLY_AGENT, AgentID, ByAgent, Json, Space
from rlshim.errors import EnvError


class SingleAgentAdapter(Adapter, gym.Env):
    _env_api: SingleAgentApi

    def __init__(
        self, env_api: SingleAgentApi, adapter_config: AdapterConfig, handle: RunnerHandle | None
    ) -> None:
        Adapter.__init__(self, env_api, adapter_config, handle)
        self._env_api = env_api
        self._own_spaces, group = (
            list(map(self.own_space, ROLES)),
            adapter_config.group_of(ONLY_AGENT),
        )
        self._observations, self._actions = (
            adapter_config.codec(role, space, group) for role, space in zip(ROLES, self._own_spaces)
        )
        self.spec = getattr(self.env, "spec", None)  # RLlib recognises Atari games by it

    @property
    def observation_space(self) -> Space:
        return self._observations.space

    @property
    def action_space(self) -> Space:
        return self._actions.space

    def own_space(self, role: str, agent: AgentID = None) -> Space:
        with self._scope:
            space = declared(self._env_api.declarations, f"{role}_space")
        if space is None:
            raise EnvError(
                f"{self._env_api.name} has no {role}_space. Assign one in its constructor."
            )
        return self._adapter_config.padded(role, convert(space, f"The {role} space"))

    def player_of(self, agent: AgentID) -> tuple[str, bool, list[Space]]:
        return DEFAULT_POLICY, False, self._own_spaces

    def _reset(self, seed: int | None, options: object) -> object:
        observation, info = self._env_api.reset(self.seed_for_reset(seed), options)
        observation = self.begin(observation, info)
        return (observation, info) if FIVE_VALUES else observation

    def _step(self, action: Any) -> object:
        action = self.decode(action)
        step = self.observe(action, self._env_api.step(action))
        if self._adapter_config.render_env:
            self.render()
        return step if FIVE_VALUES else four_values_of_one(step)

    def begin(self, observation: Any, info: Json, *, records: bool = True) -> object:
        """An episode, from what the env's reset has returned."""
        self._totals = EpisodeTotals({ONLY_AGENT: info})
        self._totals.note_latest({ONLY_AGENT: observation}, {}, {})
        if self._extras:
            self._extras.start_episode()
        shown = self._show(observation, info)
        if self._extras:
            self._check_mask(self._extras)
        self._start_recording(records)
        if self._recording:
            self._recording.note(({ONLY_AGENT: observation}, {}, {}, {}, {ONLY_AGENT: info}))
        return shown

    def decode(self, given: Any) -> Any:
        try:
            action = self._actions.convert(given)
        except SpaceMismatch as mismatch:
            raise self._error(mismatch, given, "action", self._totals.length + 1) from None
        if self._extras:
            self._extras.note_action(ONLY_AGENT, given)
            action = self._extras.legal(ONLY_AGENT, action)
        if self._recording:
            self._recording.note_actions({ONLY_AGENT: action})
        return action

    def observe(self, action: Any, outcome: tuple[Any, ...]) -> tuple[Any, float, bool, bool, Json]:
        """From what the env's step has returned."""
        observation, reward, terminated, truncated, info = outcome
        config, totals, extras = self._adapter_config, self._totals, self._extras
        try:
            reward = as_reward(reward)
        except SpaceMismatch as mismatch:
            raise self._error(mismatch, reward, "reward", totals.length + 1) from None
        totals.add_alone(reward, info)
        if extras:
            extras.note_rewards({ONLY_AGENT: reward})
        if config.keeps_latest:
            totals.note_latest(
                {ONLY_AGENT: observation}, {ONLY_AGENT: action}, {ONLY_AGENT: reward}
            )
        ends_unseen = observation is None and (terminated or truncated)
        shown = totals.shown if ends_unseen else self._show(observation, info)
        truncated = (truncated or totals.length == config.max_steps) and not terminated
        totals.is_over = terminated or truncated
        self._runner_state.note_steps(1, 1)
        if extras:
            self._check_mask(extras)
        if self._recording:
            flags: tuple[ByAgent, ByAgent] = {ALL: terminated}, {ALL: truncated}
            self._recording.note(
                ({ONLY_AGENT: observation}, {ONLY_AGENT: reward}, *flags, {ONLY_AGENT: info})
            )
        return shown, reward, terminated, truncated, info

    def first_step(self) -> tuple[ByAgent, ByAgent]:
        """Observation and info, as the env gives them. Resets the env."""
        observation, info = self._env_api.reset()
        return {ONLY_AGENT: observation}, {ONLY_AGENT: info}

    def _show(self, observation: Any, info: object) -> object:
        codec, totals = self._observations, self._totals
        try:
            totals.shown = codec.convert(observation)
            if self._adapter_config.is_rlshims:
                refuse_nan_in(totals.shown)
        except SpaceMismatch as mismatch:
            raise self._error(mismatch, observation, "observation", totals.length) from None
        if self._extras and isinstance(codec, PackedCodec):
            self._extras.look_at({}, {ONLY_AGENT: info})
            self._extras.complete(ONLY_AGENT, codec, observation, totals.shown, totals.length)
        return totals.shown

    def _check_mask(self, extras: Extras) -> None:
        if extras.without_actions and not self._totals.is_over:
            fault = "allows nothing, though it is asked to act"
            raise extras.error(ONLY_AGENT, self._totals.length, fault)

    def _error(self, mismatch: SpaceMismatch, value: object, role: str, step: int) -> EnvError:
        error = self._mismatch(mismatch, role, f"Step {step}")
        if isinstance(getattr(self.env, "unwrapped", None), RLlibMultiAgentEnv):
            return EnvError(
                f"{error} This env runner takes any gym wrapper for a single-agent env. If it has "
                "several agents, register it with rlshim.register_env."
            )
        if role == "reward" and hasattr(value, "__len__"):
            return EnvError(
                f"{error} If that is one reward for each agent, say so: give RLlib "
                "`lambda config: rlshim.adapt(YourEnv(), multi_agent=True)`."
            )
        return error
