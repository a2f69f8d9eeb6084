"""What `get_policy` returns where RLlib has no Policy, and the weights of either kind."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

import numpy as np

from rlshim._files.modules import as_arrays
from rlshim._files.snapshot import BY_NAME, followed_by, portable_names
from rlshim._helpers import Forwarding
from rlshim._old_api.acting import Acting
from rlshim._releases.support import STACK_NAMES
from rlshim._stacks.choice import Stack, stack_of
from rlshim._stacks.runners import local_runner
from rlshim._types import Algorithm, Array, EnvRunner, Json, Module, Space
from rlshim._weights.portable import fitted, put_weights, take_snapshot
from rlshim.errors import CheckpointError


def set_weights(algo: Algorithm, policy_id: str, weights: dict[str, Array]) -> None:
    """They may have the names of either stack, and of RLlib's default models."""
    built, errors = take_snapshot(algo, policy_id), []
    for stack in sorted(STACK_NAMES, key=lambda name: name != built.stack):
        family, names = portable_names(weights, stack)
        tensors = {new: np.asarray(weights[old]) for old, new in names.items()}
        is_same = tensors.keys() == built.tensors.keys()
        source = dataclasses.replace(
            built, stack=stack, family=family, tensors=tensors, activations={}, filters=None,
            wiring=built.wiring if is_same else None,
        )  # fmt: skip
        try:
            put_weights(algo, policy_id, fitted(algo, policy_id, source)[0], [])
            return
        except CheckpointError as error:
            errors.append((family == BY_NAME, str(error)))
    raise CheckpointError(min(errors)[1])


class RunnerPolicy(Forwarding):
    """A policy as its env runner holds it. Other attributes are those of its RLModule."""

    def __init__(self, stack: Stack, runner: EnvRunner, policy_id: str) -> None:
        self._stack, self._runner, self._id = stack, runner, policy_id

    @property
    def _module(self) -> Module:
        return self._stack.runner.runner_networks(self._runner, self._id)[0]

    def _forwarded(self, name: str) -> Any:
        return getattr(self._module, name)

    @property
    def config(self) -> Any:
        return self._runner.config

    @property
    def observation_space(self) -> Space:
        return self._stack.runner.spaces(self._runner, self._id)[0]

    @property
    def action_space(self) -> Space:
        return self._stack.runner.spaces(self._runner, self._id)[1]

    @property
    def model(self) -> Module:
        """The user's ModelV2 or `Network`, or rlshim's, or else the RLModule."""
        own = ("rlshim_v2.model", "rlshim_network", "rlshim_default")
        return next(
            (x for name, x in self._module.named_modules() if name.endswith(own)), self._module
        )

    def is_recurrent(self) -> bool:
        return bool(self._module.is_stateful())

    def get_weights(self) -> dict[str, Array]:
        return as_arrays(self._module.state_dict())


class Policy(RunnerPolicy):
    """One of an algorithm. Its observations and actions are the env's own."""

    def __init__(self, algo: Algorithm, policy_id: str, acting: Callable[[], Acting]) -> None:
        super().__init__(stack_of(algo), local_runner(algo), policy_id)
        self._algo, self._acting = algo, acting

    def get_weights(self) -> dict[str, Array]:
        state = self._stack.learner.on_learners(self._algo, self._id, _weights_of)[0]
        return {k: x for k, x in state.items() if followed_by(k, self._stack.name) not in state}

    def set_weights(self, weights: dict[str, Array]) -> None:
        """In the learner, and in every env runner."""
        set_weights(self._algo, self._id, weights)

    def get_state(self) -> Json:
        return {"weights": self.get_weights()}

    def set_state(self, state: Json) -> None:
        self.set_weights(state["weights"])

    def get_initial_state(self) -> list[Array]:
        return self._acting().initial_state()

    def compute_single_action(
        self, obs: Any = None, state: list[Array] | None = None, **options: Any
    ) -> tuple[Any, list[Array], Json]:
        options = {**options, "policy_id": self._id, "full_fetch": True}
        return self._algo.compute_single_action(obs, state, **options)

    def compute_actions(
        self,
        obs_batch: Any,
        state_batches: list[Array] | None = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        info_batch: Any = None,
        explore: bool | None = None,
        **_: object,
    ) -> tuple[Any, list[Array], Json]:
        columns = {
            "prev_action": prev_action_batch,
            "prev_reward": prev_reward_batch,
            "info": info_batch,
        }
        results = [
            self._acting().one(
                observation,
                [part[row] for part in state_batches or ()],
                explore=explore,
                **{name: column[row] for name, column in columns.items() if column is not None},
            )
            for row, observation in enumerate(obs_batch)
        ]
        actions, states, extras = zip(*results)
        stacked = {name: np.stack([each[name] for each in extras]) for name in extras[0]}
        return np.array(actions), [np.stack(parts) for parts in zip(*states)], stacked

    def export_model(self, export_dir: str, onnx: int | None = None) -> None:
        self._algo.export_policy_model(export_dir, self._id, onnx)


def _weights_of(module: Module) -> dict[str, Array]:
    return as_arrays(module.state_dict())
