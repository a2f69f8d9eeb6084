"""What old projects do around training: writes to a policy, their own envs, and rollouts."""

import copy
import os
import pickle

import numpy as np
import pytest
import torch
from ray.rllib.evaluation.metrics import collect_episodes, summarize_episodes
from ray.rllib.utils.filter import Filter

import rlshim
import rlshim.old
from rlshim import Actor, metrics, spaces
from rlshim.errors import ConfigError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")
needs_new_stack = pytest.mark.skipif(
    "new" not in native.STACKS, reason="not run: it needs the new stack"
)


def parameters_of(model):
    return {name: x.detach().numpy().copy() for name, x in model.named_parameters()}


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "DQN"])
def test_a_warm_start_and_frozen_layers_reach_the_learner(algorithm, stack):
    # The rate is tiny, since on a busy machine APPO queues hundreds of updates.
    with built(tiny(Walk, stack, algorithm, lr=1e-5)) as algo:
        model = algo.get_policy().model
        frozen, *others = model.parameters()
        for parameter in (frozen, *others):
            parameter.data.fill_(0.25)
        frozen.requires_grad_(False)
        configs.train_until_still(algo, "default_policy", 2)
        algo.train()
        learnt = list(algo.get_policy().get_weights().values())
        assert (frozen == 0.25).all() and any((x != 0.25).any() for x in others)
    assert all(np.abs(x - 0.25).max() < 0.2 for x in learnt)
    assert any(x.shape == frozen.shape and (x == 0.25).all() for x in learnt)


@pytest.mark.boundary
def test_a_write_reaches_a_remote_runner_and_a_checkpoint(stack, tmp_path):
    with built(tiny(Walk, stack, num_env_runners=1)) as algo:
        algo.train()
        for parameter in algo.get_policy().model.parameters():
            parameter.data.fill_(0.25)
        algo.workers.sync_weights()
        sizes = algo.workers.foreach_policy(lambda policy, _: parameters_of(policy.model))
        path = algo.save(str(tmp_path))
    assert len(sizes) == 2 and all((x == 0.25).all() for each in sizes for x in each.values())
    loaded = rlshim.old.policy_from_checkpoint(f"{path}/policies/default_policy")
    assert all((x == 0.25).all() for x in loaded.get_weights().values())


def test_coefficients_can_be_set_and_snapshots_stay(stack):
    with built(tiny(Walk, stack, lr=0.01, kl_target=1e9)) as algo:
        policy, kept = algo.get_policy(), algo.get_weights()["default_policy"]
        before = {name: x.copy() for name, x in kept.items()}
        policy.entropy_coeff, policy.kl_coeff, policy.my_flag = 0.5, 8.0, "mine"
        stats = algo.train()["info"]["learner"]["default_policy"]["learner_stats"]
        assert (stats["entropy_coeff"], algo.get_policy().kl_coeff) == (0.5, 4.0)
        assert algo.get_policy().my_flag == "mine"
    assert all(np.array_equal(x, before[name]) for name, x in kept.items())


@needs_new_stack
def test_a_write_that_cannot_reach_the_learner_raises():
    with built(tiny(Walk, "new")) as algo:
        policy = algo.get_policy()
        with pytest.raises(UnsupportedError, match="would not reach"):
            policy.cur_lr = 0.1
        with pytest.raises(UnsupportedError, match="would not reach"):
            policy.config["clip_param"] = 0.1
        policy.model.more = torch.nn.Linear(1, 1)
        with pytest.raises(UnsupportedError, match="gained or lost"):
            algo.train()


def test_the_default_network_answers_and_exports_as_a_model_v2(stack, tmp_path):
    inputs = {"obs": torch.tensor(np.float32([point(1)]))}
    with built(tiny(Walk, stack)) as algo:
        algo.train()
        told, live = Actor(algo).predict(point(1)), algo.get_policy().model
        algo.export_policy_model(str(tmp_path))
        with (tmp_path / "model.pt").open("rb") as file:
            whole = {"weights_only": False} if torch.__version__ >= "2" else {}
            for model in (live, torch.load(file, **whole)):
                assert model(inputs, [], None)[0][0].tolist() == pytest.approx(
                    told.outputs, abs=1e-6
                )
                assert model.value_function().tolist() == pytest.approx([told.value], abs=1e-6)


