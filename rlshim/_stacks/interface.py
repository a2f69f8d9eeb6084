"""What rlshim needs of an API stack. `old/` and `new/` each have one file for each part."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import threading
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Callable,
    Collection,
    ContextManager,
    Hashable,
    Iterable,
    Iterator,
    List,
    Mapping,
    NamedTuple,
    Protocol,
    TypeVar,
)

import numpy as np

from rlshim._codecs.actions import ActionLimits
from rlshim._codecs.conversions import Codec
from rlshim._settings.context import BuildContext, NativeConfig
from rlshim._stacks.corrections import require_run
from rlshim._stacks.state import RunnerState, runner_state
from rlshim._types import (
    AgentID,
    Algorithm,
    AnyEnv,
    Array,
    Batch,
    EnvRunner,
    Filter,
    Json,
    Memory,
    Module,
    RLlibConfig,
    RLlibEpisode,
    Settings,
    Space,
)

if TYPE_CHECKING:  # the import alone loads neither
    from rlshim._files.reading import Contents
    from rlshim._models.spec import ModelNeeds, ModelSpec

_Result = TypeVar("_Result")


class AdapterRules(NamedTuple):
    """How a multi-agent adapter must look to the env runner that takes its steps."""

    holds_endings: bool = False  # until the episode is over
    takes_early_endings: bool = True  # from an episode that then goes on past a cut
    cuts_episodes: bool = True  # into batches
    horizon: int | None = None  # RLlib's own
    horizon_is_soft: bool = False
    needs_agent_spaces: bool = False  # keyed by agent, and none missing
    looks_through_wrappers: bool = False  # to tell a multi-agent env from a single-agent one
    refuses_wrappers: bool = False  # it wants several agents, and takes a wrapper for one
    flags_truncation_once: bool = False  # under "__all__" alone
    wraps_tuple_ids: bool = False
    fragments_can_trip: bool = False
    joining_is_unsafe: bool = False


class PolicyRequest(NamedTuple):
    """One policy as the user asked for it."""

    overrides: Settings
    policy_class: type | None = None
    observation_space: Space = None
    action_space: Space = None
    foreign: Settings = {}  # for a Policy of another algorithm, the settings that only that one has

    def as_tuple(self) -> tuple[type | None, Space, Space, Settings]:
        spaces = self.observation_space, self.action_space
        return (self.policy_class, *spaces, {**self.overrides, **self.foreign})


class BufferRequest(NamedTuple):
    """One of RLlib's own replay buffers. `priorities` is None for uniform replay."""

    capacity: int
    priorities: dict[str, float] | None
    options: Settings  # further keywords of its class


class Row(NamedTuple):
    """One transition of a training batch. The old stack numbers its agents."""

    episode: str
    agent: Hashable
    reward: float
    ends: bool


@dataclasses.dataclass(eq=False)
class Piece:
    """Consecutive transitions of one agent, as its model sees and emits them."""

    episode: int
    policy_id: str
    start: int  # the steps of its episode before it
    observations: list[Any]  # one more than there are transitions
    infos: list[Json]  # likewise
    rewards: list[float]
    actions: Any = None  # these are arrays with a row for each transition, nested as needed
    outputs: Settings = dataclasses.field(default_factory=dict)
    states: list[Any] = dataclasses.field(default_factory=lambda: [(), ()])  # before, and after
    terminated: bool = False
    truncated: bool = False
    goes_on: bool = False  # in a later piece
    whole: Any = None  # the `Episode` that was played, if it ends here

    def __len__(self) -> int:
        return len(self.rewards)


class RawTrajectory(NamedTuple):
    """Consecutive transitions of one agent, as its model saw and emitted them, in arrays."""

    episode_id: str
    agent: AgentID
    policy_id: str
    obs: Any
    next_obs: Any
    actions: Any
    rewards: Array
    infos: list[Json]  # each of the step that gave the next observation
    terminated: bool
    truncated: bool


# From one trajectory and the others of its episode to its new rewards.
RewardRewriter = Callable[[RawTrajectory, List[RawTrajectory]], Array]
# From the steps or else the episodes that are wanted, and whether to explore.
PieceSource = Callable[[Any, Any, bool], List[Piece]]


