"""`compute_single_action` and `compute_actions`, between the env's observations and its actions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from rlshim._codecs.conversions import as_emitted
from rlshim._codecs.gym_spaces import convert
from rlshim._codecs.specs import leaves_of, spec_of
from rlshim._inference.live_policy import LivePolicy
from rlshim._types import Array, Json, Memory
from rlshim.errors import UnsupportedError


class Acting:
    """For one policy. A recurrent state is a flat list of arrays, which the caller keeps."""

    def __init__(self, policy: LivePolicy, explores: bool, is_squashed: bool) -> None:
        self._policy, self._explores, self._is_squashed = policy, explores, is_squashed
        self._first = policy.inference.initial_state() if policy.remembers else []

    def initial_state(self) -> list[Array]:
        return _as_list(self._first)

    def one(
        self,
        observation: Any,
        state: list[Array] | None = None,
        *,
        prev_action: Any = None,
        prev_reward: float | None = None,
        info: Json | None = None,
        explore: bool | None = None,
        wants_extras: bool = True,
        unsquash_action: bool | None = None,
    ) -> tuple[Any, list[Array], Json]:
        policy = self._policy
        if unsquash_action is False and getattr(policy, "unsquashes", False):
            raise UnsupportedError(
                "The action is always the env's own. Drop unsquash_action=False."
            )
        memory = self._memory(state, prev_action, prev_reward)
        mask = info.get(policy.mask_key) if policy.mask_key and isinstance(info, Mapping) else None
        told = policy.predict(observation, None, dict(memory), mask, None) if wants_extras else None
        explores = self._explores if explore is None else explore
        (action,) = policy.act([observation], [None], [memory], [mask], explores)
        extras = self._extras(told, memory["played"]) if told else {}
        return action, _as_list(memory.get("state", [])), extras

    def _memory(self, state: list[Array] | None, action: Any, reward: float | None) -> Memory:
        memory: Memory = {"reward": reward or 0.0}
        if state is not None and len(state) and self._first:
            given = [np.asarray(part, np.float32) for part in state]
            # A script may know nothing of a critic's own state, which moves no action.
            parts = [*given, *self.initial_state()[len(given) :]]
            memory["state"] = tree.unflatten_as(self._first, parts)
        if action is not None and self._first:
            memory["played"] = memory["action"] = as_emitted(self._policy.actions.spec, action)
        return memory

    def _extras(self, told: Any, played: Any) -> Json:
        extras = {"action_dist_inputs": told.outputs}
        if told.q_values is not None:
            return {**extras, "q_values": told.q_values, "action_prob": 1.0, "action_logp": 0.0}
        if told.value is not None:
            extras["vf_preds"] = np.float32(told.value)
        emitted = spec_of(convert(self._policy.inference.action_space), is_emitted=True)
        if "choices" in emitted:
            edges = np.cumsum(emitted["choices"]) - emitted["choices"]
            logp = np.log(told.probabilities[edges + np.ravel(played)]).sum()
        elif "low" in emitted and not self._is_squashed:
            logp = self._gaussian_logp(emitted, told.outputs, np.ravel(leaves_of(played)))
        else:
            return extras
        return {**extras, "action_logp": np.float32(logp), "action_prob": np.float32(np.exp(logp))}

    def _gaussian_logp(self, emitted: Json, outputs: Array, action: Array) -> float:
        low, high = (np.array(emitted[side], float) for side in ("low", "high"))
        if self._policy.unsquashes and np.isfinite([low, high]).all():
            action = 2 * (action - low) / (high - low) - 1
        means, log_stds = np.split(outputs, 2)
        distances = (action - means) / np.exp(log_stds)
        return -float(np.sum(distances**2 / 2 + log_stds + math.log(2 * math.pi) / 2))


def _as_list(state: Any) -> list[Array]:
    return [np.asarray(x.cpu() if hasattr(x, "cpu") else x) for x in tree.flatten(state or [])]
