"""The mapping of agents to policies, with any signature that RLlib has called."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
import uuid
import weakref
from collections import deque
from typing import Any, Callable, Mapping, MutableMapping

from rlshim._env.adapter_config import PolicyAssignment, ScriptedPolicy
from rlshim._env.lives import env_id
from rlshim._helpers import Forwarding, Parameters, isolated_rng
from rlshim._releases.settings import DEFAULT_POLICY, SHARED_POLICY
from rlshim._stacks.choice import Stack, stack_of, stack_of_episode
from rlshim._stacks.runners import local_runner
from rlshim._storing import StoredRecord, stored
from rlshim._types import AgentID, Algorithm, EnvRunner, RLlibEpisode
from rlshim.errors import ConfigError

_REMEMBERED_EPISODES, _TRIAL_EPISODES = 64, 16


class _EpisodeOfEitherStack(Forwarding):
    """RLlib's episode, with its id under both stacks' names. Without one, it has only an id."""

    def __init__(self, episode: RLlibEpisode, id_: str = "0") -> None:
        self._episode = episode
        self.id_ = getattr(episode, "id_", None) or str(getattr(episode, "episode_id", id_))
        self.episode_id = getattr(episode, "episode_id", None) or int(self.id_, 16)

    def _forwards(self, name: str) -> bool:
        return name != "_episode"

    def _forwarded(self, name: str) -> object:
        if self._episode is None:
            raise AttributeError(
                f"policy_mapping_fn reads episode.{name}, but is asked before RLlib has an episode, "
                "as it is with a scripted policy. Read only the episode's id."
            )
        return getattr(self._episode, name)


class EpisodeAssignment(PolicyAssignment):
    """Asks once for each agent. The adapter and RLlib both get their answers here."""

    def __init__(
        self,
        mapping: PolicyMapping,
        scripted_policies: Mapping[str, ScriptedPolicy],
        latest: Callable[[], Any],
    ) -> None:
        self._mapping, self._scripted_policies, self._latest = mapping, scripted_policies, latest
        self._id = ""
        self.drawn: dict[AgentID, str] = {}

    def policy_of(
        self, agent: AgentID, episode: RLlibEpisode = None, worker: EnvRunner = None
    ) -> str:
        agent = env_id(agent)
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

    def scripted_policy_for(self, agent: AgentID) -> Callable[[Any], Any] | None:
        return (
            self._scripted_policies.get(self.policy_of(agent)) if self._scripted_policies else None
        )

    def model_of(self, agent: AgentID) -> str:
        policy_id = self.policy_of(agent)
        return self._latest().templates.get(policy_id, policy_id)


@stored
@dataclasses.dataclass(eq=False)
class PolicyMapping(StoredRecord):
    """Takes every call that a release makes, and makes the one that the user's function takes."""

    function: Any
    policies: list[str]
    # For each policy that was added later, one that the config has.
    templates: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.function, PolicyMapping):
            self.function = self.function.function
        # By episode id. An env keeps its own alive, and `_recent` those that no env holds any more.
        self._chosen: MutableMapping[str, EpisodeAssignment] = weakref.WeakValueDictionary()
        self._recent: deque[EpisodeAssignment] = deque(maxlen=_REMEMBERED_EPISODES)
        if self.function is not None:
            parameters = Parameters(self.function)
            first = [
                *parameters.positional[:1],
                *itertools.takewhile(_takes_context, parameters.positional[1:]),
            ]
            takes_more = parameters.takes_any_positional and first == parameters.positional
            self._positions = len(first) + 2 * takes_more
            later = [p.name for p in parameters.positional[len(first) :] if _takes_context(p)]
            self._keywords = [*later, *parameters.keyword_only]
            if parameters.takes_any_keyword:
                unsent = ["episode", "worker"][max(self._positions - 1, 0) :]
                self._keywords += [name for name in unsent if name not in parameters.names]

    def __call__(
        self, agent_id: AgentID, episode: RLlibEpisode = None, worker: EnvRunner = None, **_: Any
    ) -> str:
        if episode is None:
            return self.ask(agent_id, _EpisodeOfEitherStack(None), worker)
        stack = stack_of_episode(episode)
        if stack.league.maps_after_each_cut:
            assignment = self._remembered_assignment(stack, episode)
        else:
            assignment = _assignment_of(stack.league.env_of(episode, worker))
        if assignment is None:
            return self.ask(agent_id, _EpisodeOfEitherStack(episode), worker)
        return assignment.policy_of(agent_id, episode, worker)

    def _remembered_assignment(self, stack: Stack, episode: RLlibEpisode) -> EpisodeAssignment:
        key = stack.league.episode_id(episode)
        assignment = self._chosen.get(key)
        if assignment is None:
            assignment = _assignment_of(stack.league.env_of(episode, None))
            self._chosen[key] = assignment = assignment or EpisodeAssignment(self, {}, lambda: self)
            self._recent.append(assignment)
        return assignment

    def ask(self, agent_id: AgentID, episode: RLlibEpisode, worker: EnvRunner) -> str:
        agent_id = env_id(agent_id)
        if self.function is None:
            if len(self.policies) > 1 and agent_id not in self.policies:
                raise ConfigError(
                    f"Agent {agent_id!r} has no policy of its name among {self.policies}. "
                    "Pass multi_agent(policy_mapping_fn=...)."
                )
            return self.policies[0] if len(self.policies) == 1 else str(agent_id)
        context = {"episode": episode, "worker": worker}
        arguments = (agent_id, episode, worker)[: self._positions]
        answer = self.function(
            *arguments, **{k: context[k] for k in self._keywords if k in context}
        )
        is_other_name = answer == DEFAULT_POLICY and answer not in self.policies
        return SHARED_POLICY if is_other_name and SHARED_POLICY in self.policies else answer

    def checked(self, agent: AgentID, policy_id: str) -> str:
        if policy_id not in self.policies:
            raise ConfigError(
                f"policy_mapping_fn gives agent {agent!r} the policy {policy_id!r}, but the "
                f"policies are {self.policies}. Add it first, or change the function."
            )
        return policy_id

    def possible_answers(self, agent: AgentID) -> set[str]:
        """Those of some trial episodes. None, if the function reads more than an episode's id."""
        trials = range(1 if self.function is None else _TRIAL_EPISODES)
        with isolated_rng(0), contextlib.suppress(AttributeError):
            return {self.ask(agent, _EpisodeOfEitherStack(None, f"{n:x}"), None) for n in trials}
        return set()

    def knows(self, agent: AgentID) -> bool:
        try:
            return None not in self.possible_answers(agent)
        except LookupError:
            return False

    def always_gives(self, agent: AgentID, policies: set[str]) -> bool:
        answers = self.possible_answers(agent) if policies else set()
        return bool(answers) and answers <= policies


def _assignment_of(adapter: Any) -> Any:
    assignment = getattr(getattr(adapter, "episode_totals", None), "assignment", None)
    return assignment if isinstance(assignment, EpisodeAssignment) else None


def _takes_context(parameter: inspect.Parameter) -> bool:
    """Not so for a default that binds a value, as in `lambda agent_id, name=name: name`."""
    return parameter.default is parameter.empty or parameter.default is None


def mapping_of(algo: Algorithm) -> PolicyMapping:
    """The mapping of any built algorithm, callable with an agent id alone."""
    stack = stack_of(algo)
    return PolicyMapping(
        stack.league.mapping_in(local_runner(algo)), stack.learner.policy_ids(algo)
    )