class Decision(NamedTuple):
    """For a batch of observations."""

    actions: Any
    outputs: Settings  # what else the model gives for training
    states: Any
    for_env: Any  # the actions, unsquashed


class PolicyPlan(NamedTuple):
    """All that is known of one policy when RLlib's config is written."""

    request: PolicyRequest
    needs: ModelNeeds
    spaces: dict[str, Space]  # the env's own, by role
    observations: Codec
    actions: Codec
    keys: Settings  # the native keys in which it differs from the algorithm
    model_spec: ModelSpec | None = None


class ConfigApi(Protocol):
    # Settings of the env that this stack's env runners do not read.
    left_to_adapter: tuple[str, ...]

    def required_settings(
        self, settings: Settings, context: BuildContext, *, all_start: bool, recurrent: bool
    ) -> Iterator[tuple[str, object, str]]:
        """Name, value and reason of each setting that must be added to the user's."""

    def check_recurrent_replay(self, settings: Settings, context: BuildContext) -> None:
        """Raise unless DQN can learn with a recurrent `Network` here."""

    def implied_values(self, settings: Settings, context: BuildContext) -> Settings:
        """Of the settings that this stack reads under another name, those that it will use."""

    def set_learners(
        self, native: NativeConfig, learners: int, gpus: float, gpus_each: float
    ) -> None: ...

    def translate(self, native: NativeConfig) -> None:
        """Sampling, schedules, exploration and SAC's rates, which have one spelling by now."""

    def stock_buffer(self, native: NativeConfig, request: BufferRequest) -> Settings:
        """The `replay_buffer_config` of RLlib's own class for this stack."""

    def makes_buffer_class(self, kind: str | type) -> bool:
        """Whether the algorithm will hold this `type` of its buffer as a class."""

    def switch_on(self, config: RLlibConfig, context: BuildContext) -> None:
        """Make RLlib's AlgorithmConfig use this stack."""

    def add_mixins(self, config: RLlibConfig, context: BuildContext) -> None:
        """Put rlshim's mixins in front of the classes that will learn, in the finished config."""


class ModelApi(Protocol):
    foreign_model_keys: Collection[str] = ()  # in its defaults on some release, and never read
    flattens_images_in_dicts: bool = False
    trips_on_nested_sequences: bool = False  # of actions, unless rlshim wraps the model
    takes_initializers: bool = False  # in RLlib's own model
    masks_distributions: bool = False  # those of DQN's `num_atoms`

    def set_model(self, native: NativeConfig, model: Settings) -> None:
        """DQN's `hiddens` are still pending."""

    def set_sac_networks(
        self, native: NativeConfig, model: Settings, networks: dict[str, Settings]
    ) -> None:
        """`networks` holds `policy_model_config` and `q_model_config`, with today's keys."""

    def has_own_memory(self, settings: Settings, policy_id: str) -> bool:
        """Whether the user's own ModelV2 or RLModule is recurrent."""

    def check_policies(self, policies: dict[str, PolicyRequest], context: BuildContext) -> None:
        return

    def model_needs(
        self, settings: Settings, policy_id: str, limits: ActionLimits, context: BuildContext
    ) -> ModelNeeds:
        """`limits` are those of the algorithm's default model where this stack adds none."""

    def observation_codec(self, space: Space, needs: ModelNeeds) -> Codec:
        """One whose space this stack's default model takes."""

    def networks(
        self, config: RLlibConfig, policy: PolicyPlan, context: BuildContext
    ) -> dict[str, Settings]:
        """By network of RLlib's, the model keys that shape it."""

    def set_policies(self, native: NativeConfig, policies: dict[str, PolicyPlan]) -> None:
        """Add them to the finished `native.keys`."""


