"""`Actor`: from the env's observation to an action that the env accepts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Callable, Hashable, Iterable

from rlshim._codecs.specs import SpaceMismatch
from rlshim._inference.prediction import Prediction
from rlshim._inference.stored_policy import StoredPolicy, load_policy, wrong_action
from rlshim._types import AgentID, Algorithm, ByAgent, Json


class Actor:
    """Acts with one policy of a built algorithm, and follows its weights as it trains.

    It also takes the policy that `from_checkpoint(path, policy_id)` returns. Observations and
    actions are in the env's own spaces. A recurrent policy remembers each `agent_id` apart, until
    `reset()`.
    """

    def __init__(self, algo: Algorithm, policy_id: str | None = None) -> None:
        from rlshim._inference.live_policy import LivePolicy

        self._use(LivePolicy(algo, policy_id))

    @classmethod
    def load(
        cls,
        file: str | os.PathLike[str],
        policy_id: str | None = None,
        network: Callable[..., Any] | None = None,
        *,
        seed: int | None = None,
    ) -> Actor:
        """Act from a weights file, with neither Ray nor the env. Nothing in the file is run.

        The default network needs NumPy alone.
        """
        actor = cls.__new__(cls)
        actor._use(load_policy(file, policy_id, network, seed))
        return actor

    def _use(self, policy: Any) -> None:
        self._policy, self.policy_id = policy, policy.policy_id
        self.mask_key: str | None = policy.mask_key  # in the env's infos, if it obeys one there
        self._memories: dict[Hashable, Json] = {}
        self._greedy = (
            policy.greedy if isinstance(policy, StoredPolicy) and policy.is_simple else None
        )

    def act(
        self,
        obs: Any,
        explore: bool = False,
        *,
        agent_id: Hashable = None,
        reward: float = 0.0,
        action_mask: Any = None,
    ) -> Any:
        """The action for one observation. A mask that the env gives in its info must be passed."""
        if self._greedy and not explore and action_mask is None:
            return self._greedy(obs)
        return self._act([obs], [agent_id], [reward], [action_mask], explore)[0]

    def act_batch(
        self,
        observations: Mapping[Hashable, Any] | Iterable[Any],
        explore: bool = False,
        *,
        rewards: Mapping[Hashable, float] | None = None,
        action_masks: Mapping[Hashable, Any] | Iterable[Any] | None = None,
    ) -> Any:
        """The actions for several observations, in one forward pass."""
        rows, masks = _by_id(observations), _by_id(() if action_masks is None else action_masks)
        earned = [(rewards or {}).get(agent, 0.0) for agent in rows]
        own_masks = [masks.get(agent) for agent in rows]
        actions = (
            self._act(list(rows.values()), list(rows), earned, own_masks, explore) if rows else []
        )
        return dict(zip(rows, actions)) if isinstance(observations, Mapping) else actions

    def predict(
        self,
        obs: Any,
        *,
        agent_id: Hashable = None,
        reward: float = 0.0,
        action_mask: Any = None,
        global_state: Any = None,
    ) -> Prediction:
        """Action probabilities or Q values, with the mask applied, and the value estimate.

        It takes what `act` takes, and leaves a recurrent policy's memory as it is, so call it first.
        A central critic gives a value only with `global_state`.
        """
        memory = {**self._memories.get(agent_id, {}), "reward": reward}
        try:
            return self._policy.predict(obs, agent_id, memory, action_mask, global_state)
        except SpaceMismatch as mismatch:
            raise wrong_action(self.policy_id, mismatch) from None

    def reset(self, agent_id: Hashable = None) -> None:
        """Forget one agent's episode, or everyone's."""
        if agent_id is None:
            self._memories.clear()
        else:
            self._memories.pop(agent_id, None)

    def _act(
        self,
        rows: list[Any],
        agents: list[AgentID],
        rewards: list[float],
        masks: list[Any],
        explore: bool,
    ) -> Any:
        memories = []
        if self._policy.remembers:
            memories = [self._memories.setdefault(agent, {}) for agent in agents]
            for memory, reward in zip(memories, rewards):
                memory["reward"] = reward
        return self._policy.act(rows, agents, memories, masks, explore)


def _by_id(values: Mapping[Hashable, Any] | Iterable[Any]) -> ByAgent:
    return dict(values) if isinstance(values, Mapping) else dict(enumerate(values))
