"""All that rlshim keeps on RLlib's objects: one record for an algorithm, and one for a runner."""

from __future__ import annotations

import dataclasses
import pickle
from dataclasses import field
from typing import TYPE_CHECKING, Any, Callable, Mapping, NamedTuple, Sequence, Tuple

from rlshim._types import AgentID, Algorithm, AnyEnv, EnvRunner, Settings
from rlshim.errors import RlshimError

if TYPE_CHECKING:
    from rlshim._env.buffer import TransitionBuffer
    from rlshim._policies.league import League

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
    """What the envs of some runners have done since the algorithm last asked."""

    steps: int = 0
    agent_steps: int = 0
    episodes: list[EpisodeSummary] = field(default_factory=list)
    logged: list[LoggedValue] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)  # by kind, for the main process

    def __add__(self, other: RunnerStats) -> RunnerStats:
        counts = self.steps + other.steps, self.agent_steps + other.agent_steps
        lists = self.episodes + other.episodes, self.logged + other.logged
        return RunnerStats(*counts, *lists, {**self.warnings, **other.warnings})


@dataclasses.dataclass(eq=False)
class RunnerState:
    """It outlives each of the runner's envs."""

    stats: RunnerStats = field(default_factory=RunnerStats)
    channel: str | None = None  # under which it leaves its stats, in case it dies
    failure_key: str | None = None  # under which it leaves the error of rlshim's that it dies of
    league_version: str | None = None
    kept_calls: dict[str, Callable[[AnyEnv], object]] = field(default_factory=dict)  # for new envs
    envs_made: int = 0
    seeds_given: int = 0
    connectors: dict[str, Settings] = field(default_factory=dict)  # of the old stack, by policy
    buffers: dict[int, TransitionBuffer] = field(default_factory=dict)  # of its envs' episodes
    guests: dict[AgentID, None] = field(default_factory=dict)  # undeclared agents, oldest first
    agents_join_late: bool = False
    source: Callable[..., list[Any]] | None = None  # of pieces, in place of its own sampling
    spare_envs: list[AnyEnv] = field(default_factory=list)  # a simulator's further copies
    writer: Any = None  # of its recordings
    _clock_start: int = 0
    _runners: int = 1

    def count_step(self, agents: int) -> None:
        self.stats.steps += 1
        self.stats.agent_steps += agents

    def sample(self, steps: int | None, episodes: int | None, explore: bool) -> list[Any]:
        assert self.source is not None
        try:
            return self.source(steps, episodes, explore)
        except RlshimError as error:
            self.note_failure(error)
            raise

    def finish_recordings(self) -> None:
        if self.writer:
            self.writer.write(is_last=True)

    def take_stats(self) -> RunnerStats:
        self._clock_start = self._now()
        taken, self.stats = self.stats, RunnerStats()
        return taken

    def note_failure(self, error: RlshimError) -> None:
        from ray.experimental import internal_kv as store  # `metrics` needs no Ray

        if self.failure_key:
            store._internal_kv_put(self.failure_key, pickle.dumps(error))

    def start_clock(self, steps: int, runners: int) -> Callable[[], int]:
        """It tells the env steps of all runners, if the others sample as much as this one."""
        self._clock_start, self._runners = steps - self.stats.steps * runners, runners
        return lambda: self._now()  # a copy of a module would copy a bound method's object too

    def _now(self) -> int:
        return self._clock_start + self.stats.steps * self._runners


@dataclasses.dataclass(eq=False)
class AlgorithmState:
    league: League | None = None  # None: nothing has changed since the build
    first_league: League | None = None
    is_in_checkpoint: bool = False  # a save or restore is under way, which rlshim will finish
    # Under `create_local_env_runner=False`, a runner with no env, and the iteration of its weights.
    own_runner: EnvRunner = None
    own_runner_iteration: int | None = None


def runner_state(runner: EnvRunner) -> RunnerState:
    """Without a runner, one that nobody reads."""
    holder: Settings = {} if runner is None else runner.__dict__
    return holder.get(_ATTRIBUTE) or holder.setdefault(_ATTRIBUTE, RunnerState())


def algorithm_state(algo: Algorithm) -> AlgorithmState:
    holder: Settings = algo.__dict__
    return holder.get(_ATTRIBUTE) or holder.setdefault(_ATTRIBUTE, AlgorithmState())
