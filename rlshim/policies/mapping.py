"""The mapping of agents to policies, with any signature that RLlib has called."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from typing import Any, Callable

from rlshim.envs.source.declarations import AgentID
from rlshim.errors import ConfigError
from rlshim.helpers.forwarding import Forwarding
from rlshim.helpers.signatures import Parameters
from rlshim.stacks import Algorithm, stack_of

_REMEMBERED_EPISODES = 256


class _EpisodeOfEitherStack(Forwarding):
    """RLlib's episode, with its id under both stacks' names. Without one, the id is 0."""

    def __init__(self, episode: Any) -> None:
        self._episode = episode
        self.id_ = getattr(episode, "id_", None) or str(getattr(episode, "episode_id", 0))
        self.episode_id = getattr(episode, "episode_id", None) or int(self.id_, 16)

    def _forwards(self, name: str) -> bool:
        return name != "_episode"

    def _forwarded(self, name: str) -> Any:
        return getattr(self._episode, name)


class _NoEpisode:
    def __getattr__(self, name: str) -> Any:
        raise ConfigError(
            f"policy_mapping_fn reads episode.{name}, but with a scripted policy it must choose by "
            "the agent id alone."
        )


class PolicyMapping:
    """Takes every call that a release makes, and makes the one that the user's function takes."""

    def __init__(
        self, function: Callable[..., str] | None, policies: list[str], *, by_id_alone: bool
    ) -> None:
        self._function, self._policies, self._by_id_alone = function, policies, by_id_alone
        self._chosen: OrderedDict[Any, dict[AgentID, str]] = OrderedDict()
        if function is not None:
            parameters = Parameters(function)
            named = sum(i == 0 or _takes_context(p) for i, p in enumerate(parameters.positional))
            self._positions = named + 2 * parameters.takes_any_positional
            self._keywords = parameters.keyword_only
            if parameters.takes_any_keyword:
                self._keywords += ["episode", "worker"][max(self._positions - 1, 0) :]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_chosen": OrderedDict()}

    def __call__(self, agent_id: AgentID, episode: Any = None, worker: Any = None, **_: Any) -> str:
        # The new stack asks again after each cut, and a random function must not change its mind.
        key = None if self._by_id_alone else getattr(episode, "id_", None)
        if key is None and not self._by_id_alone:
            return self._choose(agent_id, episode, worker)
        chosen = self._chosen.setdefault(key, {})
        self._chosen.move_to_end(key)
        if len(self._chosen) > _REMEMBERED_EPISODES:
            self._chosen.popitem(last=False)
        if agent_id not in chosen:
            chosen[agent_id] = self._choose(agent_id, episode, worker)
        return chosen[agent_id]

    def _choose(self, agent_id: AgentID, episode: Any, worker: Any) -> str:
        if self._function is None:
            if len(self._policies) > 1 and agent_id not in self._policies:
                raise ConfigError(
                    f"Agent {agent_id!r} has no policy of its name among {self._policies}. "
                    "Pass multi_agent(policy_mapping_fn=...)."
                )
            return self._policies[0] if len(self._policies) == 1 else str(agent_id)
        episode = _NoEpisode() if self._by_id_alone else _EpisodeOfEitherStack(episode)
        context = {"episode": episode, "worker": worker}
        arguments = (agent_id, episode, worker)[: self._positions]
        return self._function(*arguments, **{k: context[k] for k in self._keywords if k in context})


def _takes_context(parameter: inspect.Parameter) -> bool:
    """Not so for a default that binds a value, as in `lambda agent_id, name=name: name`."""
    return parameter.default is parameter.empty or parameter.default is None


def mapping_of(algo: Algorithm) -> PolicyMapping:
    """The mapping of any built algorithm, callable with an agent id alone."""
    stack, config = stack_of(algo), algo.config
    given = config["multiagent"] if isinstance(config, dict) else vars(config)
    return PolicyMapping(given["policy_mapping_fn"], stack.policy_ids(algo), by_id_alone=False)
