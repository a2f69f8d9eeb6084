"""What an adapter does beyond the import alone, and what it keeps of each whole episode."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Iterable, Mapping

from rlshim._codecs.actions import ActionLimits, action_codec
from rlshim._codecs.conversions import Codec
from rlshim._codecs.observations import flat_codec, plain_codec
from rlshim._codecs.padded_spaces import padded_space
from rlshim._codecs.specs import ROLES, Layout
from rlshim._env.buffer import are_finite_floats, as_reward
from rlshim._stacks.handle import RunnerHandle
from rlshim._types import ALL, COMMON, ONLY_AGENT, AgentID, ByAgent, Space, Step

LOG_FOLDER = "logdir"  # as `output`
ScriptedPolicy = Callable[[Any], Any]  # from one observation to one action


class PolicyAssignment:
    """Who plays whom in one episode. In this one, RLlib alone decides."""

    def scripted_policy_for(self, agent: AgentID) -> ScriptedPolicy | None:
        """The function that plays this agent inside the adapter, if RLlib is not to."""
        return None

    def model_of(self, agent: AgentID) -> Any:
        """The group whose codecs the agent needs in this episode."""
        return None


@dataclasses.dataclass(frozen=True, eq=False)
class AdapterConfig:
    """This one changes no structure, unless it is asked to flatten."""

    flattens: Mapping[str, bool] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(ROLES, False)
    )
    max_steps: int | None = None  # truncate episodes here
    clip_rewards: float = False  # True gives their signs
    render_env: bool = False
    # Of the policies with a mask, a central critic or a Network.
    layouts: Mapping[str, Layout] = dataclasses.field(default_factory=dict)
    is_filtered: bool = False
    keeps_latest: bool = False  # for episode callbacks
    unexpected_mask_key: str | None = None  # a mask under it would not be obeyed
    scripted_policies: Mapping[str, ScriptedPolicy] = dataclasses.field(default_factory=dict)
    # From the observations by agent, and the runner's handle, to those that the policies see.
    observation_fn: Callable[[ByAgent, Any], ByAgent] | None = None
    pads: bool = False  # observations of varying size
    max_sizes: Any = None
    # Where transitions are recorded, in files of which size, and with which entry of the infos.
    output: str | None = None
    output_max_rows_per_file: int | None = None
    output_max_file_size: int | None = None
    recorded_mask_key: str | None = None
    has_groups = False  # whose codecs differ
    is_rlshims = False  # one of rlshim's configs has made it, and not the import alone

    def for_evaluation(self) -> AdapterConfig:
        return self

    def padded(self, role: str, space: Space) -> Space:
        return padded_space(space, self.max_sizes) if self.pads and role == "observation" else space

    def codec(self, role: str, space: Space, group: Any) -> Codec:
        if not self.flattens[role]:
            return plain_codec(space, action=role == "action")
        if role == "observation":
            return flat_codec(space)
        return action_codec(space, ActionLimits("one flat action space", nested=False))

    def group_of(self, agent: AgentID) -> Any:
        """Agents of one group that share a space also share its codec."""
        return None

    def space_of(self, role: str, agent: AgentID, group: Any) -> Space:
        """None, unless it overrules what the env declares."""
        return None

    def may_learn(self, agent: AgentID, spaces: Callable[[str], Any]) -> bool:
        """Not if only a scripted policy can play it. `spaces` gives the agent's own by role."""
        return True

    def new_assignment(self, handle: RunnerHandle | None) -> PolicyAssignment:
        return PolicyAssignment()

    def new_recording(self, adapter: Any) -> Any:
        """Return what records the adapter's next episode, in a config that has an `output`."""
        raise NotImplementedError


class EpisodeTotals:
    def __init__(self, infos: ByAgent, assignment: PolicyAssignment | None = None) -> None:
        self.assignment = assignment or PolicyAssignment()
        self.length = 0
        self.is_over: bool | None = None  # None until RLlib has taken a step
        self.has_respawns = False
        self.seen_at_end: list[AgentID] = []
        self.returns: dict[AgentID, float] = {}
        self.infos = dict(infos)  # the latest of each agent
        self.latest: tuple[ByAgent, ByAgent, ByAgent] = {}, {}, {}  # observations, actions, rewards
        self.acted: dict[AgentID, int] = {}  # how often
        self.shown: Any = None  # a lone agent's latest observation, encoded

    def note_latest(self, observations: ByAgent, actions: ByAgent, rewards: ByAgent) -> None:
        for own, new in zip(self.latest, (observations, actions, rewards)):
            own.update(new)

    def add_alone(self, reward: float, info: object) -> None:
        self.length = self.acted[ONLY_AGENT] = self.length + 1
        self.infos[ONLY_AGENT] = info
        self.returns[ONLY_AGENT] = self.returns.get(ONLY_AGENT, 0.0) + reward

    def add(self, acting: Iterable[AgentID], rewards: ByAgent, infos: ByAgent) -> None:
        self.length += 1
        self.infos.update(infos)
        acted, returns = self.acted, self.returns
        for agent in acting:
            acted[agent] = acted.get(agent, 0) + 1
        is_checked = are_finite_floats(rewards)
        for agent, reward in rewards.items():
            returns[agent] = returns.get(agent, 0.0) + (reward if is_checked else as_reward(reward))


class ScriptedAgents:
    """Serves one episode."""

    def __init__(self, assignment: PolicyAssignment) -> None:
        self._assignment = assignment
        self._asked: ByAgent = {}
        self.ended: set[AgentID] = set()
        self.living: dict[AgentID, None] = {}

    def actions(self) -> ByAgent:
        scripted_policy_for = self._assignment.scripted_policy_for
        return {agent: scripted_policy_for(agent)(seen) for agent, seen in self._asked.items()}  # type: ignore[misc]

    def take_out(self, step: Step) -> Step:
        """The step without them. Infos may have keys that are no agents, so those stay."""
        observations, rewards, terminateds, truncateds, infos = step
        named = dict.fromkeys([*observations, *rewards, *terminateds, *truncateds])  # a fixed order
        scripted = {
            a for a in named if a not in (ALL, COMMON) and self._assignment.scripted_policy_for(a)
        }
        self.ended.update(a for a in scripted if terminateds.get(a) or truncateds.get(a))
        self._asked = {
            agent: seen
            for agent, seen in observations.items()
            if agent in scripted and agent not in self.ended and seen is not None
        }
        self.living = dict.fromkeys(a for a in (*self.living, *self._asked) if a not in self.ended)

        def others(column: ByAgent) -> ByAgent:
            return {agent: value for agent, value in column.items() if agent not in scripted}

        return others(observations), others(rewards), others(terminateds), others(truncateds), infos
