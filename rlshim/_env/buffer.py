"""One episode's accounts: what the env has said, and what RLlib has yet to be told.

RLlib keeps a reward only if it comes with the observation that follows the agent's action. So
rewards and infos wait here for that observation, and every agent that acted gets a last one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Callable, NamedTuple

import numpy as np

from rlshim._codecs.specs import SpaceMismatch
from rlshim._types import ALL, COMMON, AgentID, ByAgent, Step

PATIENCE = 10_000  # steps that may pass with nobody asked, or with an ending held back


class Problem(NamedTuple):
    kind: str
    agent: AgentID
    step: int
    found: str
    fix: str
    fatal: bool = False

    def __str__(self) -> str:
        if self.agent is None:
            return f"Step {self.step}: {self.found}. {self.fix}."
        return f"Agent {self.agent!r}, step {self.step}: {self.found}. {self.fix}."


class _Ending(NamedTuple):
    observation: Any
    truncated: bool
    step: int


def as_reward(reward: Any) -> float:
    """A finite Python float; None counts as 0."""
    if type(reward) is not float:
        value = np.asarray(0.0 if reward is None else reward)
        if value.size != 1 or value.dtype.kind not in "biuf":
            if not hasattr(reward, "denominator"):  # a Fraction is a number to all but NumPy
                raise SpaceMismatch("one number", f"{reward!r:.80}")
        reward = float(value.item())
    if not math.isfinite(reward):
        raise SpaceMismatch("a finite number", str(reward))
    return reward


def are_finite_floats(rewards: ByAgent) -> bool:
    """The usual case, which needs no call of `as_reward` for each agent."""
    return set(map(type, rewards.values())) <= {float} and math.isfinite(sum(rewards.values()))


class TransitionBuffer:
    """While it `holds`, each last transition waits until the episode is over, for late rewards."""

    def __init__(
        self,
        encode: Callable[[AgentID, Any], Any],
        report: Callable[[Problem], None],
        *,
        possible_agents: frozenset[AgentID],
        holds: bool = True,
    ) -> None:
        self._encode, self._report = encode, report
        self.possible_agents, self.holds = possible_agents, holds
        self.step = -1  # the reset is step 0
        self.emitted = 0
        self.over = self.was_cut = False
        self.overrules_env = False  # all agents have ended, and the env says that it goes on
        self.ended_an_agent = self.ended_an_idle_agent = False  # in the last emitted step
        self.only_newcomers = False  # the last emitted step closed no transition
        self.asked: ByAgent = {}  # observations that wait for an action
        self.living: ByAgent = {}  # the last observation of each agent that RLlib knows
        self.held: dict[AgentID, _Ending] = {}
        self.ended: set[AgentID] = set()
        self.final: set[AgentID] = set()  # no late reward can come for these, so they need not wait
        self.rewarded: set[AgentID] = set()  # if only with a 0
        self._owed: dict[AgentID, float] = {}
        self._first_rewarded: dict[AgentID, int] = {}
        self._infos: ByAgent = {}
        self._last_emitted: ByAgent = {}

    def record(self, step: Step, *, time_is_up: bool = False) -> None:
        observations, rewards, terminateds, truncateds, infos = step
        self.step += 1
        self._record_rewards(rewards)
        if infos:
            self._record_infos(infos)

        # True for truncation. An agent's own flag overrules "__all__", and termination wins a tie.
        endings: dict[AgentID, bool] = {}
        for flags, truncated in ((truncateds, True), (terminateds, False)):
            for agent, flag in flags.items():
                if flag:
                    endings[agent] = truncated
        if time_is_up:
            endings.setdefault(ALL, True)
        self.over = ALL in endings
        if self.over:
            endings = {**dict.fromkeys(self.living, endings[ALL]), **endings}

        for agent, observation in observations.items():
            if observation is None:
                continue
            if agent in self.ended:
                if agent not in endings and not self.over:
                    self._report_comeback(agent)
            elif agent in endings or self.over:
                if agent in self.living:
                    self.living[agent] = self._encode(agent, observation)
            else:
                self.asked[agent] = self._encode(agent, observation)

        for agent, truncated in endings.items():
            if agent in self.living:
                self.held[agent] = _Ending(self.living.pop(agent), truncated, self.step)
                self.ended.add(agent)
                if not (self.living or self.asked or self.over):
                    silent = ALL not in (truncateds if truncated else terminateds)
                    everyone = self.possible_agents and self.possible_agents <= self.ended
                    self.over = bool(silent or everyone)
                    self.overrules_env = self.over and not silent
        if self.over:
            self._report_unclaimed()

    def emit(self) -> Step:
        """What RLlib is told now. Call it when an agent is asked or the episode is over."""
        observations, self.asked = self.asked, {}
        owed, living = self._owed, self.living
        # A first observation closes no transition, so an early reward waits for the second.
        rewards = {
            agent: owed.pop(agent, 0.0) if agent in living else 0.0 for agent in observations
        }
        terminateds = dict.fromkeys(observations, False)
        truncateds = terminateds.copy()
        released = self._release() if self.held else {}
        self.only_newcomers = not released and living.keys().isdisjoint(observations)
        living.update(observations)
        self.ended_an_agent = bool(released)
        self.ended_an_idle_agent = not released.keys() <= self._last_emitted.keys()
        self._last_emitted, self.emitted = rewards, self.emitted + 1
        for agent, ending in released.items():
            observations[agent] = ending.observation
            rewards[agent] = owed.pop(agent, 0.0)
            terminateds[agent], truncateds[agent] = not ending.truncated, ending.truncated
        # RLlib adds "__all__" to each agent's flags, and only termination stops bootstrapping.
        truncateds[ALL] = self.over and any(truncateds.values())
        terminateds[ALL] = self.over and not truncateds[ALL]
        waiting = self._infos
        infos: ByAgent = {
            agent: waiting.pop(agent) if agent in waiting else {} for agent in observations
        }
        if COMMON in self._infos:
            infos[COMMON] = self._infos.pop(COMMON)
        return observations, rewards, terminateds, truncateds, infos

    @property
    def has_idle_agents(self) -> bool:
        """Whether RLlib waits for the outcome of an action from before the last emitted step."""
        return bool(self.held) or not self.living.keys() <= self._last_emitted.keys()

    def _release(self) -> dict[AgentID, _Ending]:
        self.final &= self.held.keys()
        waiting = self.holds and not self.over
        agents = (
            [a for a in self.held if a in self.final or not waiting]
            if self.final or not waiting
            else []
        )
        if agents and not (self.over or self.living):
            agents.pop()  # the new stack ends an episode once all agents that it knew are done
        return {agent: self.held.pop(agent) for agent in agents}

    def _record_rewards(self, rewards: ByAgent) -> None:
        self.rewarded.update(rewards)
        owed, living = self._owed, self.living
        for agent, value in (
            rewards if are_finite_floats(rewards) else self._checked(rewards)
        ).items():
            if not value:
                continue
            if agent not in living and agent not in self.held:
                if agent in self.ended:
                    self._report_late_reward(agent, value)
                    continue
                self._first_rewarded.setdefault(agent, self.step)
            owed[agent] = owed[agent] + value if agent in owed else value

    def _checked(self, rewards: ByAgent) -> dict[AgentID, float]:
        checked = {}
        for agent, reward in rewards.items():
            try:
                checked[agent] = as_reward(reward)
            except SpaceMismatch as mismatch:
                found = f"the reward is {mismatch.found}"
                fix = f"Give {mismatch.expected}"
                self._report(Problem("bad reward", agent, self.step, found, fix, fatal=True))
        return checked

    def _record_infos(self, infos: ByAgent) -> None:
        for agent, info in infos.items():
            if type(info) is dict or isinstance(info, Mapping):
                earlier = self._infos.get(agent)
                self._infos[agent] = {**earlier, **info} if type(earlier) is dict else dict(info)
            elif info is not None:
                self._infos[agent] = info

    def _report_late_reward(self, agent: AgentID, value: float) -> None:
        found = f"a reward of {value} came after its ending was sent, and cannot be trained on"
        fix = 'Set batch_mode="complete_episodes", or give it in the step that ends the agent'
        self._report(Problem("late reward", agent, self.step, found, fix, fatal=True))

    def _report_comeback(self, agent: AgentID) -> None:
        found = "it had ended, and is observed with no flag; it gets no action"
        fix = "Keep its flag set if it stays done, or set that to False if it has come back"
        self._report(Problem("comeback", agent, self.step, found, fix))

    def _report_unclaimed(self) -> None:
        for agent, value in self._owed.items():
            if agent not in self.held:
                found = f"it got a reward of {value} but never acted, so that cannot be trained on"
                fix = "Give it an observation before the episode ends, or reward an agent that acts"
                self._report(
                    Problem("unclaimed reward", agent, self._first_rewarded[agent], found, fix)
                )
