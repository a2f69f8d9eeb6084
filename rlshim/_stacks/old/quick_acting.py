"""Acts with the default network in fewer calls than RLlib's general way, and to the same result."""

from __future__ import annotations

import functools
from typing import Any

import torch
import tree
from ray.rllib.models.torch.torch_action_dist import TorchCategorical, TorchDistributionWrapper

from rlshim._models.default_network import DefaultNetwork
from rlshim._types import Array, Batch, Module, Settings

_USUAL_EXPLORATION = {
    "PPO": "StochasticSampling",
    "APPO": "StochasticSampling",
    "IMPALA": "StochasticSampling",
    "DQN": "EpsilonGreedy",
}


class UncheckedCategorical(TorchCategorical):
    """It gives what torch's distribution does, whose checks take a tenth of an iteration."""

    def __init__(self, inputs: Array, model: Module = None, temperature: float = 1.0) -> None:
        TorchDistributionWrapper.__init__(
            self, inputs / temperature if temperature != 1 else inputs, model
        )

    @functools.cached_property
    def dist(self) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.inputs, validate_args=False)

    def sample(self) -> torch.Tensor:
        odds = self.inputs.softmax(-1).reshape(-1, self.inputs.shape[-1])
        self.last_sample = torch.multinomial(odds, 1, True).reshape(self.inputs.shape[:-1])
        return self.last_sample

    def logp(self, actions: torch.Tensor) -> torch.Tensor:
        if actions.shape != self.inputs.shape[:-1]:
            return super().logp(actions)
        return self._logps.gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> torch.Tensor:
        return -(self._logps.exp() * self._logps).sum(-1)

    def kl(self, other: Any) -> torch.Tensor:
        if not isinstance(other, UncheckedCategorical):
            return super().kl(other)
        return (self._logps.exp() * (self._logps - other._logps)).sum(-1)

    @functools.cached_property
    def _logps(self) -> torch.Tensor:
        """They are finite, so that a forbidden action adds 0 to a sum."""
        return self.inputs.log_softmax(-1).clamp(min=torch.finfo(self.inputs.dtype).min)


def can_act_quickly(policy: Any) -> bool:
    """Tell whether nothing of the user's would be passed by."""
    network = getattr(getattr(policy.model, "runner", None), "network", None)
    parts = [*type(policy).__mro__[:-1], type(policy.exploration)]
    is_stock = all(
        part.__module__.startswith(("ray.", "rlshim.", "abc"))
        and ".examples." not in part.__module__
        for part in parts
    )
    is_default = getattr(network, "name_in_runner", None) == "rlshim_default"
    exploration = _USUAL_EXPLORATION.get(policy.rlshim_algorithm)
    is_usual = type(policy.exploration).__name__ == exploration
    return is_stock and is_default and is_usual and not policy.is_recurrent()


def values_of(policy: Any, observations: Array) -> Array:
    vectors = torch.tensor(observations, dtype=torch.float32, device=policy.device).flatten(1)
    network = policy.model.runner.network
    with torch.no_grad():
        # A subclass may get its values in another way.
        if type(network) is DefaultNetwork and hasattr(network, "critic"):
            return _array(network.critics_values(vectors))
        policy.model.forward({"obs_flat": vectors}, [], None)
        return _array(policy.model.value_function())


def quick_actions(
    policy: Any, rows: Batch, explore: bool | None, timestep: object, skips_values: bool
) -> tuple[Any, list[Array], Settings]:
    if policy.model.training:
        policy.model.eval()
    outputs = policy.model.forward({"obs_flat": rows["obs"]}, [], None)[0]
    if policy.rlshim_algorithm == "DQN":
        outputs = policy.model.get_q_value_distributions(outputs)[0]
        distribution = UncheckedCategorical(outputs, policy.model)
        extras = {"q_values": outputs}
    else:
        distribution = policy.dist_class(outputs, policy.model)
        extras = (
            {} if skips_values else policy.extra_action_out(rows, [], policy.model, distribution)
        )
    actions, logps = policy.exploration.get_exploration_action(
        action_distribution=distribution,
        timestep=policy.global_timestep if timestep is None else timestep,
        explore=policy.config["explore"] if explore is None else explore,
    )
    extras.update(action_dist_inputs=outputs, action_prob=logps.float().exp(), action_logp=logps)
    policy.global_timestep += len(outputs)
    actions = _array(actions) if torch.is_tensor(actions) else tree.map_structure(_array, actions)
    return actions, [], {name: _array(column) for name, column in extras.items()}


def _array(tensor: torch.Tensor) -> Array:
    return tensor.cpu().numpy()
