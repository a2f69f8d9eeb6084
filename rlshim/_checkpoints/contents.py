"""What has been read from one of RLlib's own checkpoints."""

from __future__ import annotations

from pathlib import Path

from rlshim._checkpoints import unpickling
from rlshim._checkpoints.descriptions import activation_name, describe_space, numbers
from rlshim._checkpoints.files import read_safely, single_file
from rlshim._checkpoints.snapshot import Snapshot, portable_names
from rlshim._checkpoints.unpickling import fields
from rlshim._codecs.specs import ROLES
from rlshim._releases import checkpoints as layout
from rlshim._releases.checkpoints import HIDDEN_RUNS
from rlshim._types import Json, Settings


class Contents:
    """`snapshots` by policy, and where known the iteration and the step count."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.snapshots: dict[str, Snapshot] = {}
        self.iteration: int | None = None
        self.steps: int | None = None
        self.is_whole = bool(single_file(folder)) or self.has(layout.ALGORITHM_STATE)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def count_steps(self, counters: object) -> None:
        for count in filter(None, map(fields(counters).get, layout.STEP_COUNTERS)):
            self.steps = int(numbers(count))

    def algorithm_state(self) -> Json:
        state = fields(read_safely(self.folder / layout.ALGORITHM_STATE)) if self.is_whole else {}
        self.iteration = state.get("training_iteration", self.iteration)
        self.count_steps(state.get("counters"))
        return state

    def add(self, stack: str, policy_id: str, weights: object, spec: Json) -> Snapshot:
        family, names = portable_names(fields(weights), stack)
        tensors = {
            name: unpickling.array_of(fields(weights)[native]) for native, name in names.items()
        }
        if any(tensor is None for tensor in tensors.values()):
            raise ValueError(f"the weights of policy {policy_id!r} are not arrays")
        spaces = {r: [describe_space(spec[f"{r}_space"])] for r in ROLES if spec.get(f"{r}_space")}
        self.snapshots[policy_id] = Snapshot(stack, family, tensors, spaces=spaces)
        return self.snapshots[policy_id]


def note_activation(snapshot: Snapshot, activation: object) -> None:
    if activation is None or isinstance(activation, str):
        for name in snapshot.tensors:
            if name.startswith(HIDDEN_RUNS.get(snapshot.family, ())):
                snapshot.activations[name.rpartition(".")[0]] = activation_name(activation)


def note_scaling(snapshot: Snapshot, config: Settings) -> None:
    if "normalize_actions" in config:
        snapshot.normalize_actions = bool(config["normalize_actions"])
