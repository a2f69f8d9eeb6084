"""The files that a config trains from, and which policy learns from which of their rows."""

from __future__ import annotations

import functools
from typing import Any, Iterator, Sequence

from rlshim._codecs.gym_spaces import space_of
from rlshim._codecs.specs import ROLES, spec_of
from rlshim._datasets.files import DataFile, ParquetFile, TrainedPolicy, files_at, places_at
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._recording.file_format import Stretch
from rlshim._settings.context import BuildContext
from rlshim._types import Settings
from rlshim.errors import ConfigError, DataError


class Dataset:
    def __init__(self, paths: Sequence[str], config: TrainingAdapterConfig) -> None:
        self._config, self._agents = config, {str(agent): agent for agent in config.agents}
        self._policies = {
            name: TrainedPolicy(
                name,
                [spec_of(own[r]) for r in ROLES],
                config.actions_are_normalized,
                config.dict_order,
            )
            for name, own in config.own_spaces.items()
        }
        self.blocks: list[tuple[DataFile, int]] = []
        self._neighbours: dict[DataFile, set[str]] = {}  # the policies under the same path
        self._answers = functools.lru_cache(1024)(config.mapping.possible_answers)
        for files in map(files_at, paths):
            policies = {name for file in files for name in file.policies}
            self._neighbours.update(dict.fromkeys(files, policies))
            self.blocks += [(file, block) for file in files for block in range(file.blocks)]

    def read(self, file: DataFile, block: int) -> Iterator[tuple[TrainedPolicy, Stretch]]:
        return file.read(block, functools.partial(self._policy_of, file))

    def check(self) -> None:
        """The start of each file. Damage further on is found when it is read."""
        checked = set()
        for file in self._neighbours:
            if file.header is None or str(file.header) not in checked:
                checked.add(str(file.header))
                with file.named_in_errors():
                    next(self.read(file, 0), None)

    def _policy_of(self, file: DataFile, recorded: str, agent: str | None) -> TrainedPolicy | None:
        """The policy of that name, or else the one that the mapping gives the agent."""
        mapping, is_alone = self._config.mapping, self._neighbours[file] == {recorded}
        if not is_alone and recorded not in mapping.policies:
            raise DataError(
                f"{file.place} has rows of the policy {recorded!r}, and lies among those of "
                f"{sorted(self._neighbours[file])}. The config has {mapping.policies}. Give input_ "
                "the folder of each policy that is to be learnt from, or name the policies alike."
            )
        if not is_alone:
            return self._policies.get(recorded)
        own: Any = self._agents.get(agent, agent)  # type: ignore[arg-type]
        names = set(self._policies)
        if agent is not None and mapping.function is not None:
            names = (self._answers(own) & names) or names
        if recorded not in names and len(names) > 1:
            names &= {agent}
        if recorded not in names and len(names) != 1:
            raise DataError(
                f"{file.place} has rows of the policy {recorded!r}, and nothing tells which of "
                f"{list(self._policies)} is to learn from them. Give one of them that name."
            )
        return self._policies[recorded if recorded in names else names.pop()]


def spaces_from_files(paths: Sequence[str], settings: Settings) -> Settings:
    """The settings that stand in for an env."""
    files = [file for path in paths for file in files_at(path)]
    foreign = next((file for file in files if file.header is None), None)
    if foreign:
        raise ConfigError(
            f"The config has no env, and {foreign.place} does not tell its spaces. Call "
            ".environment() with the env, or with observation_space and action_space."
        )
    headers = {file.policies[0]: file.header or {} for file in files}
    spaces = {name: [space_of(x[f"{r}_space"]) for r in ROLES] for name, x in headers.items()}
    found: Settings = {f"{r}_space": x for r, x in zip(ROLES, next(iter(spaces.values())))}
    if any(header["multi_agent"] for header in headers.values()):
        stated = settings.get("policies") or spaces
        own = stated if isinstance(stated, dict) and stated is not spaces else dict.fromkeys(stated)
        found["policies"] = {
            name: (None, *spaces[name], spec or {})
            if name in spaces and isinstance(spec or {}, dict)
            else spec
            for name, spec in own.items()
        }
    keys = [file.header["action_mask_key"] for file in files if file.header]
    if any(keys) and "action_mask_key" not in settings:
        found["action_mask_key"] = next(filter(None, keys))
    return found


def refuse_own_files(paths: Sequence[str], context: BuildContext) -> None:
    """For a config that reads with RLlib's code."""
    for place in (place for path in paths for place in places_at(path)[:1]):
        if ".parquet" in str(place) and ParquetFile(place).is_rlshims:
            raise DataError(
                f"{place} is a recording of rlshim's. Only BC, MARWIL, DQN and SAC train from those, "
                f"with no reader of RLlib's or yours. For this {context.algorithm} config, record "
                "in RLlib's format with native_options(output=...)."
            )
