"""Records what an env and its agents do, in the env's own values, on any env runner."""

from __future__ import annotations

import copy
import dataclasses
import json
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any, Callable, Iterable
from urllib.parse import quote

from rlshim._codecs.masks import end_to_end
from rlshim._codecs.specs import ROLES, CodecSpec, SpaceMismatch, leaf_specs, spec_of
from rlshim._env.adapter_config import LOG_FOLDER, AdapterConfig
from rlshim._env.buffer import Problem, TransitionBuffer
from rlshim._env.lives import env_id
from rlshim._files.places import Remote, place_of, write_whole
from rlshim._recording.file_format import Row, bytes_per_row, file_of, leaf_values
from rlshim._types import AgentID, Array, ByAgent, Json, Space, Step
from rlshim.errors import EnvError, SpaceError

_FILE_BYTES = 2**26


@dataclasses.dataclass(eq=False)
class _Trajectory:
    """Its rows wait here until RLlib has told the log-probabilities of their actions."""

    header: Json
    number: int = 0
    life: int = 0
    length: int = 0
    rows: list[Row] = dataclasses.field(default_factory=list)
    logps: dict[int, float] = dataclasses.field(default_factory=dict)  # by step
    logps_told: int = 0
    key: tuple[str, AgentID] | None = None  # under which they come
    samples_since_end: int | None = None

    def add_logps(self, values: Iterable[float]) -> None:
        for value in values:
            self.logps[self.logps_told] = float(value)
            self.logps_told += 1

    def take_rows(self, patience: int) -> list[Row]:
        is_overdue = (self.samples_since_end or 0) > patience
        waiting = 0 if self.key is None or is_overdue else max(self.length - self.logps_told, 0)
        count = max(len(self.rows) - waiting, 0)
        taken, self.rows = self.rows[:count], self.rows[count:]
        return [row._replace(action_logp=self.logps.pop(row.t, None)) for row in taken]


class Recording:
    """Of one episode. It keeps accounts of its own, since RLlib's leave scripted agents out."""

    def __init__(self, adapter: Any) -> None:
        self._adapter, self._id = adapter, uuid.uuid4().hex
        self._buffer = TransitionBuffer(self._snapshot, self._report, possible_agents=frozenset())
        self._mask_key = adapter._adapter_config.recorded_mask_key
        self._seen: ByAgent = {}  # each agent's latest observation and mask
        self._actions: ByAgent = {}
        self._trajectories: dict[AgentID, _Trajectory] = {}
        self._lives: Counter[AgentID] = Counter()
        self._link: tuple[str, Callable[[AgentID], AgentID]] | None = None

    def link(self, episode_id: str, key_of: Callable[[AgentID], AgentID]) -> None:
        """To the names that its agents have in RLlib's samples."""
        self._link = episode_id, key_of

    def note_actions(self, actions: ByAgent) -> None:
        self._actions.update(copy.deepcopy(actions))

    def note_logp(self, agent: AgentID, logp: float) -> None:
        self._trajectory(agent).add_logps([logp])

    def note(self, step: Step, rllibs: TransitionBuffer | None = None) -> None:
        buffer, self._infos = self._buffer, step[4]
        buffer.record(step, time_is_up=bool(rllibs and rllibs.over and not rllibs.overrules_env))
        if rllibs:
            buffer.holds, buffer.final = rllibs.holds, buffer.final | rllibs.final
        if not (buffer.asked or buffer.over):
            return
        observations, *columns, _ = buffer.emit()
        for agent, seen in observations.items():
            if agent in self._actions:
                self._add_row(agent, seen, *(column[agent] for column in columns))
            else:
                self._seen[agent] = seen

    def abandon(self) -> None:
        """A row whose outcome the env has not given is no transition."""
        for trajectory in self._trajectories.values():
            trajectory.samples_since_end = 0

    def _snapshot(self, agent: AgentID, observation: Any) -> tuple[Any, Any]:
        info = self._infos.get(agent)
        mask = info.get(self._mask_key) if self._mask_key and isinstance(info, Mapping) else None
        return copy.deepcopy((observation, mask))

    def _report(self, problem: Problem) -> None:
        if problem.fatal:
            raise EnvError(f"{self._adapter._env_api.name}: {problem}")

    def _add_row(
        self, agent: AgentID, seen: Any, reward: float, terminated: bool, truncated: bool
    ) -> None:
        trajectory, both = self._trajectory(agent), (self._seen.pop(agent), seen)
        observations, actions = (trajectory.header[f"{role}_space"] for role in ROLES)
        action = self._leaves(actions, self._actions.pop(agent), "action", agent)
        before, after = (self._leaves(observations, x, "observation", agent) for x, _ in both)
        masks = (None if mask is None else end_to_end(mask, actions) for _, mask in both)
        place = self._id, str(env_id(agent)), trajectory.life, trajectory.length
        row = Row(*place, before, action, reward, after, terminated, truncated, *masks)
        trajectory.rows.append(row)
        trajectory.length += 1
        if terminated or truncated:
            self._trajectories.pop(agent).samples_since_end = 0
        else:
            self._seen[agent] = seen

    def _leaves(self, spec: CodecSpec, value: Any, role: str, agent: AgentID) -> list[Array]:
        try:
            return leaf_values(spec, value)
        except SpaceMismatch as mismatch:  # a scripted policy's values pass no codec
            where = f"Agent {agent!r}, step {self._buffer.step}"
            raise self._adapter._mismatch(mismatch, role, where) from None

    def _trajectory(self, agent: AgentID) -> _Trajectory:
        if agent not in self._trajectories:
            own, state = env_id(agent), self._adapter._runner_state
            policy_id, is_scripted, spaces = self._adapter.player_of(own)
            header = {
                **{f"{role}_space": recorded_spec(role, x) for role, x in zip(ROLES, spaces)},
                "policy_id": policy_id,
                "multi_agent": self._adapter._has_agents,
                "action_mask_key": self._mask_key,
            }
            self._trajectories[agent] = trajectory = _Trajectory(header, life=self._lives[own])
            self._lives[own] += 1
            if self._link and not is_scripted:
                trajectory.key = self._link[0], self._link[1](agent)
            state.writer = state.writer or Writer(self._adapter._adapter_config)
            state.writer.follow(trajectory)
        return self._trajectories[agent]


