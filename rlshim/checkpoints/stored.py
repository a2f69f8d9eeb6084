"""What a checkpoint of any release holds, read without running anything in it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rlshim.checkpoints import inert, manifest
from rlshim.checkpoints.architecture import portable_names
from rlshim.checkpoints.descriptions import (
    activation_name,
    agent_key,
    describe_filter,
    describe_space,
    numbers,
)
from rlshim.checkpoints.inert import fields
from rlshim.checkpoints.location import (
    locate,
    module_states,
    read_inert,
    read_json,
    reading,
    single_file,
)
from rlshim.checkpoints.snapshot import Snapshot
from rlshim.envs.declarations import ROLES
from rlshim.stacks.recipe import TRIAL_COUNTS

_STEP_COUNTERS = ("num_env_steps_sampled", "num_steps_sampled", "num_env_steps_sampled_lifetime")
_HIDDEN_RUNS = {"actor_critic": ("actor.", "critic."), "q_network": ("trunk.",)}


class Stored:
    """`snapshots` by policy, and where known the release, the iteration and the step count."""

    def __init__(self, given: Any) -> None:
        self.folder = locate(given)
        self.manifest = manifest.read(self.folder)
        self.snapshots: dict[str, Snapshot] = {}
        self.ray: str | None = None
        self.iteration: int | None = None
        self.steps: int | None = None
        self.is_whole = bool(single_file(self.folder)) or self._has("algorithm_state.pkl")
        with reading(self.folder):
            self._read_metadata()
            file, modules = single_file(self.folder), module_states(self.folder)
            self.stack = "new" if modules else "old"
            if file:
                self._read_single_file(file)
            elif modules:
                self._read_modules(modules)
            else:
                self._read_policies()
            if not self.snapshots:
                raise ValueError("it holds no policy")
            if self._has(TRIAL_COUNTS):
                self.steps = read_json(self.folder / TRIAL_COUNTS)["env_steps"]
            if self.manifest:
                self.iteration, self.steps = self.manifest["iteration"], self.manifest["env_steps"]
                self.ray = self.manifest["ray"]
                for policy_id, description in self.manifest["policies"].items():
                    if policy_id in self.snapshots:
                        vars(self.snapshots[policy_id]).update(description)

    def _has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def _read_metadata(self) -> None:
        for name in ("rllib_checkpoint.json", "metadata.json"):
            if self._has(name):
                self.ray = read_json(self.folder / name).get("ray_version")
        for file in self.folder.glob("*.tune_metadata"):
            metadata = fields(read_inert(file))
            self.ray = metadata.get("ray_version", self.ray)
            self.iteration = metadata.get("iteration")
            self._count_steps(metadata.get("last_result"))
            self._count_steps({"num_steps_sampled": metadata.get("timesteps_total")})

    def _count_steps(self, counters: Any) -> None:
        for count in filter(None, map(fields(counters).get, _STEP_COUNTERS)):
            self.steps = int(numbers(count))

    def _algorithm_state(self) -> dict[str, Any]:
        state = fields(read_inert(self.folder / "algorithm_state.pkl")) if self.is_whole else {}
        self.iteration = state.get("training_iteration", self.iteration)
        self._count_steps(state.get("counters"))
        return state

    def _read_single_file(self, file: Path) -> None:
        worker = fields(inert.loads(read_inert(file)["worker"]))
        config, beside = worker.get("policy_config"), self.folder.parent / "params.pkl"
        if config is None and beside.is_file():  # Tune keeps the config in the trial's folder
            config = read_inert(beside)
        for policy_id, state in worker["state"].items():
            spec = worker.get("policy_specs", {}).get(policy_id)
            names = ("policy_class", "observation_space", "action_space", "config")
            spec = fields(spec) or dict(zip(names, getattr(spec, "args", ())))
            configs = [fields(config), fields(spec.get("config"))]
            self._add_policy(policy_id, state, spec, configs, worker["filters"])

    def _read_policies(self) -> None:
        worker = fields(self._algorithm_state().get("worker"))
        pattern = "policies/*/policy_state.pkl" if self.is_whole else "policy_state.pkl"
        for file in sorted(self.folder.glob(pattern)):
            state = fields(read_inert(file))
            spec = fields(state.get("policy_spec"))
            self._add_policy(
                file.parent.name, state, spec, [fields(spec.get("config"))], worker.get("filters")
            )

    def _add_policy(
        self, policy_id: str, state: Any, spec: Any, configs: list[Any], filters: Any
    ) -> None:
        """`configs` go from the algorithm's to the policy's own."""
        snapshot = self._add(policy_id, fields(state).get("weights"), spec)
        for config in configs:
            snapshot.normalize_actions = config.get("normalize_actions", snapshot.normalize_actions)
            _note_activation(snapshot, fields(config.get("model")).get("fcnet_activation", ...))
        if filters is not None:
            found = fields(filters).get(policy_id)
            is_filter = found is not None and inert.kind(found) != "NoFilter"
            snapshot.filters = [[None, describe_filter(found)]] if is_filter else []

    def _read_modules(self, files: dict[str, Path]) -> None:
        config = fields(self._algorithm_state().get("config"))
        if self.is_whole and not config:
            config = _constructor_arguments(self.folder)
        has_connectors = not config or config.get("_env_to_module_connector") is not None
        filters = self._read_connector_filters(has_connectors)
        for policy_id, file in files.items():
            if file.parent.name == "module_state_dir":
                spec = read_json(file.parents[1] / "rl_module_metadata.json")
                spec = spec["module_spec_dict"]["module_config"]
            else:
                spec = _constructor_arguments(file.parent)
            snapshot = self._add(policy_id, read_inert(file), spec)
            if has_connectors:  # they change the space, and what it was is not stored
                snapshot.spaces.pop("observation", None)
            model = fields(spec.get("model_config") or spec.get("model_config_dict"))
            _note_activation(snapshot, model.get("fcnet_activation", "tanh"))
            snapshot.normalize_actions, snapshot.filters = config.get("normalize_actions"), filters

    def _read_connector_filters(self, has_connectors: bool) -> list[list[Any]] | None:
        """Every agent's: which policy serves which is decided by code, and no code is run."""
        runner = self.folder / "env_runner"
        if not runner.is_dir():
            return None if has_connectors else []
        self._count_steps(read_inert(runner / "state.pkl"))
        for file in runner.glob("env_to_module_connector/*MeanStdFilter/state.pkl"):
            by_agent = fields(read_inert(file))
            return [[agent_key(agent), describe_filter(f)] for agent, f in by_agent.items()]
        return []

    def _add(self, policy_id: str, weights: Any, spec: dict[str, Any]) -> Snapshot:
        family, names = portable_names(fields(weights), self.stack)
        tensors = {name: inert.array_of(fields(weights)[native]) for native, name in names.items()}
        if any(tensor is None for tensor in tensors.values()):
            raise ValueError(f"the weights of policy {policy_id!r} are not arrays")
        spaces = {r: [describe_space(spec[f"{r}_space"])] for r in ROLES if spec.get(f"{r}_space")}
        self.snapshots[policy_id] = Snapshot(self.stack, family, tensors, spaces=spaces)
        return self.snapshots[policy_id]


def _constructor_arguments(folder: Path) -> dict[str, Any]:
    """Its keywords, or the fields of the one config that is passed instead."""
    positional, keywords = read_inert(folder / "class_and_ctor_args.pkl")["ctor_args_and_kwargs"]
    return fields(positional[0]) if positional else fields(keywords.get("config")) or keywords


def _note_activation(snapshot: Snapshot, activation: Any) -> None:
    if activation is None or isinstance(activation, str):
        for name in snapshot.tensors:
            if name.startswith(_HIDDEN_RUNS.get(snapshot.family, ())):
                snapshot.activations[name.rpartition(".")[0]] = activation_name(activation)