class RunnerApi(Protocol):
    can_filter_by_agent: bool = False  # as older files need
    # A runner that evaluates is known before its envs are made, or can make them anew.
    can_replace_stand_ins: bool = True

    def setting(self, runner: EnvRunner, name: str) -> Any: ...

    def config_of(self, runner: EnvRunner) -> RLlibConfig:
        return runner.config

    def adapter_rules(self, runner: EnvRunner) -> AdapterRules: ...

    def attach(self, runner: EnvRunner, *, has_agents: bool) -> None:
        """Prepare the runner for an adapter that is bound to it."""

    def runner_being_built(self) -> EnvRunner:
        """Return the runner whose constructor is running, if the stack can tell before its envs exist."""
        return None

    def may_be_making_envs(self, runner: EnvRunner) -> bool:
        """Tell whether an env that is made now can be for this runner, which may be None."""

    def hook_env_making(self, runner: EnvRunner, scope: Callable[[], ContextManager[None]]) -> None:
        """Let the runner make its envs inside `scope()`, once its constructor has ended."""

    def remake_envs(self, runner: EnvRunner) -> None:
        """Replace the envs that were made before the runner was known."""
        return

    def after_sample(self, runner: EnvRunner, samples: Batch) -> None:
        """Before it leaves the runner: note its steps, and keep the runner's own figures true."""

    def correctors(self, runner: EnvRunner) -> Iterator[object]:
        """Yield the policies and the parts of their networks, on which corrections are noted."""

    def check_corrections(self, runner: EnvRunner) -> None:
        """Raise if the runner has needed a correction that has not run."""
        state = runner_state(runner)
        for correction in state.needed - state.confirmed:
            require_run(self.correctors(runner), correction)
            state.confirmed.add(correction)

    def own_first_observations(self, runner: EnvRunner) -> None:
        """Make it copy those that it holds, since a wrapper may write into them."""
        return

    def batch_builder(self, runner: EnvRunner, env_index: int) -> object:
        """Return what holds an env's finished pieces until the sample is whole, if anything does."""
        return None

    def clip_rewards(self, samples: Batch, limit: float) -> None:
        """Where `clip_rewards` is left to rlshim. The runner's own metrics stay as they are."""
        return

    def rewrite_sample(self, samples: Batch, rewrite: RewardRewriter | None) -> None:
        """Where targets come later: give the sample rewards of its own, and apply the rewriter."""
        return

    def following_rewards(self, runner: EnvRunner, hook_keywords: Settings) -> ContextManager[None]:
        """Where targets come first: let them follow the rewards that a hook writes in the block."""
        return contextlib.nullcontext()

    def report_returns(self, episode: RLlibEpisode, returns: dict[AgentID, float]) -> None:
        """After an episode's last step, where RLlib would report the sums of clipped rewards."""
        return

    def held_envs(self, runner: EnvRunner) -> list[AnyEnv]:
        """The envs that an env runner steps in its own process, with all their wrappers."""

    def envs_of(self, runner: EnvRunner) -> list[AnyEnv]:
        return [getattr(env, "unwrapped", env) for env in self.held_envs(runner)]

    def env_context(self, runner: EnvRunner, state: RunnerState, given: Settings) -> Settings:
        """Return the env config for the next env that the runner makes. The runner may be None."""
        return given

    def wrap_env_factory(self, runner: EnvRunner, wrap: Callable[[Any], object]) -> None:
        """Pass the function that makes the env runner's further envs, if it has one, through `wrap`."""
        return

    def admit_agent(self, runner: EnvRunner, agent: AgentID, spaces: dict[str, Space]) -> None:
        """Under `needs_agent_spaces`: serve an undeclared agent, which has these by role."""
        return

    def get_past_empty_fragment(self, runner: EnvRunner) -> None:
        """Under `fragments_can_trip`: call it after a step that completed no transition."""
        return

    def take_early_endings(self, runner: EnvRunner) -> None:
        """Without `takes_early_endings`: make the runner take them from now on."""
        return

    def callbacks_in(self, runner: EnvRunner) -> list[Any]: ...

    def recorder_in(self, runner: EnvRunner) -> Any:
        """The callback of rlshim's configs, or None."""
        found = (getattr(each, "rlshim_recorder", None) for each in self.callbacks_in(runner))
        return next(filter(None, found), None)

    def spaces(self, runner: EnvRunner, policy_id: str) -> tuple[Space, Space, bool]:
        """Observation and action space before RLlib's flattening, and whether that sorts keys."""

    def filters(self, runner: EnvRunner, policy_id: str) -> Mapping[str | None, Filter]:
        """The policy's observation filter, under None, or those of its agents by name."""

    def set_filters(
        self, runner: EnvRunner, policy_id: str, statistics: dict[str | None, Json]
    ) -> None: ...

    def filters_of_shape(self, runner: EnvRunner, shape: tuple[int, ...]) -> list[Filter]:
        """Those that such an observation may pass. None while the env runner is built."""

    def runner_networks(self, runner: EnvRunner, policy_id: str) -> list[Module]:
        """The policy's network in this env runner, then its copies."""

    def runner_optimizers(self, runner: EnvRunner, policy_id: str) -> list[Any]:
        return []

    def sample_rows(self, runner: EnvRunner) -> Iterator[Row]:
        """Sample one batch, as training does."""


