"""The single-agent env that RLlib sees."""

from __future__ import annotations

from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim._codecs.backports import gym
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.observations import PackedCodec
from rlshim._codecs.specs import ROLES, SpaceMismatch
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import AdapterConfig, EpisodeTotals
from rlshim._env.buffer import as_reward
from rlshim._env.declarations import declared
from rlshim._env.env_apis import FIVE_VALUES, SingleAgentApi, four_values_of_one
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import RunnerHandle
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
        self._steps = 0
        self.spec = getattr(self.env, "spec", None)  # RLlib recognises Atari games by it

    @property
    def observation_space(self) -> Space:
        return self._observations.space

    @property
    def action_space(self) -> Space:
        return self._actions.space

    def own_space(self, role: str, agent: AgentID = None) -> Space:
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
        self._steps, self._totals = 0, EpisodeTotals({ONLY_AGENT: info})
        self._totals.note_latest({ONLY_AGENT: observation}, {}, {})
        if self._extras:
            self._extras.start_episode()
        shown = self._show(observation, info)
        self._check_mask()
        self._start_recording(records)
        if self._recording:
            self._recording.note(({ONLY_AGENT: observation}, {}, {}, {}, {ONLY_AGENT: info}))
        return shown

    def decode(self, given: Any) -> Any:
        self._steps += 1
        action = self._translate(self._actions.convert, given, "action")
        if self._extras:
            self._extras.note_action(ONLY_AGENT, given)
            action = self._extras.legal(ONLY_AGENT, action)
        if self._recording:
            self._recording.note_actions({ONLY_AGENT: action})
        return action

    def observe(self, action: Any, outcome: tuple[Any, ...]) -> tuple[Any, float, bool, bool, Json]:
        """From what the env's step has returned."""
        observation, reward, terminated, truncated, info = outcome
        reward, config = self._translate(as_reward, reward, "reward"), self._adapter_config
        if self._extras:
            self._extras.note_rewards({ONLY_AGENT: reward})
        if config.keeps_latest:
            self._totals.note_latest(
                {ONLY_AGENT: observation}, {ONLY_AGENT: action}, {ONLY_AGENT: reward}
            )
        ends_unseen = observation is None and (terminated or truncated)
        shown = self._shown if ends_unseen else self._show(observation, info)
        self._totals.add((ONLY_AGENT,), {ONLY_AGENT: reward}, {ONLY_AGENT: info})
        truncated = (truncated or self._steps == config.max_steps) and not terminated
        self._totals.is_over = terminated or truncated
        self._runner_state.count_step(1)
        self._check_mask()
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
        codec = self._observations
        self._shown = self._translate(codec.convert, observation, "observation")
        if self._extras and isinstance(codec, PackedCodec):
            self._extras.look_at({}, {ONLY_AGENT: info})
            self._extras.complete(ONLY_AGENT, codec, observation, self._shown, self._steps)
        return self._shown

    def _check_mask(self) -> None:
        if self._extras and self._extras.without_actions and not self._totals.is_over:
            raise self._extras.error(
                ONLY_AGENT, self._steps, "allows nothing, though it is asked to act"
            )

    def _translate(self, translate: Any, value: object, role: str) -> Any:
        try:
            return translate(value)
        except SpaceMismatch as mismatch:
            error = self._mismatch(mismatch, role, f"Step {self._steps}")
            if isinstance(getattr(self.env, "unwrapped", None), RLlibMultiAgentEnv):
                error = EnvError(
                    f"{error} This env runner takes any gym wrapper for a single-agent env. If it has "
                    "several agents, register it with rlshim.register_env."
                )
            elif role == "reward" and hasattr(value, "__len__"):
                error = EnvError(
                    f"{error} If that is one reward for each agent, say so: give RLlib "
                    "`lambda config: rlshim.adapt(YourEnv(), multi_agent=True)`."
                )
            raise error from None
