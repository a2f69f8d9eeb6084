"""Brings what a script writes into `get_policy().model` to the learners.

On a stack without Policy objects, that model is the local env runner's copy.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any, Iterator, NamedTuple

import torch

from rlshim._hooks import Order, hook
from rlshim._releases.members import names_of
from rlshim._stacks.choice import STACKS, stack_of
from rlshim._stacks.runners import local_runner, on_all_runners
from rlshim._stacks.state import algorithm_state
from rlshim._types import Algorithm, EnvRunner, Module
from rlshim.errors import UnsupportedError

_ROUTE = 'Change a model in its constructor, or choose api_stack("old")'


class _Tensor(NamedTuple):
    value: torch.Tensor
    learns: bool


def lend(algo: Algorithm, policy_id: str) -> None:
    state = algorithm_state(algo)
    if state.lent_models is None:
        state.lent_models = LentModels(algo)
    state.lent_models.add(policy_id)


class LentModels:
    """It keeps a copy of each as RLlib has left it. Whatever then differs is the script's doing."""

    def __init__(self, algo: Algorithm) -> None:
        self._algo, self._stack = weakref.ref(algo), stack_of(algo)
        self._copies: dict[str, dict[str, _Tensor]] = {}
        self._is_rllibs_turn = False
        for name in (
            "step",
            "evaluate",
            *names_of("Algorithm.save_checkpoint", "Algorithm.save_to_path"),
        ):
            hook(algo, name, self._while_rllib_writes, Order.OLD_API)
        hook(local_runner(algo), "sample", self._while_callbacks_write, Order.OLD_API)

    def add(self, policy_id: str) -> None:
        if policy_id not in self._copies:
            self._stack.learner.catch_up(self._algo(), [policy_id])
            self._copies[policy_id] = _copy_of(self._module(policy_id))

    def note_as_they_are(self) -> None:
        present = self._stack.learner.policy_ids(self._algo()) if self._copies else ()
        self._copies = {x: _copy_of(self._module(x)) for x in self._copies if x in present}

    def pass_on_writes(self) -> None:
        if self._is_rllibs_turn:
            return
        before = self._copies
        self.note_as_they_are()
        for policy_id, now in self._copies.items():
            changes = _changes(policy_id, before[policy_id], now)
            if changes:
                algo, write = self._algo(), functools.partial(_write, policy_id, changes)
                self._stack.learner.on_learners(algo, policy_id, write)
                on_all_runners(
                    algo, functools.partial(_in_runner, self._stack.name, policy_id, write)
                )

    def _module(self, policy_id: str) -> Module:
        return self._stack.learner.policy(self._algo(), policy_id)

    def _while_rllib_writes(
        self, algo: Algorithm, proceed: Any, /, *args: Any, **named: Any
    ) -> Any:
        with self._turn(is_rllibs=True):
            return proceed(*args, **named)

    def _while_callbacks_write(
        self, runner: EnvRunner, sample: Any, /, *args: Any, **named: Any
    ) -> Any:
        with self._turn(is_rllibs=False):
            return sample(*args, **named)

    @contextlib.contextmanager
    def _turn(self, *, is_rllibs: bool) -> Iterator[None]:
        before = self._is_rllibs_turn
        self._hand_over(to_rllib=is_rllibs)
        try:
            yield
        finally:
            self._hand_over(to_rllib=before)

    def _hand_over(self, *, to_rllib: bool) -> None:
        if self._is_rllibs_turn:
            self.note_as_they_are()
        else:
            self.pass_on_writes()
        self._is_rllibs_turn = to_rllib


def _tensors_of(module: Module) -> dict[str, torch.Tensor]:
    return {**dict(module.named_buffers()), **dict(module.named_parameters())}


def _copy_of(module: Module) -> dict[str, _Tensor]:
    tensors = _tensors_of(module).items()
    return {name: _Tensor(x.detach().cpu().clone(), x.requires_grad) for name, x in tensors}


def _changes(policy_id: str, before: dict[str, _Tensor], now: dict[str, _Tensor]) -> dict[str, Any]:
    """Return by name the new value and the new flag, each None if it is as before."""
    if now.keys() != before.keys():
        raise UnsupportedError(
            f"The model of policy {policy_id!r} has gained or lost {sorted(now.keys() ^ before.keys())}, "
            f"which cannot reach the learner. {_ROUTE}."
        )
    found = {}
    for name, (value, learns) in now.items():
        is_same, learns_alike = value.equal(before[name].value), learns == before[name].learns
        if not (is_same and learns_alike):
            found[name] = None if is_same else value, None if learns_alike else learns
    return found


def _write(policy_id: str, changes: dict[str, Any], module: Module) -> None:
    tensors = _tensors_of(module)
    for name, (value, learns) in changes.items():
        # Some env runners drop the critic and move the actor's encoder up a level.
        own = tensors.get(name, tensors.get(name.replace("encoder.", "encoder.actor_encoder.", 1)))
        if own is None or (value is not None and own.shape != value.shape):
            raise UnsupportedError(
                f"{name} of policy {policy_id!r} has changed, and the learner has nothing of that "
                f"name and shape. {_ROUTE}."
            )
        if value is not None:
            own.detach().copy_(value)
        if learns is not None:
            own.requires_grad_(learns)
            own.grad = None  # or the optimizer would go on with the last one


def _in_runner(stack: str, policy_id: str, write: Any, runner: EnvRunner) -> None:
    write(STACKS[stack].runner.runner_networks(runner, policy_id)[0])