def test_a_policy_leaves_the_filter_to_the_script(stack):
    with built(tiny(Walk, stack, observation_filter="MeanStdFilter")) as algo:
        algo.train()
        prepared = algo.workers.local_worker().filters["default_policy"](point(1), update=False)
        extras = algo.get_policy().compute_single_action(prepared)[2]
        expected = Actor(algo).predict(point(1)).outputs
    assert extras["action_dist_inputs"] == pytest.approx(expected, abs=1e-6)


def test_an_added_policy_starts_afresh_plays_and_learns(stack):
    with built(tiny(Pair, stack, policies={"main"}, lr=0.01)) as algo:
        algo.train()
        mapping = lambda agent, *_, **__: "main" if agent == "a" else "other"  # noqa: E731
        options = {"policy_mapping_fn": mapping, "policies_to_train": ["main", "other"]}
        algo.add_policy("other", type(algo.get_policy("main")), **options)
        main, other = (Actor(algo, name).predict(point(1)).outputs for name in ("main", "other"))
        assert not np.allclose(main, other)
        algo.train()
        assert set(metrics(algo.train()).losses) == {"main", "other"}


class Lamps(rlshim.MultiAgentEnv):
    """Each agent sees only its own lamp, and is paid for naming the other's."""

    possible_agents = ["a", "b"]
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.lamps = dict(zip("ab", np.random.randint(2, size=2)))
        return self.lamps, {}

    def step(self, actions):
        rewards = {a: float(actions[a] == self.lamps[b]) for a, b in ("ab", "ba")}
        return self.lamps, rewards, {"__all__": True}, {}, {}


def show_both(agent_obs, **kwargs):
    return {a: np.float32([agent_obs[a], agent_obs[b]]) for a, b in ("ab", "ba")}


def test_what_observation_fn_shows_is_learnt_from(stack):
    policies = {"p": (None, spaces.Box(0, 1, (2,)), spaces.Discrete(2), {})}
    config = tiny(Lamps, stack, policies=policies, observation_fn=show_both, lr=0.03, num_epochs=8)
    with built(config.training(train_batch_size=100, minibatch_size=100)) as algo:
        for _ in range(6):
            algo.train()
        assert rlshim.evaluate(algo, 20).episode_return_mean == 2


