"""A setting takes effect, and means the same, on both stacks."""

import time

import numpy as np
import pytest

import rlshim
from rlshim import DQNConfig, PPOConfig, SACConfig, metrics, spaces
from rlshim._metrics.metrics import lifetime_steps
from rlshim._releases.rllib_names import defaults_of
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import on_runners
from rlshim.errors import ConfigError, RlshimWarning
from tests.support import configs, native
from tests.support.configs import built, said_by, tiny
from tests.support.envs import BOX, Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
Real = type("Real", (Walk,), {"action_space": BOX})


@pytest.mark.parametrize(
    ("on", "algorithm", "settings", "since"),
    [
        ("new", "APPO", {"target_worker_clipping": 3.0}, (2, 41)),
        ("new", "PPO", {"checkpoint_trainable_policies_only": True}, (2, 40)),
        ("new", "DQN", {"categorical_distribution_temperature": 2.0}, (2, 40)),
        ("old", "PPO", {"shuffle_batch_per_epoch": False}, (2, 6)),
        ("old", "DQN", {"burn_in_len": 3}, (2, 61)),
    ],
)
def test_a_dead_setting_builds_with_one_warning_that_names_it(on, algorithm, settings, since):
    if since > native.RAY:
        pytest.skip("not run: this release lacks the setting, or reads it")
    config = tiny(Walk, on, algorithm, evaluation_config={"explore": False})
    assert said_by(config) == []
    (text,) = said_by(config.update_from_dict(settings))
    assert next(iter(settings)) in text


def test_advice_leads_only_to_a_stack_that_reads_the_setting():
    with pytest.raises(ConfigError) as refusal:
        tiny(Pair, "old", learner_connector=print).to_native()
    assert ('api_stack("new")' in str(refusal.value)) == (native.RAY >= (2, 10))


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC", "APPO", "IMPALA"])
def test_each_default_of_this_release_is_accepted_by_itself(algorithm, stack):
    config = tiny(Real if algorithm == "SAC" else Walk, stack, algorithm)
    own = ("env", "framework", "framework_str", "multiagent", "policies", "policy_mapping_fn")
    for key, value in defaults_of(algorithm).items():
        if (
            key not in own
            and not key.startswith(("enable_", "_enable_"))
            and "per_learner" not in key
        ):
            assert said_by(config.copy().update_from_dict({key: value})) == [], key


def test_the_minibatch_size_of_APPO_is_taken_where_rllib_takes_it():
    config = tiny(Walk, "new", "APPO", minibatch_size=8)
    assert config.to_native().minibatch_size == 8


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_a_minibatch_size_that_would_drop_the_rest_of_each_batch_is_refused(algorithm):
    with pytest.raises(ConfigError, match="first minibatch"):
        tiny(Walk, "old", algorithm, minibatch_size=8).to_native()


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_a_minibatch_size_that_was_once_a_default_is_not_dropped_in_silence(algorithm):
    config = tiny(Walk, "old", algorithm, minibatch_size=500)
    assert "minibatch_size=500" in str(said_by(config.training(train_batch_size=2000)))
    assert said_by(config.training(train_batch_size=500)) == []


def test_clip_rewards_clips_the_batch_and_not_the_returns(stack):
    for env, limit, rewards, paid in (
        (Walk, 1.5, {1, 1.5}, 6),
        (Walk, True, {1}, 6),
        (Pair, 0.5, {0.5}, 6),
    ):
        with built(tiny(env, stack, clip_rewards=limit)) as algo:
            assert metrics(algo.train()).episode_return_mean == paid
            assert {
                row.reward for row in stack_of(algo).runner.sample_rows(native.sampler(algo))
            } == rewards


class Shown(Walk):
    frames = []

    def __init__(self, config):
        self.name = config.get("name")

    def render(self, *args, **kwargs):
        self.frames.append(self.name)


