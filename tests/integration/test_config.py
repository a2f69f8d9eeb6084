"""A setting takes effect or raises."""

import ast
import copy
import pickle
from pathlib import Path

import pytest

import rlshim
from rlshim import AlgorithmConfig, DQNConfig, PPOConfig, metrics, supports
from rlshim._policies.mapping import PolicyMapping
from rlshim._stacks.choice import stack_of
from rlshim.errors import ConfigError, RlshimError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk, case

RAY_1_DEFAULTS = ast.literal_eval(
    Path(__file__).parents[1].joinpath("fixtures").joinpath("ray1_defaults.txt").read_text()
)


def test_a_typo_raises_with_the_nearest_name_and_changes_nothing():
    config = PPOConfig().training(lr=0.1)
    with pytest.raises(
        ConfigError, match="no setting minibatch_sise. Did you mean 'minibatch_size'"
    ):
        config.training(lr=0.2, minibatch_sise=4)
    assert config.to_dict() == {"lr": 0.1}
    with pytest.raises(ConfigError, match="Did you mean 'fcnet_hiddens'"):
        tiny(Pair, "old", model={"fcnet_hidens": [4]}).to_native()


def test_spellings_are_one_setting():
    config = PPOConfig().rollouts(num_rollout_workers=3).update_from_dict({"lambda": 0.9})
    assert config.to_dict() == {"num_env_runners": 3, "lambda_": 0.9}
    assert (config.num_workers, config["lambda_"], config.clip_param) == (3, 0.9, 0.3)
    with pytest.raises(ConfigError, match="num_sgd_iter=2 and num_epochs=3 are two spellings"):
        config.training(num_sgd_iter=2, num_epochs=3)


