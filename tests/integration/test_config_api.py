"""rlshim's configs take and show what RLlib's do."""

import inspect

import pytest

import rlshim
from rlshim import PPOConfig, metrics
from rlshim.errors import ConfigError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Walk

pytestmark = pytest.mark.usefixtures("local_ray")
SECTIONS = """environment framework api_stack env_runners rollouts learners resources training rl_module
multi_agent evaluation callbacks reporting debugging fault_tolerance checkpointing offline_data
python_environment experimental exploration""".split()


@pytest.mark.skipif(native.RAY < (2, 2), reason="not run: this release has dicts for configs")
@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "APPO", "IMPALA"])
def test_each_keyword_of_rllibs_own_methods_is_a_setting(algorithm):
    ours = rlshim.AlgorithmConfig(algorithm)
    keywords = {
        name
        for cls in type(ours.algo_class.get_default_config()).__mro__
        for method in filter(None, map(vars(cls).get, SECTIONS))
        for name, parameter in inspect.signature(method).parameters.items()
        if type(parameter.default).__name__ == "_NotProvided"
    }
    assert len(keywords) > 80
    assert sorted(name for name in keywords if name not in ours) == []


def test_a_config_reads_like_rllibs():
    config = PPOConfig.from_dict({"train_batch_size_per_learner": 32, "num_learners": 2})
    assert (config.total_train_batch_size, config.train_batch_size, config.get("num_workers")) == (
        64,
        64,
        2,
    )
    assert PPOConfig().training(train_batch_size=64).train_batch_size_per_learner == 64
    assert ("lr" in config, "rl" in config, config.get("rl", 5)) == (True, False, 5)
    assert dict(config.items())["gamma"] == dict(config)["gamma"] == 0.99
    assert config.model_config["vf_share_layers"] is False
    assert config.enable_rl_module_and_learner == (native.RAY >= (2, 39))
    PPOConfig().validate()
    with pytest.raises(ConfigError, match="disagrees"):
        config.training(train_batch_size=1, num_learners=0).validate()


def test_connector_factories_of_any_signature():
    calls = []
    config = tiny(Walk, "new", observation_filter="MeanStdFilter")
    config.env_runners(env_to_module_connector=lambda env, spaces, device: calls.append(3) or [])
    config.env_runners(module_to_env_connector=lambda env: calls.append(1) or [])
    with built(config) as algo:
        assert metrics(algo.train()).losses
    assert set(calls) == {1, 3}
