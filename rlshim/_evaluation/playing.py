"""Plays whole episodes of any env in this process, in the env's own values."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from rlshim._codecs.conversions import Codec, decoder
from rlshim._codecs.specs import OPAQUE
from rlshim._env.adapter import Adapter
from rlshim._env.batched.apis import FirstCopyApi, Outcome
from rlshim._env.batched.copies import Copies
from rlshim._env.env_apis import FIVE_VALUES, MultiAgentApi
from rlshim._env.lives import env_id
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._settings.names import cleaned
from rlshim._types import ONLY_AGENT, AgentID, AnyEnv, ByAgent, Json, Space
from rlshim.errors import ConfigError

# From observations, infos and the last rewards to actions. A simulator's copies go by number.
Decide = Callable[[ByAgent, ByAgent, ByAgent], ByAgent]


class RawValues(TrainingAdapterConfig):
    """The adapter only keeps the accounts."""

    has_groups = False

    def codec(self, role: str, space: Space, group: object) -> Codec:
        return Codec(space, OPAQUE, decoder)

    def group_of(self, agent: AgentID) -> str:
        return ""

    def may_learn(self, agent: AgentID, spaces: object) -> bool:
        return True


class Watcher:
    def started(self, adapter: Adapter) -> None:
        pass

    def stepped(self, adapter: Adapter) -> None:
        pass

    def missed(self, adapter: Adapter) -> None:
        """The config's scripted policies have played a whole episode alone."""


class _Enough(Exception):
    pass


def episode_count(given: Any) -> int:
    episodes = cleaned("episodes", given, 1)
    if not isinstance(episodes, int) or episodes < 1:
        raise ConfigError(f"Found episodes={episodes!r}. Give a whole number from 1 on.")
    return episodes


class Game:
    def __init__(
        self,
        made: AnyEnv,
        rules: RawValues,
        multi_agent: bool | None,
        decide: Decide,
        watcher: Watcher | None = None,
    ) -> None:
        self.env = made.env if isinstance(made, Adapter) else made
        self._decide, self._watcher = decide, watcher or Watcher()
        env_api = env_api_of(self.env, multi_agent)
        self._copies = Copies(env_api, rules, None) if isinstance(env_api, FirstCopyApi) else None
        self._adapter: Any
        if self._copies:
            self._adapter, self._latest = self._copies.adapters[0], ({}, {}, {})  # type: ignore[var-annotated]
        elif isinstance(env_api, MultiAgentApi):
            self._adapter = MultiAgentAdapter(env_api, rules, None)
            self._adapter._unseen_listener = self._on_unseen_episode
        else:
            self._adapter = SingleAgentAdapter(env_api, rules, None)

    def close(self) -> None:
        self._adapter.close()

    def play(self, episodes: int, seed: int | None) -> None:
        if self._copies:
            self._copies.seed(seed)
            self._copies.play_episodes(self, episodes)
            return
        self._left = episodes
        with contextlib.suppress(_Enough):
            while self._left:
                self._play_one(seed if self._left == episodes else None)
                self._left -= 1

    def note_logp(self, asked: AgentID, logp: float) -> None:
        """Of the action that is being chosen, for the recording."""
        adapter = self._copies.adapters[asked] if self._copies else self._adapter  # type: ignore[call-overload]
        if adapter._recording:
            adapter._recording.note_logp(ONLY_AGENT if self._copies else asked, logp)

    def _on_unseen_episode(self) -> None:
        self._watcher.missed(self._adapter)
        self._left -= 1
        if not self._left:
            raise _Enough

    def _play_one(self, seed: int | None) -> None:
        adapter, first = self._adapter, self._adapter.reset(seed=seed)
        seen, totals = first[0] if FIVE_VALUES else first, adapter.episode_totals
        asked, earned = seen if adapter._has_agents else {ONLY_AGENT: seen}, {}  # type: ignore[var-annotated]
        self._watcher.started(adapter)
        while not totals.is_over:
            infos = {agent: totals.infos.get(env_id(agent)) or {} for agent in asked}
            actions = self._decide(asked, infos, earned)
            if adapter._has_agents:
                seen, earned, *flags, _ = adapter.step(actions)
                asked = {a: each for a, each in seen.items() if not any(x[a] for x in flags)}
            else:
                asked, earned = ({ONLY_AGENT: x} for x in adapter.step(actions[ONLY_AGENT])[:2])
            self._stepped(adapter)

    def _stepped(self, adapter: Adapter) -> None:
        self._watcher.stepped(adapter)
        if adapter.episode_totals.is_over and adapter._runner_state.writer:
            adapter._runner_state.writer.write(only_full=True)

    # As the player of a simulator's copies

    def begin(self, index: int, observation: Any, info: Json, is_watched: bool) -> None:
        for column, value in zip(self._latest, (observation, info, 0.0)):
            column[index] = value
        if is_watched and self._copies:
            self._watcher.started(self._copies.adapters[index])

    def decide(self) -> list[Any]:
        actions = self._decide(*self._latest)
        return [actions[index] for index in self._latest[0]]

    def observe(self, index: int, outcome: Outcome, is_watched: bool) -> None:
        if not (outcome[2] or outcome[3]):  # a last observation may allow no action
            for column, value in zip(self._latest, (outcome[0], outcome[4], outcome[1])):
                column[index] = value
        if is_watched and self._copies:
            self._stepped(self._copies.adapters[index])
