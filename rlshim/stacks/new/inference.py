"""Acting with an RLModule of the new stack."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.utils.numpy import flatten_inputs_to_1d_tensor
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, unbatch

from rlshim.errors import ConfigError, UnsupportedError
from rlshim.stacks.interface import Inference, Stack
from rlshim.stacks.new.sampler import modules_in

# Connectors that only move data between episodes and batches, which `decide` does itself.
_PLUMBING = ("Add", "AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "Write")
_EXPLORATION_IS_OVER = 10**12  # a step count past the end of any schedule


class ModuleInference(Inference):
    def __init__(self, stack: Stack, sampler: Any, policy_id: str) -> None:
        self._policy_id = policy_id
        self._filters = functools.partial(stack.filters, sampler, policy_id)
        self._module = module = modules_in(sampler.module)[policy_id]
        self.observation_space, self.action_space, _ = stack.spaces(sampler, policy_id)
        self.is_recurrent = bool(module.is_stateful())
        self._device = next(module.parameters(), torch.zeros(0)).device
        self._on_cpu = self._device.type == "cpu"
        self._steps = []
        for connector in sampler._env_to_module.connectors:
            name = type(connector).__name__
            if name == "MeanStdFilter":
                self._steps.append(self._normalise)
            elif name == "FlattenObservations":
                self._struct = get_base_struct_from_space(self.observation_space)
                self._steps.append(self._flatten)
            elif not (name.startswith(_PLUMBING) and type(connector).__module__.startswith("ray.")):
                raise UnsupportedError(
                    f"Actor cannot repeat what the connector {name} does to observations. Do that "
                    "work in the env, or run RLlib's connector pipeline yourself."
                )

    @functools.cached_property
    def _distribution(self) -> Any:
        """Read late, because a module that gives actions itself need not have one."""
        return self._module.get_inference_action_dist_cls()

    def _flatten(self, observation: Any, agent: Any) -> Any:
        return flatten_inputs_to_1d_tensor(observation, self._struct, batch_axis=False)

    def _normalise(self, observation: Any, agent: Any) -> Any:
        filters = self._filters()  # a restore may replace them
        if agent not in filters:
            served = list(filters)
            if len(served) != 1:
                raise ConfigError(
                    "The new API stack keeps an observation filter for each agent, and policy "
                    f"{self._policy_id!r} serves {served}. Pass one of them as agent_id."
                )
            agent = served[0]
        return filters[agent](observation, update=False)

    def decide(
        self, observations: list[Any], agents: list[Any], memories: list[Any], explore: bool
    ) -> list[Any]:
        for step in self._steps:
            observations = [step(seen, agent) for seen, agent in zip(observations, agents)]
        module, batch = self._module, {"obs": self._stack(observations)}
        if self.is_recurrent:
            states = [memory.get("state") or module.get_initial_state() for memory in memories]
            batch["obs"] = tree.map_structure(lambda tensor: tensor.unsqueeze(1), batch["obs"])
            batch["state_in"] = tree.map_structure(
                lambda *parts: torch.stack([torch.as_tensor(p).to(self._device) for p in parts]),
                *states,
            )
        with torch.no_grad():
            if explore:
                output = module.forward_exploration(batch, t=_EXPLORATION_IS_OVER)
            else:
                output = module.forward_inference(batch)
            actions = output["actions"] if "actions" in output else self._draw(output, explore)
        if self.is_recurrent:
            for row, memory in enumerate(memories):
                memory["state"] = tree.map_structure(lambda s: s[row], output["state_out"])  # noqa: B023
        if isinstance(actions, torch.Tensor):
            actions = actions.cpu().numpy()
        if isinstance(actions, np.ndarray):
            return list(actions.reshape(len(observations), *self.action_space.shape))
        return unbatch(tree.map_structure(lambda tensor: tensor.cpu().numpy(), actions))

    def _stack(self, rows: list[Any]) -> Any:
        if type(rows[0]) is not np.ndarray and tree.is_nested(rows[0]):
            return tree.map_structure(lambda *leaves: self._stack(list(leaves)), *rows)
        array = np.array(rows)
        tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
        return tensor if self._on_cpu else tensor.to(self._device)

    def _draw(self, output: Any, explore: bool) -> Any:
        logits = output["action_dist_inputs"]
        if self.is_recurrent:
            logits = logits[:, 0]
        if explore:
            return self._module.get_exploration_action_dist_cls().from_logits(logits).sample()
        # Building a distribution costs as much as the model.
        name = self._distribution.__name__
        if name == "TorchCategorical":
            return logits.cpu().numpy().argmax(-1)
        if name == "TorchDiagGaussian":
            return logits.cpu().numpy()[:, : logits.shape[-1] // 2]
        return _mode(self._distribution.from_logits(logits))


def _mode(distribution: Any) -> Any:
    """Not `to_deterministic` throughout: for MultiDiscrete, some releases transpose the batch."""
    if hasattr(distribution, "_cats"):
        return torch.stack([_mode(part) for part in distribution._cats], -1)
    if hasattr(distribution, "_flat_child_distributions"):
        modes = [_mode(part) for part in distribution._flat_child_distributions]
        return tree.unflatten_as(distribution._original_struct, modes)
    return distribution.to_deterministic().sample()