class SamplingApi(Protocol):
    """For what an env runner's own loop cannot sample: batched simulators and recorded data."""

    def serve(self, runner: EnvRunner, source: PieceSource) -> None:
        """While its env is made. From then on, it samples from this source."""

    def envs_wanted(self, runner: EnvRunner) -> int: ...

    def model(self, runner: EnvRunner, policy_id: str) -> RunnerModel:
        """It serves for one sample."""

    def log_probabilities(self, samples: Batch) -> Iterator[tuple[str, AgentID, Array]]:
        """Those of a sample's actions, in order, by episode id and `agent_key`."""

    def agent_key(self, episode: RLlibEpisode, agent: AgentID) -> AgentID: ...


class RunnerModel(Protocol):
    def prepare(self, observation: Any, update: bool) -> Any:
        """From the adapter's observation to the model's. `update` lets a filter learn from it."""

    def initial_state(self) -> Any:
        """Nested arrays. It is empty unless the model is recurrent."""

    def decide(self, observations: list[Any], states: Any, explore: bool) -> Decision: ...


class LeagueApi(Protocol):
    """The policies of an env runner, and which of them plays in an episode."""

    reads_steps_late: bool = False  # a step's outcome may wait in the env until the next sample()
    maps_after_each_cut: bool = False  # it asks the mapping again for each piece of an episode

    def changing_methods(self) -> list[str]:
        """Return the names of RLlib's methods that add a policy to an algorithm, or remove one."""

    def policies_in(self, runner: EnvRunner) -> list[str]: ...

    def mapping_in(self, runner: EnvRunner) -> Any:
        """The function that it asks for each agent's policy. None while it is being built."""

    def set_mapping(self, runner: EnvRunner, mapping: Callable[..., str]) -> None: ...

    def episode_id(self, episode: RLlibEpisode) -> str: ...

    def policy_of(self, runner: EnvRunner, episode: RLlibEpisode, agent: AgentID) -> str: ...

    def note_env(self, episode: RLlibEpisode, env: AnyEnv) -> None:
        """As an episode is created, for `env_of`."""
        return

    def env_of(self, episode: RLlibEpisode, runner: EnvRunner) -> AnyEnv:
        """From what the mapping is first given in an episode. None if that does not tell."""

    def policies_that_played(self, samples: Batch) -> Iterator[tuple[str, dict[AgentID, str]]]:
        """By episode id, what the pieces of episodes in a sample say of their agents' policies."""
        return iter(())

    def add_to_runner(self, runner: EnvRunner, policy_id: str, template: str) -> None: ...

    def freeze_filters(self, runner: EnvRunner, policy_id: str) -> None: ...

    def remove_from_runner(self, runner: EnvRunner, policy_id: str) -> None: ...


