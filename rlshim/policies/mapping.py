"""The mapping of agents to policies, with any signature that RLlib has called."""

from __future__ import annotations

import contextlib
import inspect
import random
import uuid
from collections import OrderedDict
from typing import Any, Callable, Iterator

import numpy as np

from rlshim.envs.source.declarations import AgentID
from rlshim.envs.view.config import Cast
from rlshim.errors import ConfigError
from rlshim.helpers.forwarding import Forwarding
from rlshim.helpers.signatures import Parameters
from rlshim.stacks import Algorithm, Stack, stack_of, stack_of_episode

_REMEMBERED_EPISODES, _TRIAL_EPISODES = 256, 16


class _EpisodeOfEitherStack(Forwarding):
    """RLlib's episode, with its id under both stacks' names. Without one, it has only an id."""

    def __init__(self, episode: Any, id_: str = "0") -> None:
        self._episode = episode
        self.id_ = getattr(episode, "id_", None) or str(getattr(episode, "episode_id", id_))
        self.episode_id = getattr(episode, "episode_id", None) or int(self.id_, 16)

    def _forwards(self, name: str) -> bool:
        return name != "_episode"

    def _forwarded(self, name: str) -> Any:
        if self._episode is None:
            raise AttributeError(
                f"policy_mapping_fn reads episode.{name}, but is asked before RLlib has an episode, "
                "as it is with a scripted policy. Read only the episode's id."
            )
        return getattr(self._episode, name)


class EpisodeCast(Cast):
    """Asks once for each agent. The view and RLlib both get their answers here."""

    def __init__(
        self, mapping: PolicyMapping, scripts: dict[str, Any], latest: Callable[[], Any]
    ) -> None:
        self._mapping, self._scripts, self._latest = mapping, scripts, latest
        self._id = ""
        self.drawn: dict[AgentID, str] = {}

    def policy_of(self, agent: AgentID, episode: Any = None, worker: Any = None) -> str:
        if agent not in self.drawn:
            self._id = self._id or uuid.uuid4().hex
            given = _EpisodeOfEitherStack(episode, self._id)
            drawn, latest = self._mapping.ask(agent, given, worker), self._latest()
            if drawn not in latest.policies:  # it may have been removed since the episode began
                drawn = latest.checked(
                    agent, drawn if latest is self._mapping else latest.ask(agent, given, worker)
                )
            self.drawn[agent] = drawn
        return self.drawn[agent]

    def script_for(self, agent: AgentID) -> Callable[[Any], Any] | None:
        return self._scripts.get(self.policy_of(agent)) if self._scripts else None

    def model_of(self, agent: AgentID) -> str:
        policy_id = self.policy_of(agent)
        return self._latest().likes.get(policy_id, policy_id)


class PolicyMapping:
    """Takes every call that a release makes, and makes the one that the user's function takes.

    Checkpoints hold it, so a new attribute needs a default.
    """

    likes: dict[str, str] = {}  # for each policy that was added later, one that the config has

    def __init__(self, function: Callable[..., str] | None, policies: list[str]) -> None:
        self._function: Any = (
            function._function if isinstance(function, PolicyMapping) else function
        )
        self._policies = policies
        self._chosen: OrderedDict[Any, Any] = OrderedDict()  # the cast of each recent episode
        if self._function is not None:
            parameters = Parameters(self._function)
            named = sum(i == 0 or _takes_context(p) for i, p in enumerate(parameters.positional))
            self._positions = named + 2 * parameters.takes_any_positional
            self._keywords = parameters.keyword_only
            if parameters.takes_any_keyword:
                self._keywords += ["episode", "worker"][max(self._positions - 1, 0) :]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_chosen": OrderedDict()}

    @property
    def policies(self) -> list[str]:
        return self._policies

    def __call__(self, agent_id: AgentID, episode: Any = None, worker: Any = None, **_: Any) -> str:
        stack = stack_of_episode(episode)
        if stack.maps_after_each_cut:
            cast = self._remembered_cast(stack, episode)
        else:
            cast = _cast_of(stack.env_of(episode, worker))
        if cast is None:
            return self.ask(agent_id, _EpisodeOfEitherStack(episode), worker)
        return cast.policy_of(agent_id, episode, worker)

    def _remembered_cast(self, stack: Stack, episode: Any) -> EpisodeCast:
        key = stack.episode_id(episode)
        cast = self._chosen.pop(key, None) or _cast_of(stack.env_of(episode, None))
        self._chosen[key] = cast = cast or EpisodeCast(self, {}, lambda: self)
        if len(self._chosen) > _REMEMBERED_EPISODES:
            self._chosen.popitem(last=False)
        return cast

    def ask(self, agent_id: AgentID, episode: Any, worker: Any) -> str:
        if self._function is None:
            if len(self._policies) > 1 and agent_id not in self._policies:
                raise ConfigError(
                    f"Agent {agent_id!r} has no policy of its name among {self._policies}. "
                    "Pass multi_agent(policy_mapping_fn=...)."
                )
            return self._policies[0] if len(self._policies) == 1 else str(agent_id)
        context = {"episode": episode, "worker": worker}
        arguments = (agent_id, episode, worker)[: self._positions]
        return self._function(*arguments, **{k: context[k] for k in self._keywords if k in context})

    def checked(self, agent: AgentID, policy_id: str) -> str:
        if policy_id not in self._policies:
            raise ConfigError(
                f"policy_mapping_fn gives agent {agent!r} the policy {policy_id!r}, but the "
                f"policies are {self._policies}. Add it first, or change the function."
            )
        return policy_id

    def possible_answers(self, agent: AgentID) -> set[str]:
        """Those of some trial episodes. None, if the function reads more than an episode's id."""
        trials = range(1 if self._function is None else _TRIAL_EPISODES)
        with own_chance(0), contextlib.suppress(AttributeError):
            return {self.ask(agent, _EpisodeOfEitherStack(None, f"{n:x}"), None) for n in trials}
        return set()


def _cast_of(view: Any) -> Any:
    cast = getattr(getattr(view, "episode_totals", None), "cast", None)
    return cast if isinstance(cast, EpisodeCast) else None


@contextlib.contextmanager
def own_chance(seed: int | None) -> Iterator[None]:
    """What is drawn in here leaves Python's and NumPy's generators as they were."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(None if seed is None else seed % 2**32)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _takes_context(parameter: inspect.Parameter) -> bool:
    """Not so for a default that binds a value, as in `lambda agent_id, name=name: name`."""
    return parameter.default is parameter.empty or parameter.default is None


def mapping_of(algo: Algorithm) -> PolicyMapping:
    """The mapping of any built algorithm, callable with an agent id alone."""
    stack = stack_of(algo)
    return PolicyMapping(stack.mapping_in(stack.local_sampler(algo)), stack.policy_ids(algo))