def test_copies_are_independent():
    config = PPOConfig().rl_module(model_config={"fcnet_hiddens": [4]})
    for twin in (config.copy(), copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        twin.rl_module(model_config={"use_lstm": True}).lr = 0.5
        assert twin.to_dict() == {
            "model_config": {"fcnet_hiddens": [4], "use_lstm": True},
            "lr": 0.5,
        }
    assert config.to_dict() == {"model_config": {"fcnet_hiddens": [4]}}


@pytest.mark.parametrize("algorithm", RAY_1_DEFAULTS)
def test_a_whole_ray_1_config_is_accepted(algorithm, stack):
    configs.need(algorithm, stack)
    env = type("Env", (Walk,), {"action_space": BOX} if algorithm == "SAC" else {})
    whole = RAY_1_DEFAULTS[algorithm]
    config = AlgorithmConfig(algorithm).update_from_dict(
        {**whole, "env": env, "framework": "torch", "gamma": 0.5}
    )
    assert config.api_stack(stack == "new").to_native()["gamma"] == 0.5


def test_a_whole_ray_1_config_trains(local_ray):
    whole = {
        **RAY_1_DEFAULTS["PPO"],
        "env": Pair,
        "framework": "torch",
        "num_workers": 0,
        "horizon": 2,
    }
    whole.update(
        train_batch_size=20,
        rollout_fragment_length=20,
        sgd_minibatch_size=10,
        num_sgd_iter=1,
        log_sys_usage=False,
    )
    with built(PPOConfig().update_from_dict(whole)) as algo:
        assert metrics(algo.train()).episode_return_mean == 4
        assert stack_of(algo).name == ("new" if native.RAY >= (2, 39) else "old")
        assert not algo.config.get("_enable_rl_module_api", False) or native.RAY >= (2, 9)


@pytest.mark.parametrize(
    ("on", "settings", "complaint"),
    [
        ("new", {"model": {"custom_action_dist": "mine"}}, "custom_action_dist"),
        ("new", {"fake_sampler": True}, "ignore fake_sampler"),
        ("new", {"policies": {"a": {"num_epochs": 5}, "b": None}}, "policy 'a''s own num_epochs"),
        ("new", {"framework": "tf2"}, "torch alone"),
        ("old", {"learner_connector": print}, "ignore learner_connector"),
        ("old", {"num_learners": 2}, "ignore num_learners"),
        ("old", {"train_batch_size_per_learner": 7}, "disagrees"),
        ("old", {"enable_env_runner_and_connector_v2": True}, "hybrid"),
        ("old", {"policies": {"x", "y"}}, "no policy of its name"),
        ("old", {"policies": {"x"}, "policy_mapping_fn": lambda agent_id: "y"}, "the policy 'y'"),
        ("old", {"policies_to_train": ["typo"]}, "names the policy 'typo'"),
        ("old", {"env": case("per_agent_dict_spaces")[1]}, "observation spaces differ"),
        ("old", {"env": Pair()}, "each env runner needs its own"),
        ("old", {"env": "no-such-env-v0"}, "neither a name"),
    ],
)
def test_what_would_be_ignored_is_refused(on, settings, complaint):
    with pytest.raises(RlshimError, match=complaint):
        tiny(Pair, on).update_from_dict(settings).to_native()


def test_a_missing_stack_is_refused_with_the_releases_that_have_it():
    config = DQNConfig().environment(Walk).api_stack(True, True)
    if native.RAY < (2, 35):
        with pytest.raises(UnsupportedError, match=r"use Ray 2\.35-"):
            config.to_native()
    else:
        assert config.to_native().enable_rl_module_and_learner
    assert bool(supports("DQN", "new")) == (native.RAY >= (2, 35))


def test_gpus_go_where_the_stack_reads_them(stack):
    for spelling in ("num_gpus", "num_gpus_per_learner"):
        native_config = tiny(Pair, stack, **{spelling: 1}).to_native()
        key = "num_gpus_per_learner" + "_worker" * (native.RAY < (2, 23))
        assert native_config["num_gpus" if stack == "old" else key] == 1


def test_native_options_pass_unchecked_and_adjustments_are_shown(stack):
    config = tiny(Pair, stack).native_options(gamma=0.25)
    assert config.to_native()["gamma"] == 0.25
    whole = stack == "new" and native.RAY < (2, 41)
    assert bool(config.adjustments) == whole
    assert config.to_native()["batch_mode"] == (
        "complete_episodes" if whole else "truncate_episodes"
    )


def test_the_model_dataclass_means_what_it_says(stack, local_ray):
    if native.RAY < (2, 38):
        pytest.skip("DefaultModelConfig exists from Ray 2.38")
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    with built(tiny(Pair, stack, model_config=DefaultModelConfig(fcnet_hiddens=[7]))) as algo:
        names = list(configs.network(algo, stack, "shared_policy").state_dict())
        assert configs.layer_widths(algo, stack, "shared_policy") == {7, 2, 1}
    assert not any("critic" in name or "separate" in name for name in names)


class Episode:
    episode_id = 7


@pytest.mark.parametrize(
    "function",
    [
        lambda agent_id: agent_id,
        lambda agent_id, name="a": name,
        lambda agent_id, episode: episode.id_ == "7" and agent_id,
        lambda agent_id, episode, worker, **kwargs: episode.episode_id == 7 and agent_id,
        lambda agent_id, *, episode, worker=None: agent_id,
        lambda agent_id, **kwargs: kwargs["episode"].episode_id == 7 and agent_id,
        lambda *args, **kwargs: args[0],
    ],
)
def test_mapping_functions_of_any_signature_take_any_call(function):
    mapping = PolicyMapping(function, ["a"])
    assert mapping("a", Episode()) == mapping("a", episode=Episode(), worker=None) == "a"


@pytest.mark.parametrize(
    ("method", "values", "settings"),
    [
        ("environment", ["CartPole-v1"], ["env"]),
        ("framework", ["torch"], ["framework"]),
        ("callbacks", [rlshim.Callbacks], ["callbacks_class"]),
        (
            "api_stack",
            [False, False],
            ["enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"],
        ),
    ],
)
def test_fluent_methods_take_values_by_position(method, values, settings):
    config = getattr(rlshim.PPOConfig(), method)(*values, gamma=0.5)
    assert config.to_dict() == {**dict(zip(settings, values)), "gamma": 0.5}
