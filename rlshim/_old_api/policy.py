"""What `get_policy` returns where RLlib has no Policy, and the weights of either kind."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Callable, Collection

import numpy as np
import tree
from ray.rllib.utils.spaces.space_utils import unbatch

from rlshim._checkpoints.native import from_checkpoint
from rlshim._files.modules import as_arrays
from rlshim._files.places import place_of
from rlshim._files.snapshot import BY_NAME, followed_by, portable_names
from rlshim._helpers import Forwarding
from rlshim._inference.live_policy import LivePolicy
from rlshim._old_api.acting import Acting
from rlshim._old_api.raw_policy import RawPolicy
from rlshim._old_api.results import ByPolicy
from rlshim._releases.old_members import OLD_STACK, members, refusal
from rlshim._releases.support import STACK_NAMES
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import local_runner
from rlshim._types import Algorithm, Array, Json, Module, Space
from rlshim._weights.folder import Checkpoint
from rlshim._weights.portable import fitted, put_weights, take_snapshot
from rlshim.errors import CheckpointError, UnsupportedError

_COEFFS = ("entropy_coeff", "kl_coeff")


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


class ModulePolicy(Forwarding):
    """An RLModule with the members of a Policy. Names that no Policy had are the module's own."""

    framework = "torch"
    observation_space: Space
    action_space: Space

    def __init__(
        self, module: Module, spaces: tuple[Space, ...], config: Any, acting: Callable[[], Acting]
    ) -> None:
        vars(self).update(observation_space=spaces[0], action_space=spaces[1])
        self._module, self._config, self._acting = module, _Config(config), acting

    def _forwarded(self, name: str) -> Any:
        if name in members("policy"):
            raise refusal("policy", name)
        return getattr(self._module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in members("policy"):
            raise UnsupportedError(
                f"Setting `{name}` of this Policy would not reach the learner. Put it into the "
                f"config, or: {OLD_STACK}."
            )
        super().__setattr__(name, value)

    @property
    def config(self) -> Any:
        return self._config

    @property
    def model(self) -> Module:
        from rlshim._old_api.exported_model import model_in

        return model_in(self._module)

    @property
    def device(self) -> Any:
        return next(self._module.parameters()).device

    @property
    def dist_class(self) -> type:
        from ray.rllib.models import ModelCatalog

        return ModelCatalog.get_action_dist(self.action_space, {}, framework="torch")[0]

    def is_recurrent(self) -> bool:
        return bool(self._module.is_stateful())

    def get_initial_state(self) -> list[Array]:
        return self._acting().initial_state()

    def num_state_tensors(self) -> int:
        return len(self.get_initial_state())

    def get_weights(self) -> dict[str, Array]:
        return as_arrays(self._module.state_dict())

    def set_weights(self, weights: dict[str, Array]) -> None:
        self._module.set_state(weights)

    def get_state(self) -> Json:
        return {"weights": self.get_weights()}

    def set_state(self, state: Json) -> None:
        self.set_weights(state["weights"])

    def compute_single_action(
        self,
        obs: Any = None,
        state: list[Array] | None = None,
        prev_action: Any = None,
        prev_reward: float | None = None,
        info: Json | None = None,
        *,
        input_dict: Json | None = None,
        explore: bool | None = None,
        **_: object,
    ) -> tuple[Any, list[Array], Json]:
        if input_dict is not None:
            obs, state, prev_action, prev_reward, info = _columns_of(input_dict)
        explores = self._config["explore"] if explore is None else explore
        before = {"prev_action": prev_action, "prev_reward": prev_reward, "info": info}
        return self._acting().one(_on_cpu(obs), state, explore=explores, **before)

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
        rows = unbatch(obs_batch) if isinstance(obs_batch, Mapping) else obs_batch
        columns = prev_action_batch, prev_reward_batch, info_batch
        results = [
            self.compute_single_action(
                observation,
                [part[row] for part in state_batches or ()],
                *(None if column is None or not len(column) else column[row] for column in columns),
                explore=explore,
            )
            for row, observation in enumerate(rows)
        ]
        return tree.map_structure(lambda *leaves: np.stack(leaves), *results)

    def compute_actions_from_input_dict(
        self, input_dict: Json, explore: bool | None = None, **_: object
    ) -> tuple[Any, list[Array], Json]:
        obs, states, actions, rewards, infos = _columns_of(input_dict)
        return self.compute_actions(obs, states, actions, rewards, infos, explore)

    def export_model(self, export_dir: str, onnx: int | None = None) -> None:
        from rlshim._old_api.exported_model import write_model

        if onnx:
            raise UnsupportedError("For ONNX, give the checkpoint to rlshim.export_onnx.")
        write_model(self._module, export_dir)

    @staticmethod
    def from_checkpoint(checkpoint: Any, policy_ids: Collection[str] | None = None) -> Any:
        return policy_from_checkpoint(checkpoint, policy_ids)


class Policy(ModulePolicy):
    """One of an algorithm. What is written to it reaches the learners and all env runners."""

    def __init__(self, algo: Algorithm, policy_id: str) -> None:
        self._algo, self._id, self._stack = algo, policy_id, stack_of(algo)
        runner = local_runner(algo)
        acting = functools.lru_cache(None)(functools.partial(raw_acting, algo, policy_id))
        module = self._stack.learner.policy(algo, policy_id)
        super().__init__(
            module, self._stack.runner.spaces(runner, policy_id), runner.config, acting
        )

    def _forwarded(self, name: str) -> Any:
        found = self._stack.learner.coefficients(self._algo, self._id) if name in _COEFFS else {}
        return found[name] if name in found else super()._forwarded(name)

    def __setattr__(self, name: str, value: Any) -> None:
        learner = self._stack.learner if name in _COEFFS else None
        if not (learner and name in learner.coefficients(self._algo, self._id, **{name: value})):
            super().__setattr__(name, value)

    @property
    def model(self) -> Module:
        from rlshim._old_api.lending import lend

        lend(self._algo, self._id)
        return super().model

    def get_weights(self) -> dict[str, Array]:
        state = self._stack.learner.on_learners(self._algo, self._id, _weights_of)[0]
        return {k: x for k, x in state.items() if followed_by(k, self._stack.name) not in state}

    def set_weights(self, weights: dict[str, Array]) -> None:
        set_weights(self._algo, self._id, weights)

    def export_model(self, export_dir: str, onnx: int | None = None) -> None:
        self._algo.export_policy_model(export_dir, self._id, onnx)


class _Config(Forwarding):
    """The learner has a config of its own, so only what concerns acting can be set here."""

    def __init__(self, config: Any) -> None:
        self._native = config

    def _forwarded(self, name: str) -> Any:
        return getattr(self._native, name)

    def __contains__(self, name: str) -> bool:
        return name in self._native

    def __getitem__(self, name: str) -> Any:
        return self._native[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name != "explore":
            raise UnsupportedError(
                f"Setting config[{name!r}] of this Policy would not reach the learner. Give it a "
                f"schedule, or build anew and restore. Or: {OLD_STACK}."
            )
        vars(self._native)[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_native":
            super().__setattr__(name, value)
        else:
            self[name] = value

    def update(self, changes: Json) -> None:
        for name, value in changes.items():
            self[name] = value


def raw_acting(holder: Any, policy_id: str | None) -> Acting:
    """It takes an algorithm, or a policy that was loaded alone."""
    policy = RawPolicy(holder, policy_id)
    return Acting(
        policy, True, bool(policy.inference.epsilon is None and policy.inference.squashes)
    )


def policy_from_checkpoint(checkpoint: Any, policy_ids: Collection[str] | None = None) -> Any:
    """Return one Policy for a path that ends in `policies/<id>`, or else a dict of them by id."""
    place = place_of(checkpoint)
    if isinstance(place, Path) and place.parent.name == "policies":
        return policy_from_checkpoint(place.parents[1])[place.name]
    saved = Checkpoint(place)
    wanted = [name for name in saved.snapshots if policy_ids is None or name in policy_ids]
    found = ByPolicy({x: _loaded(from_checkpoint(place, x)) for x in wanted or saved.snapshots})
    return found if saved.is_whole else next(iter(found.values()))


def _loaded(native: Any) -> Any:
    beside = native.rlshim_detached
    if beside.stack.traits.has_policy_objects:
        return native
    inference = LivePolicy(native, None).inference
    spaces = inference.observation_space, inference.action_space
    acting = functools.lru_cache(None)(functools.partial(raw_acting, native, None))
    return ModulePolicy(native, spaces, beside.config or {"explore": True}, acting)


def _columns_of(batch: Json) -> tuple[Any, ...]:
    states = [batch[f"state_in_{i}"] for i in range(len(batch)) if f"state_in_{i}" in batch]
    return (batch["obs"], states, *map(batch.get, ("prev_actions", "prev_rewards", "infos")))


def _on_cpu(observation: Any) -> Any:
    return observation.detach().cpu().numpy() if hasattr(observation, "detach") else observation


def _weights_of(module: Module) -> dict[str, Array]:
    return as_arrays(module.state_dict())
