"""Restores a checkpoint whose network is laid out unlike the built one, as RLlib's own models are.

RLlib's restore does all else. What it would load into networks and optimizers is caught on its way,
and is then loaded in the built network's form.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any, Callable, Iterator

import numpy as np

from rlshim._files.layers import parameter_order
from rlshim._files.modules import as_arrays, load_network
from rlshim._files.rearranging import rearranged
from rlshim._files.snapshot import Snapshot, followed_by, portable_names
from rlshim._hooks import Order, hook, unhook
from rlshim._stacks.choice import STACKS, stack_of
from rlshim._stacks.runners import on_all_runners
from rlshim._types import Algorithm, Array, EnvRunner, Json, Module
from rlshim._weights.portable import target_for

_LOAD, _CAUGHT = "load_state_dict", "rlshim_caught_state"


def _catch(holder: object) -> None:
    vars(holder)[_CAUGHT] = {}
    hook(holder, _LOAD, _keep_state, Order.GUARD)


def _keep_state(
    holder: object, load: object, /, state: Json, *args: object, **kwargs: object
) -> tuple[list[str], list[str]]:
    vars(holder)[_CAUGHT] = vars(holder)[_CAUGHT] or state  # the first is the checkpoint's
    return [], []  # nothing is missing or unexpected


def _release(holder: object) -> Json:
    """Return the state that was caught."""
    unhook(holder, _LOAD, _keep_state)
    return vars(holder).pop(_CAUGHT, {})


def _in_runner(act: Callable[[Any], object], stack: str, policy_id: str, runner: EnvRunner) -> None:
    api = STACKS[stack].runner
    for holder in (
        *api.runner_networks(runner, policy_id),
        *api.runner_optimizers(runner, policy_id),
    ):
        act(holder)


def _on_optimizer(
    act: Callable[[Any], object], wanted: str, policy_id: str, optimizer: Any
) -> None:
    if policy_id == wanted:
        act(optimizer)


@contextlib.contextmanager
def converting(algo: Algorithm, policy_id: str, source: Snapshot) -> Iterator[None]:
    stack, target = stack_of(algo), target_for(algo, policy_id, source)
    is_alike = (source.wiring is None) == (target.wiring is None)
    if is_alike and source.tensors.keys() == target.tensors.keys():
        yield
        return

    def everywhere(act: Callable[[Any], object]) -> None:
        stack.learner.on_learners(algo, policy_id, act)
        stack.learner.on_optimizers(algo, functools.partial(_on_optimizer, act, policy_id))
        on_all_runners(algo, functools.partial(_in_runner, act, stack.name, policy_id))

    everywhere(_catch)
    try:
        yield
        saved, own = stack.learner.on_learners(algo, policy_id, _caught)[0]
        conversion = _Conversion(source, target, saved, own)
        stack.learner.on_learners(algo, policy_id, conversion.load_targets)
        load = functools.partial(_on_optimizer, conversion.load_moments, policy_id)
        stack.learner.on_optimizers(algo, load)
    finally:
        everywhere(_release)


def _caught(network: Module) -> tuple[dict[str, Array], list[str]]:
    return as_arrays(_release(network)), list(network.state_dict())


@dataclasses.dataclass
class _Conversion:
    source: Snapshot
    target: Snapshot
    saved: dict[str, Array]  # by the checkpoint's own names
    own_names: list[str]

    def _converted(self, tensors: dict[str, Array], *, is_moment: bool = False) -> dict[str, Array]:
        """From the checkpoint's names to the built network's."""
        stack = self.source.stack
        named = {new: tensors[old] for old, new in portable_names(self.saved, stack)[1].items()}
        source = dataclasses.replace(self.source, tensors=named)
        portable = rearranged(source, self.target, is_moment=is_moment).tensors
        return {own: portable[new] for own, new in portable_names(self.own_names, stack)[1].items()}

    def load_targets(self, network: Module) -> None:
        stack = self.source.stack
        targets = {followed_by(name, stack) or "": x for name, x in self.saved.items()}
        if targets.keys() & self.saved.keys():
            state = self._converted({**self.saved, **targets})
            own = {x: followed_by(x, stack) for x in self.own_names}
            load_network(
                {x: state[online] for x, online in own.items() if online in state}, stack, network
            )

    def load_moments(self, optimizer: Any) -> None:
        import torch

        order, numbered = parameter_order(self.saved), _release(optimizer).get("state", {})
        moments = {order[int(number)]: own for number, own in numbered.items()}
        weights = [x for group in optimizer.param_groups for x in group["params"]]
        optimizer.state.clear()
        for kind, example in next(iter(moments.values()), {}).items():
            found = dict.fromkeys(self.own_names, example)  # a count of steps is the same for all
            if kind != "step":
                zeros = {name: np.zeros_like(x) for name, x in self.saved.items()}
                given = as_arrays({name: torch.as_tensor(x[kind]) for name, x in moments.items()})
                found = self._converted({**zeros, **given}, is_moment=True)
            for name, weight in zip(parameter_order(self.own_names), weights):
                if name in found:
                    value = torch.as_tensor(found[name], dtype=torch.float32).clone()
                    optimizer.state[weight][kind] = value if kind == "step" else value.to(weight)
