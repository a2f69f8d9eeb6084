"""Acting with an RLModule of the new stack."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, Mapping

import numpy as np
import torch
import tree
from ray.rllib.utils.numpy import flatten_inputs_to_1d_tensor
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, unbatch

from rlshim._codecs.specs import kind_of, refuse_nan
from rlshim._filters.filter import ObservationFilter, filter_for, filtered
from rlshim._releases.members import name_of
from rlshim._stacks.interface import Inference
from rlshim._stacks.new.q_module import EXPLORATION_IS_OVER, hook_q_module
from rlshim._stacks.new.tensors import stacked
from rlshim._stacks.new.wrapped_catalog import NetworkEncoder
from rlshim._types import AgentID, Batch, Filter, Memory, Module
from rlshim.errors import UnsupportedError

# Connectors that only move data between episodes and batches, which `decide` does itself.
_PLUMBING = ("Add", "AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "Write")


class ModuleInference(Inference):
    def __init__(
        self,
        module: Module,
        spaces: tuple[Any, Any],
        connectors: tuple[list[Any], list[Any]],
        filters: Callable[[], Mapping[str | None, Filter]],
        refresh: Callable[[], object] | None = None,
    ) -> None:
        """`connectors` are those before the module, and those after it."""
        hook_q_module(module)
        self._module, self._filters, self._refresh = module, filters, refresh
        self.observation_space, self.action_space = spaces
        self.remembers = self.is_recurrent = bool(module.is_stateful())
        schedule = getattr(module, "epsilon_schedule", None)
        self.epsilon = (
            None if schedule is None else float(copy.deepcopy(schedule).update(EXPLORATION_IS_OVER))
        )
        for connector in connectors[1]:
            if not type(connector).__module__.startswith("ray.rllib.connectors"):
                raise UnsupportedError(
                    f"Actor cannot repeat what the connector {type(connector).__name__} does to "
                    "actions. Do that work in the env, or run RLlib's connector pipeline yourself."
                )
        self._device = next(module.parameters(), torch.zeros(0)).device
        self._steps: list[Callable[[Any, Any, Any], Any]] = []
        for connector in connectors[0]:
            name = type(connector).__name__
            if name == "MeanStdFilter":
                self._steps.append(self._normalise)
            elif name == "FlattenObservations":
                self._struct = get_base_struct_from_space(self.observation_space)
                self._steps.append(self._flatten)
            elif name.lstrip("_") == "FrameStacking":
                self._steps.append(functools.partial(_stack_frames, connector.num_frames))
                self.remembers = True
            elif not (name.startswith(_PLUMBING) and type(connector).__module__.startswith("ray.")):
                raise UnsupportedError(
                    f"Actor cannot repeat what the connector {name} does to observations. Do that "
                    "work in the env, or run RLlib's connector pipeline yourself."
                )

    @functools.cached_property
    def _distribution(self) -> Any:
        """Read late, because a module that gives actions itself need not have one."""
        return self._module.get_inference_action_dist_cls()

    @property
    def squashes(self) -> str | None:  # type: ignore[override]
        """On some releases, the mode of SAC's distribution is its mean before the tanh."""
        if kind_of(self.action_space) == "Discrete":  # some releases' DQN has no distribution
            return None
        if "Squashed" not in self._distribution.__name__:
            return None
        mode = mode_of(self._distribution.from_logits(torch.tensor([[2.0, 0.0]])))
        return "always" if float(mode) < 1 else "exploring"

    def filters(self) -> Mapping[str | None, Filter]:
        return self._filters()

    def unfiltered(self) -> Inference:
        twin = copy.copy(self)
        twin._steps = [step for step in self._steps if step != self._normalise]
        twin._filters = dict
        return twin

    def initial_state(self) -> Any:
        return self._module.get_initial_state()

    def _flatten(self, observation: Any, agent: AgentID, memory: Memory) -> object:
        return flatten_inputs_to_1d_tensor(observation, self._struct, batch_axis=False)

    def _normalise(self, observation: Any, agent: AgentID, memory: Memory) -> object:
        chosen = filter_for(self._filters(), agent)
        if isinstance(chosen, ObservationFilter):
            return filtered(chosen, observation, update=False)
        return chosen(observation, update=False)

    def _batch(
        self, observations: list[Any], agents: list[AgentID], memories: list[Memory]
    ) -> Batch:
        if self._refresh:
            self._refresh()
        for step in self._steps:
            observations = list(map(step, observations, agents, memories or agents))
        module, batch = self._module, {"obs": stacked(observations, self._device)}
        if self.is_recurrent:
            states = [memory.get("state") or module.get_initial_state() for memory in memories]
            batch["obs"] = tree.map_structure(lambda tensor: tensor.unsqueeze(1), batch["obs"])
            batch["state_in"] = tree.map_structure(
                lambda *parts: torch.stack([torch.as_tensor(p).to(self._device) for p in parts]),
                *states,
            )
        return batch

    def outputs(self, observation: Any, agent: AgentID, memory: Memory) -> tuple[Any, Any]:
        module, batch = self._module, self._batch([observation], [agent], [dict(memory)])
        own = next((part for part in module.modules() if isinstance(part, NetworkEncoder)), None)
        with torch.no_grad():
            if own is not None:
                outputs, values = own(batch)["encoder_out"]
                values = values() if callable(values) else values
            elif self.epsilon is not None:
                q_values = getattr(module, name_of("DQNModule.compute_q_values"))
                outputs, values = q_values(batch)["qf_preds"], None
            else:
                outputs = module.forward_inference(batch).get("action_dist_inputs")
                has_critic = hasattr(module, "vf") and hasattr(module, "compute_values")
                values = module.compute_values(batch) if has_critic else None
        outputs, values = (x if x is None else x.cpu().numpy().ravel() for x in (outputs, values))
        return outputs, values

    def decide(
        self, observations: list[Any], agents: list[AgentID], memories: list[Memory], explore: bool
    ) -> list[Any]:
        module, batch = self._module, self._batch(observations, agents, memories)
        if self.epsilon is not None:  # it shows no outputs, only what it chose
            tree.map_structure(refuse_nan, [batch["obs"], next(module.parameters())])
        with torch.no_grad():
            if explore:
                output = module.forward_exploration(batch, t=EXPLORATION_IS_OVER)
            else:
                output = module.forward_inference(batch)
            self._logps = np.nan if explore or self.epsilon is not None else 0.0
            actions = output["actions"] if "actions" in output else self._draw(output, explore)
        if self.is_recurrent:
            for row, memory in enumerate(memories):
                memory["state"] = tree.map_structure(lambda s: s[row], output["state_out"])  # noqa: B023
        if isinstance(actions, torch.Tensor):
            actions = actions.cpu().numpy()
        if isinstance(actions, np.ndarray):
            return list(actions.reshape(len(observations), *self.action_space.shape))
        return unbatch(tree.map_structure(lambda tensor: tensor.cpu().numpy(), actions))

    def _draw(self, output: Any, explore: bool) -> Any:
        logits = refuse_nan(output["action_dist_inputs"])
        if self.is_recurrent:
            logits = logits[:, 0]
        if explore:
            distribution = self._module.get_exploration_action_dist_cls().from_logits(logits)
            actions = distribution.sample()
            self._logps = distribution.logp(actions).cpu().numpy()
            return actions
        # Building a distribution costs as much as the model.
        name = self._distribution.__name__
        if name in ("TorchCategorical", "QuickCategorical"):
            return logits.cpu().numpy().argmax(-1)
        if name == "TorchDiagGaussian":
            return logits.cpu().numpy()[:, : logits.shape[-1] // 2]
        return mode_of(self._distribution.from_logits(logits))


def _stack_frames(count: int, observation: Any, agent: AgentID, memory: Memory) -> object:
    earlier = memory.get("frames") or [np.zeros_like(observation)] * count
    memory["frames"] = [*earlier[1:], observation]
    return np.concatenate(memory["frames"], -1)


def mode_of(distribution: Any) -> Any:
    """Not `to_deterministic` throughout: for MultiDiscrete, some releases transpose the batch."""
    if hasattr(distribution, "_cats"):
        return torch.stack([mode_of(part) for part in distribution._cats], -1)
    if hasattr(distribution, "_flat_child_distributions"):
        modes = [mode_of(part) for part in distribution._flat_child_distributions]
        return tree.unflatten_as(distribution._original_struct, modes)
    return distribution.to_deterministic().sample()
