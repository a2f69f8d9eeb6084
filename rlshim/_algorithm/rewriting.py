"""Calls `on_trajectory` in one env runner."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
import tree

from rlshim._learning.modes import evaluating
from rlshim._metrics.trajectory import Trajectory
from rlshim._stacks.choice import Stack
from rlshim._stacks.interface import RawTrajectory
from rlshim._stacks.tensor_rows import ActionReader, as_tensor, network_runner_in
from rlshim._types import Array, EnvRunner, Module, RLlibConfig, Settings


class Rewriter:
    def __init__(self, stack: Stack, call_hooks: Callable[[Settings], None]) -> None:
        self._stack, self._call_hooks = stack, call_hooks
        self._action_readers: dict[str, ActionReader] = {}

    def __call__(self, runner: EnvRunner, own: RawTrajectory, others: list[RawTrajectory]) -> Array:
        pieces = [
            Trajectory(raw, functools.partial(self._column, runner, raw), is_own=raw is own)
            for raw in (own, *others)
        ]
        module = self._module(runner, own)
        network: Any = getattr(network_runner_in(module), "network", module)
        network = network.model if getattr(network, "takes_vectors", False) else network
        keywords = {"trajectory": pieces[0], "others": pieces[1:], "network": network}
        with torch.no_grad(), evaluating(module):
            self._call_hooks({**keywords, "env_runner": runner})
        for piece in pieces:
            piece._check()
        return pieces[0].rewards

    def _module(self, runner: EnvRunner, raw: RawTrajectory) -> Module:
        return self._stack.runner.runner_networks(runner, raw.policy_id)[0]

    def _column(self, runner: EnvRunner, raw: RawTrajectory, name: str) -> Any:
        module = self._module(runner, raw)
        device = next(module.parameters(), torch.zeros(0)).device
        if name == "actions":
            return self._reader(runner, raw.policy_id)(raw.actions, device)
        column = tree.map_structure(lambda leaf: as_tensor(leaf, device), getattr(raw, name))
        own = network_runner_in(module)
        return column if own is None else own.observations(column.flatten(1))

    def _reader(self, runner: EnvRunner, policy_id: str) -> ActionReader:
        if policy_id not in self._action_readers:
            config: RLlibConfig = self._stack.runner.config_of(runner)
            emitted = self._stack.runner.spaces(runner, policy_id)[1]
            self._action_readers[policy_id] = ActionReader(emitted, config)
        return self._action_readers[policy_id]
