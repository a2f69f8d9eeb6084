"""RecSim with SlateQ and LinUCB, on Ray 1.13.0 with gym 0.15.3."""

import gym
import pytest
from ray.rllib.env.wrappers.recsim import RecSimObservationBanditWrapper
from ray.rllib.examples.env.recommender_system_envs_with_recsim import InterestEvolutionRecSimEnv

from rlshim import AlgorithmConfig, adapt, metrics
from rlshim._releases.rllib_names import algorithm_class
from tests.support.configs import built

COMMON = {
    "framework": "torch",
    "num_workers": 0,
    "timesteps_per_iteration": 20,
    "min_time_s_per_reporting": 0,
}
SLATES = {"slate_size": 2, "wrap_for_bandits": False, "convert_to_discrete_action_space": False}
ARMS = {"slate_size": 1, "wrap_for_bandits": False, "convert_to_discrete_action_space": True}


def for_bandits(env_config):
    """RLlib's wrapper needs the mapping methods too, so it goes around an adapted env."""
    return RecSimObservationBanditWrapper(adapt(InterestEvolutionRecSimEnv(env_config)))


@pytest.mark.parametrize(
    ("algorithm", "env", "env_config"),
    [("SlateQ", InterestEvolutionRecSimEnv, SLATES), ("BanditLinUCB", for_bandits, ARMS)],
)
def test_plain_ray_fails_and_rlshim_trains(algorithm, env, env_config, local_ray):
    assert gym.__version__ == "0.15.3"
    config = (
        AlgorithmConfig(algorithm).update_from_dict(COMMON).environment(env, env_config=env_config)
    )
    plain = {**env_config, "wrap_for_bandits": algorithm != "SlateQ"}
    with pytest.raises(TypeError, match="'Dict' has no len"):
        algorithm_class(algorithm)(
            config={**COMMON, "env": InterestEvolutionRecSimEnv, "env_config": plain}
        )
    with built(config) as algo:
        assert metrics(algo.train()).env_steps_lifetime >= 20