def test_render_env_renders_each_step_where_it_is_asked_for(stack):
    if stack == "new" and native.RAY in ((2, 10), (2, 23), (2, 24)):
        pytest.skip("not run: this release evaluates only remotely")
    frames = Shown.frames
    frames.clear()
    config = tiny(Shown, stack, evaluation_interval=1, evaluation_duration=2)
    config.evaluation(evaluation_config={"render_env": True, "env_config": {"name": "test"}})
    with built(config) as algo:
        algo.train()
    assert set(frames) == {"test"}
    assert len(frames) >= 6


def test_optimizer_options_reach_torch_and_outlast_a_restore(stack, tmp_path):
    def options(algo):
        found = []
        stack_of(algo).learner.on_optimizers(algo, lambda _, o: found.append(o.param_groups[0]))
        return [(group["eps"], tuple(group["betas"])) for group in found]

    with built(tiny(Pair, stack)) as plain:
        plain.train()
        path = rlshim.save(plain, tmp_path)
    with built(
        tiny(Pair, stack, optimizer={"eps": "1e-3", "betas": [0.5, 0.6], "amsgrad": True})
    ) as algo:
        assert options(algo) == [(1e-3, (0.5, 0.6))]
        rlshim.restore(algo, path)
        algo.train()
        assert options(algo) == [(1e-3, (0.5, 0.6))]


def test_schedules_count_env_steps_also_after_a_restore(stack, tmp_path):
    config = tiny(
        Pair, stack, lr=[[0, 0.01], [240, 0.0]], train_batch_size=24, rollout_fragment_length=24
    )
    with built(config) as algo, built(config) as fresh:
        algo.train(), algo.train()
        assert configs.learning_rates(algo, stack, "shared_policy") == [0.008]
        rlshim.restore(fresh, rlshim.save(algo, tmp_path))
        assert configs.learning_rates(fresh, stack, "shared_policy") == [0.008]
        fresh.train()
        assert configs.learning_rates(fresh, stack, "shared_policy") == [0.007]


def test_a_restored_algorithm_trains_at_the_rate_of_its_own_config(stack, tmp_path):
    def weights(algo):
        return [
            p.detach().clone() for p in configs.network(algo, stack, "shared_policy").parameters()
        ]

    with built(tiny(Pair, stack, lr=0.01)) as first, built(tiny(Pair, stack, lr=0.0)) as algo:
        first.train()
        rlshim.restore(algo, rlshim.save(first, tmp_path))
        before = weights(algo)
        algo.train()
        assert all(map(np.array_equal, before, weights(algo)))


