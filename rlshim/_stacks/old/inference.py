"""Acting with a Policy of the old stack."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import tree
from ray.rllib.models import ModelCatalog
from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray, unbatch

from rlshim._codecs.specs import refuse_nan
from rlshim._releases.rllib_names import ALGORITHM_OF_CLASS
from rlshim._stacks.interface import Inference
from rlshim._types import AgentID, Array, Batch, EnvRunner, Filter, Memory, Settings
from rlshim.errors import UnsupportedError

_CATEGORICAL = ("TorchCategorical", "UncheckedCategorical")
# These compute a greedy action by model and distribution alone, so the rest can be skipped.
_PLAIN_ALGORITHMS = ("PPO", "APPO", "IMPALA")


class PolicyInference(Inference):
    def __init__(self, worker: EnvRunner, policy_id: str) -> None:
        self._worker, self._policy_id = worker, policy_id
        policy = worker.policy_map[policy_id]
        self.observation_space = getattr(
            policy.observation_space, "original_space", policy.observation_space
        )
        self.action_space = policy.action_space
        self.remembers = self.is_recurrent = bool(policy.is_recurrent())
        if type(policy.exploration).__name__ == "EpsilonGreedy":
            self.epsilon = float(policy.exploration.epsilon_schedule(policy.global_timestep))
        if hasattr(getattr(policy, "model", None), "get_twin_q_values"):  # SAC's
            self.squashes = "always"
        config, model = policy.config, policy.config["model"]
        if model.get("use_attention"):
            raise UnsupportedError(
                f"Policy {policy_id!r} uses attention, whose memory Actor cannot keep. "
                "Use RLlib's compute_single_action."
            )
        self._preprocessor = None
        if not config.get("_disable_preprocessor_api"):
            self._preprocessor = ModelCatalog.get_preprocessor_for_space(
                self.observation_space, model
            )
        self._is_filtered = config.get("observation_filter", "NoFilter") != "NoFilter"
        self._wants_history = self.is_recurrent and bool(
            model.get("lstm_use_prev_action") or model.get("lstm_use_prev_reward")
        )
        self._is_plain = (
            ALGORITHM_OF_CLASS.get(type(policy).__name__.partition("Torch")[0]) in _PLAIN_ALGORITHMS
            and config["framework"] == "torch"
            and type(policy.exploration).__name__ == "StochasticSampling"
            and not self._wants_history
            and (not model.get("custom_model") or hasattr(policy.model, "layout"))
        )

    def filters(self) -> Mapping[str | None, Filter]:
        return {None: self._worker.filters[self._policy_id]} if self._is_filtered else {}

    def initial_state(self) -> Any:
        return self._worker.policy_map[self._policy_id].get_initial_state()

    def decide(
        self, observations: list[Any], agents: list[AgentID], memories: list[Memory], explore: bool
    ) -> list[Any]:
        policy = self._worker.policy_map[self._policy_id]  # a restore may replace it
        batch, states = self._inputs(policy, observations, memories)
        if self._is_plain and not explore:
            with policy._lock:  # the learner thread of APPO and IMPALA uses the same model
                actions, states = _greedy(policy, batch, states)
            self._logps = 0.0
        else:
            actions, states, extras = self._compute(policy, batch, states, memories, explore)
            self._logps = np.nan if "q_values" in extras else extras.get("action_logp", np.nan)
        actions = list(actions) if isinstance(actions, (np.ndarray, list)) else unbatch(actions)
        if self.is_recurrent:
            for row, memory in enumerate(memories):
                memory.update(
                    state=[np.asarray(state[row]) for state in states], action=actions[row]
                )
        return actions

    def outputs(self, observation: Any, agent: AgentID, memory: Memory) -> tuple[Any, Any]:
        policy = self._worker.policy_map[self._policy_id]
        inputs = self._inputs(policy, [observation], [memory])
        extras = self._compute(policy, *inputs, [memory], explore=False)[2]
        found = extras.get("q_values", extras.get("action_dist_inputs")), extras.get("vf_preds")
        return found[0] if found[0] is None else found[0][0], found[1]

    def _inputs(
        self, policy: Any, observations: list[Any], memories: list[Memory]
    ) -> tuple[Batch, list[Any]]:
        tree.map_structure(lambda leaf: refuse_nan(np.asarray(leaf)), observations)
        if self._preprocessor is not None:
            observations = [self._preprocessor.transform(seen) for seen in observations]
        if self._is_filtered:
            normalise = self._worker.filters[self._policy_id]
            observations = [normalise(seen, update=False) for seen in observations]
        batch = tree.map_structure(lambda *rows: np.stack(rows), *observations)
        states = []
        if self.is_recurrent:
            each = [memory.get("state") or policy.get_initial_state() for memory in memories]
            states = [np.stack([np.asarray(part) for part in parts]) for parts in zip(*each)]
        return batch, states

    def _compute(
        self, policy: Any, batch: Batch, states: list[Any], memories: list[Memory], explore: bool
    ) -> tuple[Any, list[Any], Settings]:
        history = self._history(memories) if self._wants_history else {}
        steps = policy.global_timestep  # exploration counts on from it, and this is no training
        actions, states, extras = policy.compute_actions(batch, states, explore=explore, **history)
        policy.global_timestep = steps
        refuse_nan(np.asarray(extras.get("action_dist_inputs", 0)))
        return actions, states, extras

    def _history(self, memories: list[Memory]) -> Settings:
        first = np.zeros_like(flatten_to_single_ndarray(self.action_space.sample()))
        actions = [flatten_to_single_ndarray(memory.get("action", first)) for memory in memories]
        rewards = [memory.get("reward", 0.0) for memory in memories]
        return {
            "prev_action_batch": np.stack(actions),
            "prev_reward_batch": np.array(rewards, np.float32),
        }


def _greedy(policy: Any, batch: Batch, states: list[Any]) -> tuple[Any, list[Any]]:
    import torch

    def to_torch(array: Array) -> Array:
        tensor = torch.as_tensor(array, device=policy.device)
        return tensor.float() if tensor.dtype == torch.float64 else tensor

    model, inputs = policy.model, tree.map_structure(to_torch, batch)
    if model.training:
        model.eval()
    lengths = torch.ones(len(states[0]), dtype=torch.long, device=policy.device) if states else None
    with torch.no_grad():
        logits, states = model({"obs": inputs}, [to_torch(state) for state in states], lengths)
        refuse_nan(logits)
        # Building a distribution costs as much as the model.
        if getattr(policy.dist_class, "__name__", None) in _CATEGORICAL:
            actions = logits.argmax(-1)
        else:
            actions = policy.dist_class(logits, model).deterministic_sample()
    return tree.map_structure(lambda tensor: tensor.cpu().numpy(), (actions, states))