def recorded_spec(role: str, space: Space) -> CodecSpec:
    spec = spec_of(space)
    if '"repeated"' in json.dumps(spec) or not all("shape" in x for x in leaf_specs(spec)):
        raise SpaceError(
            f"The {role} space {space!r:.200} has no fixed columns, so it cannot be recorded. "
            "Describe it with the spaces of rlshim.spaces."
        )
    return spec


class Writer:
    """One for an env runner. Each file is written whole, and holds one policy's rows."""

    def __init__(self, config: AdapterConfig) -> None:
        self._config, self._count, self._patience = config, 0, 0
        self._trajectories: list[_Trajectory] = []
        self._rows: dict[str, list[tuple[int, Row]]] = {}  # by header, with their trajectories
        self.log_folder: str | None = None

    def follow(self, trajectory: _Trajectory) -> None:
        trajectory.number = self._count = self._count + 1
        self._trajectories.append(trajectory)

    def end_sample(self, logps: Iterable[tuple[str, AgentID, Array]], envs: int) -> None:
        """An env runner may hold an episode of each of its envs back for a later sample."""
        by_key = {trajectory.key: trajectory for trajectory in self._trajectories}
        for episode_id, agent, values in logps:
            if (episode_id, agent) in by_key:
                by_key[episode_id, agent].add_logps(values)
        for trajectory in self._trajectories:
            if trajectory.samples_since_end is not None:
                trajectory.samples_since_end += 1
        self._patience = envs + 1
        self.write(only_full=True)

    def write(self, *, is_last: bool = False, only_full: bool = False) -> None:
        for each in self._trajectories:
            rows = each.take_rows(-1 if is_last else self._patience)
            if rows:
                waiting = self._rows.setdefault(json.dumps(each.header), [])
                waiting += [(each.number, row) for row in rows]
        self._trajectories = [
            x for x in self._trajectories if x.rows or x.samples_since_end is None
        ]
        config = self._config
        folder = self.log_folder if config.output == LOG_FOLDER else config.output
        if not folder:  # the log folder is not known yet
            return
        for text, waiting in self._rows.items():
            header = json.loads(text)
            most = max((config.output_max_file_size or _FILE_BYTES) // bytes_per_row(header), 1)
            most = min(most, config.output_max_rows_per_file or most)
            while len(waiting) >= (most if only_full else 1):
                waiting.sort(key=lambda pair: pair[0])
                _write_file(str(folder), header, [row for _, row in waiting[:most]])
                del waiting[:most]


def _write_file(output: str, header: Json, rows: list[Row]) -> None:
    folder = quote(header["policy_id"], safe="").replace(".", "%2E")
    name, place = f"{folder}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet", place_of(output)
    file = place.child(name) if isinstance(place, Remote) else place / name
    write_whole(file, file_of(header, rows))
