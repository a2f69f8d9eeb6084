"""All that rlshim keeps on RLlib's objects: one record for an algorithm, and one for a runner."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from dataclasses import field
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence, Tuple

from rlshim._types import AgentID, Algorithm, AnyEnv, EnvRunner, Settings
from rlshim.errors import RlshimError

LoggedValue = Tuple[str, str, float]  # name, reduction and value
_ATTRIBUTE = "rlshim_state"


class EpisodeSummary(NamedTuple):
    length: int
    total: float
    logged: dict[str, tuple[float, int]]  # each sum with its count
    agent_returns: Sequence[tuple[str, float]] = ()  # each with its policy
    hist_data: Mapping[str, Any] = {}
    media: Mapping[str, Any] = {}


@dataclasses.dataclass
class RunnerStats:
    """Holds what the envs of some runners have done since the algorithm last asked."""

    steps: int = 0
    agent_steps: int = 0
    episodes: list[EpisodeSummary] = field(default_factory=list)
    logged: list[LoggedValue] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)  # by kind, for the main process

    def count(self, steps: int, agent_steps: int) -> None:
        self.steps += steps
        self.agent_steps += agent_steps

    def __add__(self, other: RunnerStats) -> RunnerStats:
        counts = self.steps + other.steps, self.agent_steps + other.agent_steps
        lists = self.episodes + other.episodes, self.logged + other.logged
        return RunnerStats(*counts, *lists, {**self.warnings, **other.warnings})


class RunnerClock:
    """Tells the algorithm's env steps inside a runner, for the schedule of exploration.

    Since the algorithm's count was last settled, it takes each runner to have played as much as this one.
    """

    def __init__(self) -> None:
        self.own_steps = 0
        self._settled = self._own_when_settled = self._own_when_collected = 0
        self._runners = 1

    def __deepcopy__(self, memo: object) -> RunnerClock:
        return self  # a copy of a module follows the same clock

    def start(self, steps: int, runners: int) -> RunnerClock:
        self._settled, self._runners = steps, runners
        self._own_when_settled = self._own_when_collected = self.own_steps
        return self

    def follow(self, settled: int) -> None:
        """Take the algorithm's count, which holds all that it had collected before now."""
        self._settled, self._own_when_settled = settled, self._own_when_collected
        self._own_when_collected = self.own_steps

    def now(self) -> int:
        return self._settled + (self.own_steps - self._own_when_settled) * self._runners


@dataclasses.dataclass(eq=False)
class RunnerState:
    """It outlives each of the runner's envs."""

    stats: RunnerStats = field(default_factory=RunnerStats)
    clock: RunnerClock = field(default_factory=RunnerClock)
    # The runner steps its envs ahead of its samples, so a step counts once a sample holds it.
    counts_sampled_steps: bool = False
    has_configured_envs: bool = False  # rlshim's config makes them, and no other adapter is bound
    is_remaking_envs: bool = False  # after its constructor has ended
    needed: set[Any] = field(default_factory=set)  # corrections
    confirmed: set[Any] = field(default_factory=set)  # those among them that have run
    channel: str | None = None  # under which it leaves its stats, in case it dies
    failure_key: str | None = None  # under which it leaves the error of rlshim's that it dies of
    league_version: str | None = None
    kept_calls: dict[str, Callable[[AnyEnv], object]] = field(default_factory=dict)  # for new envs
    envs_made: int = 0
    seeds_given: int = 0
    connectors: dict[str, Settings] = field(default_factory=dict)  # of the old stack, by policy
    buffers: dict[int, Any] = field(default_factory=dict)  # the transition buffers of its envs
    guests: dict[AgentID, None] = field(default_factory=dict)  # undeclared agents, oldest first
    agents_join_late: bool = False
    source: Callable[..., list[Any]] | None = None  # of pieces, in place of its own sampling
    spare_envs: Iterator[AnyEnv] = field(default_factory=lambda: iter(()))  # a simulator's copies
    writer: Any = None  # of its recordings
    get_policy: Callable[[str], Any] | None = None  # its algorithm's, if it is the local runner

    def note_steps(self, steps: int, agent_steps: int) -> None:
        """Note steps that an env has played, or that were read from a dataset."""
        self.clock.own_steps += steps
        if not self.counts_sampled_steps:
            self.stats.count(steps, agent_steps)

    def sample(self, steps: int | None, episodes: int | None, explore: bool) -> list[Any]:
        assert self.source is not None
        with self.reporting_failure():
            return self.source(steps, episodes, explore)

    def finish_recordings(self) -> None:
        if self.writer:
            self.writer.write(is_last=True)

    def take_stats(self) -> RunnerStats:
        taken, self.stats = self.stats, RunnerStats()
        return taken

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except RlshimError as error:
            self.note_failure(error)
            raise

    def note_failure(self, error: RlshimError) -> None:
        from ray.experimental import internal_kv as store  # `metrics` needs no Ray

        if self.failure_key:
            store._internal_kv_put(self.failure_key, pickle.dumps(error))


@dataclasses.dataclass(eq=False)
class AlgorithmState:
    league: Any = None  # None: nothing has changed since the build
    first_league: Any = None
    settled_steps: int | None = None  # see `steps.py`
    arrived_when_settled: int = 0
    is_paced: bool = False
    lent_models: Any = None  # those of the local runner that a script holds, and may write to
    is_in_checkpoint: bool = False  # a save or restore is under way, which rlshim will finish
    # Under `create_local_env_runner=False`, a runner with no env, and the iteration of its weights.
    own_runner: EnvRunner = None
    own_runner_iteration: int | None = None


def runner_state(runner: EnvRunner) -> RunnerState:
    """Return the runner's record. Without a runner, it is one that nobody else has."""
    holder: Settings = {} if runner is None else runner.__dict__
    return holder.get(_ATTRIBUTE) or holder.setdefault(_ATTRIBUTE, RunnerState())


def give_state(runner: EnvRunner, state: RunnerState) -> None:
    runner.__dict__[_ATTRIBUTE] = state


def algorithm_state(algo: Algorithm) -> AlgorithmState:
    holder: Settings = algo.__dict__
    return holder.get(_ATTRIBUTE) or holder.setdefault(_ATTRIBUTE, AlgorithmState())