class LearnerApi(Protocol):
    """A built algorithm, and what learns in it."""

    def policy_ids(self, algo: Algorithm) -> list[str]: ...

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        """RLlib's Policy or RLModule."""

    def runner_without_env(self, algo: Algorithm) -> EnvRunner:
        """Return a runner that follows the learner, for an algorithm that has no local one."""
        return None

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Module], _Result]
    ) -> list[_Result]:
        """Call a function on the policy's whole network, wherever that learns."""

    def on_trainers(
        self, algo: Algorithm, function: Callable[[str, object], _Result]
    ) -> list[_Result]:
        """Call a function on each Policy that learns, with its id, or on each Learner."""

    def threads(self, algo: Algorithm) -> list[threading.Thread]:
        """Those that learn, or load batches, in this process."""

    def watch_threads(self, algo: Algorithm) -> None:
        """Once: let the error of such a thread reach the script."""
        return

    def release(self, algo: Algorithm) -> None:
        """After RLlib's own clean-up: end the remote learners that it has left running."""
        return

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        """Call a function on each policy's id and each of its torch optimizers."""

    def rllibs_steps(self, algo: Algorithm) -> int:
        """Return RLlib's own lifetime count of env steps, for a run that rlshim has not counted."""

    def steps_arrived(self, algo: Algorithm) -> int:
        """Return a count that grows as samples reach the algorithm. Only its changes mean anything."""

    def check_corrections(self, algo: Algorithm, has_losses: bool) -> bool:
        """Raise if something has learnt without a correction that it needs.

        Return whether anything has learnt yet. `has_losses` says that the result shows so.
        """

    def figures(self, algo: Algorithm, reported: Mapping[str, Json]) -> Mapping[str, Json]:
        """Return by policy what the result lacks of its figures, or raise if one has diverged.

        `reported` has the result's own figures by policy.
        """

    def prepare(self, algo: Algorithm) -> None:
        """For an algorithm that rlshim's config has built, and again after a runner's restart."""

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        """Once, for DQN and SAC. `intensity` is the stated `training_intensity`."""

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        """Give evaluation the statistics of training. `gathers` allows calls to training's runners."""

    def trained_policies(self, algo: Algorithm) -> list[str]: ...

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        """`added` has for each new policy its template among the existing ones."""

    def catch_up(self, algo: Algorithm, policy_ids: Collection[str]) -> None:
        """Give the local env runner the learner's weights, if it may hold older ones."""
        return

    def coefficients(self, algo: Algorithm, policy_id: str, **changes: float) -> dict[str, float]:
        """Where there is no Policy to hold them: set and return `entropy_coeff` and `kl_coeff`."""
        return {}

    def forget_old_agents(self, algo: Algorithm, declared: Collection[AgentID]) -> None:
        """After each iteration, since an env may never use an id twice."""
        return

    def missing_losses(self, algo: Algorithm) -> dict[str, float]:
        """Losses that the algorithm computed but leaves out of its results."""
        return {}

    def unsaved_buffer(self, algo: Algorithm) -> Any:
        """Its replay buffer, if RLlib may leave that out even when it is asked to store it."""
        return None

    def before_restore(self, algo: Algorithm) -> None:
        """Note what `after_restore` is to put back."""
        return

    def after_restore(self, algo: Algorithm, steps: int) -> None:
        """Put right RLlib's step count, and the rates: a checkpoint brings those of its writer."""

    def inference(self, algo: Algorithm, policy_id: str) -> Inference: ...


class CheckpointApi(Protocol):
    def read_checkpoint(self, contents: Contents) -> None:
        """Fill in the policies and counts from `contents.folder`, without running anything."""

    def policy_folder(self, folder: Path, policy_id: str, is_rlshims: bool) -> Path | None:
        """Inside a whole checkpoint, if the policy can be loaded from one alone."""

    def load_policy(self, folder: Path) -> object:
        """RLlib's Policy or RLModule from a folder of its own."""

    def detached_inference(
        self, policy: Any, config: RLlibConfig, filters: Mapping[str | None, Filter]
    ) -> Inference:
        """For a Policy or RLModule that no env runner holds. `config` is its algorithm's, or None."""


class Inference(Protocol):
    """One policy's live network, between RLlib's observations and its actions before unsquashing."""

    observation_space: Space
    action_space: Space
    remembers: bool
    epsilon: float | None = None  # how often it explores, if it is epsilon-greedy
    squashes: str | None = None  # by tanh: "always", or only when "exploring"
    _logps: Any = 0.0

    def filters(self) -> Mapping[str | None, Filter]: ...

    def initial_state(self) -> Any:
        """In the form that a memory holds as its "state"."""

    def decide(
        self, observations: list[Any], agents: list[AgentID], memories: list[Memory], explore: bool
    ) -> list[Any]:
        """One action for each observation."""

    def unfiltered(self) -> Inference:
        """Where there is no Policy: return one that leaves filtering to its caller, as that did."""
        return self

    def latest_logps(self) -> Iterable[float]:
        """Of what `decide` has just chosen: 0 if greedily, and NaN if by Q values."""
        return itertools.cycle(np.ravel(self._logps))

    def outputs(self, observation: Any, agent: AgentID, memory: Memory) -> tuple[Any, Any]:
        """The network's outputs and its value for one observation, each None if it has none."""
