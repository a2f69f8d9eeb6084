"""New-stack DQN and SAC with Dict observations, on Ray 2.40 with Python 3.12."""

import sys

import pytest
from ray.rllib.algorithms.dqn import DQNConfig

from rlshim import metrics
from tests.integration.test_reported_faults import (  # noqa: F401
    TwoSensors,
    pytestmark,
    test_new_stack_replay_with_the_users_structured_encoder,
)
from tests.support.configs import built, tiny


def test_plain_ray_fails_and_rlshim_trains_with_the_default_model():
    assert sys.version_info[:2] == (3, 12)
    with pytest.raises(ValueError, match="No default encoder config"):
        DQNConfig().environment(TwoSensors).env_runners(num_env_runners=0).build()
    with built(
        tiny(TwoSensors, "new", "DQN", n_step=3, double_q=True, prioritized_replay=True)
    ) as algo:
        assert [metrics(algo.train()) for _ in range(2)][-1].losses["default_policy"] is not None
