"""Configs that RLlib saved, and the files of `rllib train`."""

import json
import time
import warnings
from pathlib import Path

import pytest
import yaml

import rlshim
from rlshim import AlgorithmConfig, PPOConfig, metrics
from rlshim._stacks.choice import stack_of
from rlshim.errors import ConfigError, ConfigWarning, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built
from tests.support.envs import BOX, Pair, Walk

FOLDER = Path(__file__).parents[1].joinpath("fixtures") / "saved_configs"
SAVED = {file.stem: json.loads(file.read_text()) for file in sorted(FOLDER.glob("ray*.json"))}
Real = type("Real", (Walk,), {"action_space": BOX, "step": lambda self, action: Walk.step(self, 3)})
ALGORITHMS = ["PPO", "DQN", "SAC", "APPO", "IMPALA"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.boundary
def test_whole_configs_of_each_release_load_without_a_word(algorithm, stack):
    configs.need(algorithm, stack)
    assert len(SAVED) == 7
    for writer, saved in SAVED.items():
        for form in ("given", "built"):
            whole = saved[f"{algorithm} {form}"]
            with warnings.catch_warnings():
                warnings.simplefilter("error", ConfigWarning)
                config = AlgorithmConfig.from_dict(whole).api_stack(stack)
                made = config.environment(Real if algorithm == "SAC" else Walk).to_native()
            assert (config.algorithm, made["gamma"]) == (algorithm, 0.97), (writer, form)
            assert algorithm == "SAC" or made["lr"] == whole["lr"], (writer, form)
            if not isinstance(made, dict):
                made.validate()


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_they_train(algorithm, local_ray):
    for writer in SAVED if native.RAY >= (2, 61) else ["ray1.13", "ray2.61"]:
        config = AlgorithmConfig(algorithm).update_from_dict(SAVED[writer][f"{algorithm} built"])
        config.environment(Real if algorithm == "SAC" else Walk).training(
            model={"fcnet_hiddens": [8]}
        )
        config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=30)
        if algorithm in ("DQN", "SAC"):
            config.training(learning_starts=20)
        elif algorithm != "PPO":
            config.training(train_batch_size=50)
        with built(config) as algo:
            assert any(metrics(algo.train()).losses or time.sleep(0.02) for _ in range(100)), writer
            assert 8 in configs.layer_widths(algo, stack_of(algo).name, "default_policy")


def test_the_new_stacks_empty_exploration_config_trains_on_the_old_one(local_ray):
    with built(configs.tiny(Walk, "old", exploration_config={})) as algo:
        assert metrics(algo.train()).losses
        assert type(algo.get_policy().exploration).__name__ == "StochasticSampling"


def test_untouched_hyperparameters_keep_their_saved_values():
    dqn = AlgorithmConfig.from_dict(SAVED["ray1.13"]["DQN given"]).environment(Walk)
    assert (dqn.rollout_fragment_length, dqn.hiddens) == (4, [256])
    made = dqn.to_native()
    assert made["rollout_fragment_length"] == 4
    assert made["exploration_config"].get("final_epsilon", 0.02) == 0.02
    assert native.RAY < (2, 38) or made["epsilon"][-1] == (10000, 0.02)
    sac = AlgorithmConfig.from_dict(SAVED["ray1.13"]["SAC given"]).environment(Real)
    assert sac.actor_lr == 3e-4
    assert "relu" in str(sac.explain()["networks"])
    assert sac.training(lr=1e-3).actor_lr == 1e-3


def test_a_live_config_of_this_release_loads(stack, local_ray):
    with native.ppo(Pair, stack, gamma=0.5, logger_config=None) as plain:
        config = PPOConfig().update_from_dict(plain.config).environment(Pair)
    with built(config) as algo:
        assert metrics(algo.train()).policy_return_mean == {"p": 3}
        assert algo.config["gamma"] == 0.5


