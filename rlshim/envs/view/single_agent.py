"""The single-agent env that RLlib sees."""

from __future__ import annotations

from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim.envs.source.declarations import declared
from rlshim.envs.source.dialects import ONLY_AGENT, ByAgent, SingleAgentDialect
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.episode_totals import EpisodeTotals
from rlshim.envs.view.ledger import as_reward
from rlshim.envs.view.older_forms import FIVE_VALUES, four_values_of_one
from rlshim.errors import EnvError
from rlshim.helpers.misfit import Misfit
from rlshim.spaces.codecs import Codec
from rlshim.spaces.convert import convert
from rlshim.spaces.library import gym
from rlshim.spaces.packed import PackedCodec
from rlshim.spaces.roles import ROLES
from rlshim.stacks.sampler_handle import SamplerHandle


class SingleAgentView(View, gym.Env):
    _dialect: SingleAgentDialect

    def __init__(
        self, dialect: SingleAgentDialect, view_config: ViewConfig, handle: SamplerHandle | None
    ) -> None:
        View.__init__(self, dialect, view_config, handle)
        self._dialect = dialect
        self._observations, self._actions = (self._make_codec(role) for role in ROLES)
        self._steps = 0
        self.spec = getattr(self.env, "spec", None)  # RLlib recognises Atari games by it

    @property
    def observation_space(self) -> Any:
        return self._observations.space

    @property
    def action_space(self) -> Any:
        return self._actions.space

    def own_space(self, role: str, agent: Any = None) -> Any:
        space = declared(self.env, f"{role}_space")
        if space is None:
            raise EnvError(
                f"{self._dialect.name} has no {role}_space. Assign one in its constructor."
            )
        return convert(space, f"The {role} space")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self._dialect.reset(self.seed_for_reset(seed), options)
        self._steps, self._totals = 0, EpisodeTotals({ONLY_AGENT: info})
        observation = self._show(observation, info)
        self._check_mask()
        return (observation, info) if FIVE_VALUES else observation

    def step(self, action: Any) -> Any:
        self._steps += 1
        action = self._translate(self._actions.decode, action, "action")
        observation, reward, terminated, truncated, info = self._dialect.step(action)
        reward = self._translate(as_reward, reward, "reward")
        ends_unseen = observation is None and (terminated or truncated)
        observation = self._shown if ends_unseen else self._show(observation, info)
        self._totals.add((ONLY_AGENT,), {ONLY_AGENT: reward}, {ONLY_AGENT: info})
        truncated = (truncated or self._steps == self._view_config.max_steps) and not terminated
        self._totals.is_over = terminated or truncated
        self._journal.steps += 1
        self._check_mask()
        if self._view_config.clip_rewards:
            reward = self._clipped(reward)
        if self._view_config.render_env:
            self.render()
        step = observation, reward, terminated, truncated, info
        return step if FIVE_VALUES else four_values_of_one(step)

    def first_step(self) -> tuple[ByAgent, ByAgent]:
        """Observation and info, as the env gives them. Resets the env."""
        observation, info = self._dialect.reset()
        return {ONLY_AGENT: observation}, {ONLY_AGENT: info}

    def _show(self, observation: Any, info: Any) -> Any:
        codec = self._observations
        self._shown = self._translate(codec.encode, observation, "observation")
        if self._extras and isinstance(codec, PackedCodec):
            self._extras.look_at({}, {ONLY_AGENT: info})
            self._extras.complete(ONLY_AGENT, codec, observation, self._shown, self._steps)
        return self._shown

    def _check_mask(self) -> None:
        if self._extras and self._extras.without_actions and not self._totals.is_over:
            raise self._extras.error(
                ONLY_AGENT, self._steps, "allows nothing, though it is asked to act"
            )

    def _make_codec(self, role: str) -> Codec:
        return self._view_config.codec(
            role, self.own_space(role), self._view_config.group_of(ONLY_AGENT)
        )

    def _translate(self, translate: Any, value: Any, role: str) -> Any:
        try:
            return translate(value)
        except Misfit as misfit:
            error = self._misfit(misfit, role, f"Step {self._steps}")
            if isinstance(getattr(self.env, "unwrapped", None), RLlibMultiAgentEnv):
                error = EnvError(
                    f"{error} This sampler takes any gym wrapper for a single-agent env. If it has "
                    "several agents, register it with rlshim.register_env."
                )
            elif role == "reward" and hasattr(value, "__len__"):
                error = EnvError(
                    f"{error} If that is one reward for each agent, say so: give RLlib "
                    "`lambda config: rlshim.adapt(YourEnv(), multi_agent=True)`."
                )
            raise error from None
