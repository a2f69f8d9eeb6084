"""Serves an `observation_filter` that makes a Filter of the user's, which RLlib's connectors refuse."""

from __future__ import annotations

from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.connectors.connector import ConnectorContext
from ray.rllib.connectors.registry import register_connector
from ray.rllib.connectors.util import create_connectors_for_policy

from rlshim._helpers import replaced
from rlshim._types import Filter

_NAME = "rlshim_own_filter"  # checkpoints hold it


class _OwnFilter(SyncedFilterAgentConnector):
    """RLlib shares and saves the `filter` of each connector that has this base."""

    def __init__(self, context: ConnectorContext) -> None:
        super().__init__(context)
        self.filter = context.config["observation_filter"](context.observation_space.shape)

    def transform(self, item: Any) -> Any:
        for column in item.data.keys() & {"obs", "new_obs"}:
            item.data[column] = self.filter(item.data[column], update=self._is_training)
        return item

    def to_state(self) -> tuple[str, Filter]:
        return _NAME, self.filter.as_serializable()

    @staticmethod
    def from_state(context: ConnectorContext, saved: Filter) -> _OwnFilter:
        connector = _OwnFilter(context)
        connector.filter.sync(saved)
        return connector


register_connector(_NAME, _OwnFilter)


def connect_with_own_filter(policy: Any) -> None:
    """RLlib makes connectors only for a policy that has none yet."""
    config = AlgorithmConfig()
    vars(config).update(policy.config)
    with replaced(policy.config, observation_filter="NoFilter"):
        create_connectors_for_policy(policy, config)
    own = _OwnFilter(ConnectorContext.from_policy(policy))
    policy.agent_connectors.insert_before("StateBufferConnector", own)
