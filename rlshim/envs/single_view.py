"""The single-agent env that RLlib sees."""

from __future__ import annotations

from typing import Any

from rlshim.envs.declarations import ROLES, declared
from rlshim.envs.dialects import TIME_LIMIT, SingleAgentDialect
from rlshim.envs.ledger import as_reward
from rlshim.envs.plan import ViewPlan
from rlshim.envs.tally import Tally
from rlshim.envs.view import FIVE_VALUES, View
from rlshim.errors import EnvError
from rlshim.spaces.codecs import Codec, Misfit
from rlshim.spaces.convert import convert
from rlshim.spaces.library import gym

ONLY_AGENT = "agent0"  # the old stack's name for it


class SingleAgentView(View, gym.Env):
    def __init__(self, dialect: SingleAgentDialect, plan: ViewPlan) -> None:
        View.__init__(self, dialect, plan)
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
        observation, info = self._dialect.reset(self._seed_for_reset(seed), options)
        self._steps, self._tally = 0, Tally({ONLY_AGENT: info})
        observation = self._show(observation)
        return (observation, info) if FIVE_VALUES else observation

    def step(self, action: Any) -> Any:
        self._steps += 1
        self._uncounted.steps += 1
        action = self._translate(self._actions.decode, action, "action")
        observation, reward, terminated, truncated, info = self._dialect.step(action)
        ends_unseen = observation is None and (terminated or truncated)
        observation = self._shown if ends_unseen else self._show(observation)
        reward = self._translate(as_reward, reward, "reward")
        self._tally.add((ONLY_AGENT,), {ONLY_AGENT: reward}, {ONLY_AGENT: info})
        truncated = (truncated or self._steps == self._plan.max_steps) and not terminated
        if FIVE_VALUES:
            return observation, reward, terminated, truncated, info
        if truncated:
            info[TIME_LIMIT] = True
        return observation, reward, terminated or truncated, info

    def _show(self, observation: Any) -> Any:
        self._shown = self._translate(self._observations.encode, observation, "observation")
        return self._shown

    def _make_codec(self, role: str) -> Codec:
        return self._plan.codec(role, self.own_space(role), ONLY_AGENT)

    def _translate(self, translate: Any, value: Any, role: str) -> Any:
        try:
            return translate(value)
        except Misfit as misfit:
            raise self._misfit(misfit, role, f"Step {self._steps}") from None