class Duel(rlshim.MultiAgentEnv):
    def __init__(self, config=None):
        self._agent_ids = {1, 2}
        self.observation_space = spaces.Dict({i: spaces.Discrete(2 + i // 3) for i in range(1, 5)})
        self.action_space = spaces.Dict({i: spaces.Discrete(2) for i in range(1, 5)})
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {1: 0, 2: 0}, {}

    def step(self, actions):
        return {1: 1, 2: 1}, {1: 1.0, 2: 2.0}, {"__all__": True}, {}, {}


@pytest.mark.parametrize("policies", [{"p1", "p2"}, None])
def test_opponents_that_only_the_spaces_name_need_no_policy(policies, stack):
    config = tiny(Duel, stack)
    if policies:
        config.multi_agent(policies=policies, policy_mapping_fn=lambda agent: f"p{agent}")
    with built(config) as algo:
        assert metrics(algo.train()).episode_return_mean == 3


def test_evaluation_has_callbacks_of_its_own(stack):
    def marking(name):
        def on_episode_end(self, *, episode, worker, **kwargs):
            episode.custom_metrics[name] = episode.last_info_for() is not None

        return type(name, (rlshim.DefaultCallbacks,), {"on_episode_end": on_episode_end})

    config = tiny(Walk, stack, evaluation_interval=1, evaluation_duration=1)
    config.callbacks(marking("trained")).evaluation(
        evaluation_config={"callbacks": marking("judged")}
    )
    with built(config) as algo:
        reported = metrics(algo.train())
    assert (list(reported.custom), list(reported.evaluation.custom)) == (["trained"], ["judged"])


def test_a_rollout_script_rebuilds_from_params_and_a_relative_path(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = {"num_workers": 0, "train_batch_size": 20, "sgd_minibatch_size": 20, "lr": 0.01}
    settings.update(enable_rl_module_and_learner=stack == "new", model={"fcnet_hiddens": [5]})
    with native.stopping(rlshim.PPO(config=settings, env=Walk)) as algo:
        algo.train()
        path, expected = algo.save("runs"), Actor(algo).predict(point(1)).outputs
        with open(os.path.join(algo.logdir, "params.pkl"), "rb") as file:
            config = pickle.load(file)
    assert os.path.exists(path) and path.checkpoint.path == path
    config["num_workers"] = 0
    del config["num_gpus"]
    assert config["model"]["fcnet_hiddens"] == [5]
    with native.stopping(rlshim.PPO(config=config, env=Walk)) as algo:
        algo.restore(os.path.relpath(path))
        assert Actor(algo).predict(point(1)).outputs == pytest.approx(expected)
        assert metrics(algo.train()).env_steps_lifetime >= 40


def test_a_loop_of_saves_into_one_folder_keeps_each(stack, tmp_path):
    config, paths, outputs = tiny(Walk, stack, lr=0.01), [], []
    with built(config) as algo:
        for _ in range(2):
            algo.train()
            paths.append(str(algo.save(str(tmp_path))))
            outputs.append(Actor(algo).predict(point(1)).outputs)
    assert outputs[0] != pytest.approx(outputs[1])
    assert [x.name for x in sorted(tmp_path.glob("checkpoint_*"))] == [
        "checkpoint_000001",
        "checkpoint_000002",
    ]
    with built(config) as algo:
        algo.restore(paths[0])
        assert Actor(algo).predict(point(1)).outputs == pytest.approx(outputs[0])
        rlshim.restore(algo, tmp_path)
        assert Actor(algo).predict(point(1)).outputs == pytest.approx(outputs[1])
        assert algo.iteration == 2


@pytest.mark.skipif(native.RAY < (2, 7), reason="not run: this Ray saves only to numbered folders")
def test_the_folder_keeps_no_league_or_buffer_of_an_earlier_save(stack, tmp_path):
    stale = [tmp_path / "rlshim_league.pkl", tmp_path / "rlshim_replay.pkl"]
    for file in stale:
        file.write_bytes(b"of another run")
    with built(tiny(Walk, stack)) as algo:
        algo.save(str(tmp_path))
        assert not any(file.exists() for file in stale)
        algo.restore(str(tmp_path))


@pytest.mark.thorough(also_on_newest=True)
def test_a_stop_rule_that_no_result_has_is_an_error(tmp_path):
    config = tiny(Walk, native.STACKS[-1]).to_dict()
    tune_fails_the_trial = native.RAY < (1, 12)
    message = "did not complete" if tune_fails_the_trial else "timestep_total"
    with pytest.raises(Exception, match=message) as failure:
        rlshim.old.tune.run("PPO", config=config, stop={"timestep_total": 1}, local_dir=tmp_path)
    said = f"{failure.value} {failure.value.__context__}"
    if tune_fails_the_trial:
        said = next(tmp_path.rglob("error.txt")).read_text()
    assert "timestep_total" in said and "timesteps_total" in said


def test_a_moved_name_is_found_on_each_release():
    from rlshim.old.ray.rllib.agents.ppo.ppo_torch_policy import PPOTorchPolicy
    from rlshim.old.ray.rllib.utils.torch_ops import FLOAT_MIN

    assert PPOTorchPolicy.__name__ == "PPOTorchPolicy" and FLOAT_MIN < -1e38
    with pytest.raises(ImportError, match="nothing in its place"):
        from rlshim.old.ray.rllib.utils.torch_ops import no_such_helper  # noqa: F401


def test_vf_share_layers_beside_an_old_lstm_means_what_it_meant():
    config = rlshim.PPOConfig().update_from_dict(
        {"vf_share_layers": False, "model": {"use_lstm": True}}
    )
    assert config.model_config["vf_share_layers"] is True


@pytest.mark.skipif(native.RAY < (2, 40), reason="not run: the old stack is the default here")
def test_the_stack_follows_what_the_config_needs():
    config = rlshim.PPOConfig().environment(Walk).env_runners(num_env_runners=0)
    assert not any("api_stack" in line for line in config.adjustments)
    config.rl_module(model_config={"use_attention": True})
    assert config.adjustments[0].startswith('api_stack("old"), because')
    with pytest.raises((ConfigError, UnsupportedError), match="use_attention"):
        config.api_stack("new").validate()


def test_a_policy_of_another_algorithm_plays_along():
    from rlshim.old.ray.rllib.agents.dqn.dqn_torch_policy import DQNTorchPolicy

    config = tiny(Pair, "old", policies={"a": None, "b": (DQNTorchPolicy, None, None, {})})
    with built(config.multi_agent(policies_to_train=["a"])) as algo:
        reported = metrics(algo.train())
    assert list(reported.losses) == ["a"] and set(reported.policy_return_mean) == {"a", "b"}


def test_two_algorithms_hold_each_others_policy_with_its_own_config():
    from rlshim.old.ray.rllib.agents.dqn.dqn_torch_policy import DQNTorchPolicy

    dqn = tiny(Pair, "old", "DQN", n_step=3, gamma=0.5, network="rllib", hiddens=[7])
    config = tiny(Pair, "old", policies={"a": None, "b": (DQNTorchPolicy, None, None, dqn)})
    with built(config.multi_agent(policies_to_train=["a"])) as algo:
        algo.train()
        guest = algo.get_policy("b")
        assert (guest.config["n_step"], guest.config["gamma"]) == (3, 0.5)
        assert any(len(x) == 7 for name, x in guest.get_weights().items() if "advantage" in name)


@pytest.mark.boundary
@pytest.mark.parametrize("base", [Walk, pytest.param(Pair, marks=pytest.mark.thorough)])
def test_the_methods_of_an_env_in_a_process_of_its_own(base):
    import ray

    env = type("Env", (base,), {"double": lambda self, number: 2 * number})
    with built(tiny(env, "old", remote_worker_envs=True, num_envs_per_env_runner=2)) as algo:
        before = metrics(algo.train())
        assert algo.workers.foreach_env(lambda env: ray.get(env.double.remote(21))) == [[42, 42]]
        assert metrics(algo.train()).env_steps_lifetime == 2 * before.env_steps_lifetime


class Centring(Filter):
    """It subtracts the number of observations that it has seen."""

    is_concurrent = False

    def __init__(self, shape):
        self.shape, self.seen, self.fresh = shape, 0, 0

    def __call__(self, observation, update=True):
        self.seen, self.fresh = self.seen + update, self.fresh + update
        return observation - self.seen

    def apply_changes(self, other, with_buffer=False):
        self.seen += other.fresh

    def sync(self, other):
        self.seen, self.fresh = other.seen, other.fresh

    def reset_buffer(self):
        self.fresh = 0

    def copy(self):
        return copy.copy(self)

    clear_buffer, as_serializable = reset_buffer, copy


def test_a_filter_of_ones_own_is_applied_shared_and_restored(tmp_path):
    config = tiny(Walk, "old", observation_filter=Centring, num_env_runners=1)
    with built(config) as algo:
        steps = metrics(algo.train()).env_steps_lifetime
        worker = algo.workers.local_worker()
        seen = worker.filters["default_policy"].seen
        assert steps <= seen <= 2 * steps
        rows = algo.workers.foreach_worker(lambda x: x.worker_index and x.sample())[1]
        assert getattr(rows, "policy_batches", {"": rows}).popitem()[1]["obs"].max() < -steps / 2
        path = rlshim.save(algo, tmp_path / "checkpoints")
        with pytest.raises(rlshim.errors.CheckpointError, match="filter"):
            rlshim.export_weights(algo, tmp_path / "weights.safetensors")
    with pytest.raises(rlshim.errors.RlshimError, match="filter"):
        rlshim.Actor.load(path)
    for kind in ("NoFilter", "MeanStdFilter"):
        refused = pytest.raises(rlshim.errors.CheckpointError, match="unknown kind")
        with built(tiny(Walk, "old", observation_filter=kind)) as other, refused:
            rlshim.import_weights(other, path)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        assert algo.workers.local_worker().filters["default_policy"].seen == seen
        algo.train()
        assert algo.workers.local_worker().filters["default_policy"].seen >= seen + steps


def evaluate_as_of_old(algorithm, workers):
    workers.foreach_worker(lambda worker: worker.sample())
    return {**summarize_episodes(collect_episodes(workers)), "mine": 1}


@pytest.mark.skipif(native.RAY < (2, 2), reason="not run: collect_episodes takes no group here")
def test_a_function_that_collects_episodes_gets_the_old_stack():
    config = rlshim.PPOConfig().environment(Walk).env_runners(num_env_runners=0)
    config.training(train_batch_size=12, minibatch_size=12, num_epochs=1)
    config.evaluation(evaluation_interval=1, custom_evaluation_function=evaluate_as_of_old)
    with built(config) as algo:
        evaluated = algo.train()["evaluation"]
    assert (evaluated["episode_reward_mean"], evaluated["mine"]) == (6, 1)


class ReadsTheBuilder(rlshim.DefaultCallbacks):
    def on_episode_end(self, *, worker, base_env, policies, episode, **kwargs):
        piece = episode.batch_builder.policy_collectors["default_policy"].batches[-1]
        episode.custom_metrics["paid"] = piece["rewards"].sum()


def test_the_last_piece_of_an_episode_is_in_its_batch_builder():
    config = tiny(Walk, "old", train_batch_size=24, rollout_fragment_length=24)
    with built(config.callbacks(ReadsTheBuilder)) as algo:
        assert algo.train()["custom_metrics"]["paid_mean"] == 6


class LogsItsLength(rlshim.DefaultCallbacks):
    def on_episode_end(self, *, worker, base_env, policies, episode, **kwargs):
        episode.custom_metrics["steps"] = episode.length


@pytest.mark.skipif(native.RAY < (1, 12), reason="not run: this release has no such setting")
def test_each_episodes_custom_metric_is_kept_on_request():
    config = tiny(Walk, "old", keep_per_episode_custom_metrics=True)
    with built(config.callbacks(LogsItsLength)) as algo:
        result = algo.train()
    assert result["custom_metrics"]["steps"] == result["hist_stats"]["episode_lengths"]


@pytest.mark.skipif(native.RAY < (2, 9), reason="not run: it needs specs of RLModules")
def test_a_module_spec_that_repeats_a_policy_class_is_left_aside():
    from rlshim.old.ray.rllib.agents.ppo.ppo_torch_policy import PPOTorchPolicy
    from rlshim.old.ray.rllib.core.rl_module.marl_module import MultiAgentRLModuleSpec
    from rlshim.old.ray.rllib.core.rl_module.rl_module import SingleAgentRLModuleSpec

    def with_module_for(policy_id):
        config = tiny(Pair, "old", policy_mapping_fn=lambda agent_id: agent_id)
        specs = {
            x: SingleAgentRLModuleSpec(module_class=Centring if x == policy_id else None)
            for x in "ab"
        }
        config.multi_agent(policies={"a": None, "b": (PPOTorchPolicy, None, None, {})})
        return config.rl_module(rl_module_spec=MultiAgentRLModuleSpec(module_specs=specs))

    with built(with_module_for("b")) as algo:
        assert metrics(algo.train()).losses.keys() == {"a", "b"}
    with pytest.raises(ConfigError, match="rl_module_spec"):
        with_module_for("a").validate()