def test_a_run_with_no_action_to_scale_does_not_turn_scaling_off_for_another_env(stack):
    discrete = configs.tiny(Walk, stack).to_native()
    assert not discrete["normalize_actions"]
    saved = discrete if isinstance(discrete, dict) else discrete.to_dict()
    whole = {**SAVED["ray1.13"]["PPO given"], "normalize_actions": saved["normalize_actions"]}
    config = AlgorithmConfig.from_dict(whole).api_stack(stack).environment(Real)
    assert config.to_native()["normalize_actions"] is True


def test_whole_numbers_in_a_box_stay_scaled_as_stored_weights_expect(stack):
    counts = type("Counts", (Walk,), {"action_space": rlshim.spaces.Box(1, 3, (2,), "int64")})
    assert configs.tiny(counts, stack).to_native()["normalize_actions"] is True


def test_code_that_became_text_is_listed_at_once_and_can_be_given(tmp_path):
    saved = {**SAVED["ray1.13"]["PPO given"], "env": "<class '__main__.Game'>", "mistake": 1}
    saved["callbacks"] = "<class '__main__.Mine'>"
    saved["multiagent"] = {
        **saved["multiagent"],
        "policies": {
            "a": [None, "Box(0, 1, (2,))", "Discrete(2)", {}],
            "b": [None, None, None, {"lr": 0.5}],
        },
        "policy_mapping_fn": "<function <lambda> at 0x7f>",
        "policies_to_train": "{'b'}",
    }
    with pytest.raises(
        ConfigError, match="(?s)env holds.*policy_mapping_fn holds.*callbacks holds.*mistake"
    ):
        PPOConfig().update_from_dict(saved)
    del saved["mistake"]
    (tmp_path / "params.json").write_text(json.dumps(saved))
    config = AlgorithmConfig.from_file(
        tmp_path, callbacks=None, policy_mapping_fn=lambda agent: agent
    )
    with pytest.raises(ConfigError, match=r"__main__.Game.*\.environment"):
        config.to_native()
    assert config.environment(Pair).explain()["networks"].keys() == {"a", "b"}
    assert config.policies_to_train == ["b"]


def test_the_upgrade_from_a_ray_1_results_folder(local_ray):
    trial = FOLDER / "PPO_CartPole-v1_00000_0"
    with built(AlgorithmConfig.from_file(trial / "params.json")) as algo:
        rlshim.import_weights(algo, trial / "checkpoint_000001")
        assert metrics(algo.train()).env_steps_this_iter == 128


YAML = """\
cartpole:
    run: DQN
    env: CartPole-v1
    stop: {sampler_results/episode_reward_mean: 150}
    config:
        sample_batch_size: 4
        lr: {grid_search: [1e-3, 5e-4]}
        env_config: &shared {rate: 1e-2}
        evaluation_config: {env_config: *shared}
other: {run: PPO, env: CartPole-v1, config: {framework: tf}}
"""


def test_a_file_for_rllib_train(tmp_path):
    file = tmp_path / "runs.yaml"
    file.write_bytes(YAML.replace("\n", "\r\n").encode("utf-8-sig"))
    config = AlgorithmConfig.from_file(file, "cartpole")
    assert isinstance(config, rlshim.DQNConfig)
    assert yaml.safe_load(yaml.safe_dump(config.to_dict())) == {
        **{"env": "CartPole-v1", "rollout_fragment_length": 4, "lr": {"grid_search": [1e-3, 5e-4]}},
        **{"env_config": {"rate": 0.01}, "evaluation_config": {"env_config": {"rate": 0.01}}},
    }
    with pytest.raises(ConfigError, match=r"\['cartpole', 'other'\]. Choose"):
        AlgorithmConfig.from_file(file)
    with pytest.raises(ConfigError, match="for DQN, not PPO"):
        PPOConfig.from_file(file, "cartpole")
    with pytest.raises(UnsupportedError, match="framework: torch"):
        PPOConfig.from_file(file, "other").to_native()


def test_a_file_must_tell_its_algorithm(tmp_path):
    (tmp_path / "a.json").write_text('{"lr": 1}')
    with pytest.raises(ConfigError, match="which algorithm"):
        AlgorithmConfig.from_file(tmp_path / "a.json")