class Far(rlshim.Env):
    """Each observation is drawn from 500, 505 and 510 in turn, whose deviation is about 4.08."""

    observation_space = spaces.Dict(
        {"x": spaces.Box(0, 1000, (1,), np.float32), "k": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"x": [500.0], "k": 0}, {}

    def step(self, action):
        self.t += 1
        return {"x": [500.0 + 5 * (self.t % 3)], "k": 0}, 1.0, self.t == 11, False, {}


def filter_of(algo, evaluation=False):
    from rlshim._files.descriptions import describe_filter

    stack = stack_of(algo)
    read = lambda sampler: describe_filter(stack.runner.filters(sampler, "default_policy")[None])  # noqa: E731
    found = on_runners(algo, read, evaluation=evaluation)[0]
    at = int(np.argmax(found["mean"]))
    return found["count"], found["mean"][at], (found["squares"][at] / found["count"]) ** 0.5


@pytest.mark.thorough
def test_the_filter_holds_the_true_figures_with_remote_runners(stack, tmp_path):
    config = tiny(Far, stack, num_env_runners=2, observation_filter="MeanStdFilter")
    config.training(train_batch_size=44, rollout_fragment_length=22)
    config.evaluation(evaluation_interval=1, evaluation_duration=1)
    with built(config) as algo:
        for _ in range(4):
            algo.train()
        count, mean, deviation = filter_of(algo)
        assert 176 <= count <= 196  # 16 episodes of 12 observations, and perhaps two first ones
        assert (mean, deviation) == pytest.approx((505, 4.08), abs=0.5)
        assert filter_of(algo, evaluation=True)[0] == count
        path = rlshim.save(algo, tmp_path)
        algo.train()
        rlshim.restore(algo, path)
        assert filter_of(algo) == pytest.approx((count, mean, deviation))
        algo.train()
        assert 44 <= filter_of(algo)[0] - count <= 50


class Slow(Walk):
    def step(self, action):
        time.sleep(0.05)
        return super().step(action)


@pytest.mark.thorough
def test_short_fragments_serve_a_slow_env_and_an_empty_iteration_is_reported():
    if native.RAY < (2, 34):
        pytest.skip("not run: this release waits for its runners without a limit")
    config = tiny(Slow, "new", num_env_runners=1, train_batch_size=60, sample_timeout_s=2)
    with built(config) as algo:
        result = algo.train()
        assert metrics(result).losses
        assert metrics(result).env_steps_lifetime == lifetime_steps(result) == 60
    config.env_runners(rollout_fragment_length=60, sample_timeout_s=0.2)
    with built(config) as algo, pytest.warns(RlshimWarning, match="trained on nothing"):
        algo.train()


def test_recording_in_rllibs_format_keeps_rllibs_own_runner(tmp_path):
    config = tiny(Walk, "new", native_options={"output": str(tmp_path)}).to_native()
    assert config.output == str(tmp_path)
    assert native.RAY < (2, 35) or "FullBatch" not in getattr(config.env_runner_cls, "__name__", "")


def test_edits_in_place_take_effect(stack):
    config = tiny(Walk, stack, "DQN")
    model = config.model
    config.training(model={"fcnet_activation": "relu"})
    model["fcnet_hiddens"].append(5)
    config["env_config"]["size"] = {"w": 1}
    config.env_config["size"]["h"] = 2
    config.replay_buffer_config["capacity"] = "77"
    settings = config.copy().to_dict()
    assert settings["model_config"] == {"fcnet_hiddens": [8, 5], "fcnet_activation": "relu"}
    assert settings["env_config"] == {"size": {"w": 1, "h": 2}}
    assert config.to_native()["replay_buffer_config"]["capacity"] == 77
    del model["fcnet_activation"], config.env_config["size"]["w"]
    assert config.to_dict()["model_config"] == {"fcnet_hiddens": [8, 5]}
    assert config.env_config == {"size": {"h": 2}}


def test_reading_a_dict_gives_no_setting():
    config = DQNConfig()
    assert config.model["fcnet_hiddens"] == [256, 256]
    assert config.replay_buffer_config["capacity"] == config.buffer_size == 50000
    assert config.to_dict() == {}


def test_a_second_call_merges_what_rllib_merges():
    config = PPOConfig()
    for part in ("a", "b"):
        config.environment(env_config={"map": {part: 1}}).training(learner_config_dict={part: 1})
        config.evaluation(evaluation_config={"env_config": {part: 1}})
    both = {"a": 1, "b": 1}
    assert config.to_dict() == {
        "env_config": {"map": both},
        "learner_config_dict": both,
        "evaluation_config": {"env_config": both},
    }


def test_minus_one_is_a_value_unless_it_marks_a_retired_key():
    config = DQNConfig().update_from_dict(
        {"v_min": -1, "seed": -1, "buffer_size": -1, "horizon": -1}
    )
    assert config.to_dict() == {"v_min": -1, "seed": -1}
    assert SACConfig().training(target_entropy=-1).target_entropy == -1


def test_values_as_people_write_them_equal_clean_ones():
    written = {
        **{"lr": "3e-4", "gamma": np.float32(0.9), "num_workers": "2", "train_batch_size": 1e3},
        **{"double_q": "false", "n_step": [1, np.int64(3)], "seed": "None", "horizon": " 7 "},
        **{"model": {"fcnet_hiddens": np.array([4, 4]), "use_lstm": "No"}, "log_level": "info"},
        "epsilon": [["0", "1.0"], ["1e4", "5e-2"]],
    }
    clean = {
        **{"lr": 3e-4, "gamma": 0.9, "num_env_runners": 2, "train_batch_size": 1000},
        **{"double_q": False, "n_step": (1, 3), "seed": None, "horizon": 7},
        **{"model_config": {"fcnet_hiddens": [4, 4], "use_lstm": False}, "log_level": "INFO"},
        "epsilon": [[0, 1.0], [1e4, 0.05]],
    }
    assert repr(DQNConfig().update_from_dict(written).to_dict()) == repr(clean)


def test_a_stack_is_chosen_by_its_name(stack):
    with built(tiny(Walk, "old").api_stack(stack)) as algo:
        assert stack_of(algo).name == stack


@pytest.mark.parametrize(
    ("algorithm", "settings", "ending"),
    [
        ("PPO", {"batch_mode": "complete_episode"}, r"Did you mean 'complete_episodes'\?$"),
        ("PPO", {"batch_mode": "xyz"}, r"'complete_episodes'\.$"),
        ("PPO", {"lr": "fast"}, r"must be a number\.$"),
        ("PPO", {"enable_rl_module_and_learner": "nwe"}, "true or false"),
        ("PPO", {"model": {"fcnet_activation": "rellu"}}, "Did you mean 'relu'"),
        ("PPO", {"optimizer": {"weight_decy": 1}}, "Did you mean 'weight_decay'"),
        ("DQN", {"exploration_config": {"final_epsilom": 1}}, "Did you mean 'final_epsilon'"),
        ("SAC", {"policy_model_config": {"fcnet_hidens": [5]}}, "Did you mean 'fcnet_hiddens'"),
        ("SAC", {"optimization": {"actor_learning_rat": 1}}, "Did you mean 'actor_learning_rate'"),
    ],
)
def test_a_slip_raises_with_the_nearest_name(algorithm, settings, ending):
    with pytest.raises(ConfigError, match=ending):
        tiny(Real if algorithm == "SAC" else Walk, "old", algorithm, **settings).to_native()


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_explain_tells_what_is_really_built(algorithm, stack, capsys):
    env = type("Env", (Pair,), {"action_space": BOX} if algorithm == "SAC" else {})
    config = tiny(env, stack, algorithm)
    report = config.explain()
    rows, networks = report["settings"], report["networks"]["shared_policy"]
    assert (report["stack"], rows["train_batch_size"]["origin"]) == (stack, "yours")
    assert (rows["gamma"]["value"], rows["gamma"]["origin"]) == (0.99, "release default")
    assert rows["batch_mode"]["origin"] == (
        "rlshim" if stack == "new" and native.RAY < (2, 41) else "release default"
    )
    assert "differs by release" in capsys.readouterr().out
    sizes = [
        network.get(key) or []
        for network in networks.values()
        for key in network
        if "hiddens" in key
    ]
    with built(config) as algo:
        widths = configs.layer_widths(algo, stack, "shared_policy")
    assert {width for width in widths if width > 4} == {size for each in sizes for size in each}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("gamma: 99", r"gamma has the value 99.*Did you mean 0\.99"),
        ("lr: .nan", "lr is NaN"),
        ("lr: .inf", "lr has the value inf"),
        ("lr: [[0, 0.1], [1000, -0.1]]", "lr has the value -0.1"),
        ("clip_param: yes", "clip_param has the value True"),
        ("num_sgd_iter: 2.5", "num_epochs has the value 2.5, and needs a whole number"),
        ("model: {fcnet_hiddens: [64, 0]}", "fcnet_hiddens has the value 0"),
        ("train_batch_size: 04000", "line 3: 04000 is ambiguous"),
        ("horizon: 1:30", "1:30 is ambiguous"),
    ],
)
def test_a_value_out_of_range_or_ambiguous_is_named(line, complaint, tmp_path):
    (tmp_path / "run.yaml").write_text(f"run: PPO\nconfig:\n  {line}\n")
    with pytest.raises(ConfigError, match=complaint):
        rlshim.AlgorithmConfig.from_file(tmp_path / "run.yaml")
