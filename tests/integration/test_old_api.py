"""Scripts, callbacks and models as they were written for Ray 1.x to 2.9."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

import rlshim
from rlshim import Actor, metrics, old, spaces
from rlshim._releases import audit
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._releases.table import RELEASES
from rlshim.errors import ConfigError, RlshimError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.deployed import MIXED, PREVIOUS, SEEN, WIDE, sampling
from tests.support.envs import BOX, TWO, Pair, Undeclared, Walk, point
from tests.support.tasks import Masked

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.mark.parametrize(
    "actions", [MIXED, WIDE, Walk.action_space], ids=["nested", "box", "start"]
)
def test_compute_single_action_is_the_actor_with_its_state_outside(actions, stack):
    rows = [SEEN.sample() for _ in range(4)]
    with built(tiny(sampling(SEEN, actions), stack, model_config=PREVIOUS, lr=0.1)) as algo:
        algo.train()
        actor, state, action = Actor(algo), algo.get_policy().get_initial_state(), None
        for t, row in enumerate(rows):
            told, expected = actor.predict(row, reward=t), actor.act(row, reward=t)
            action, state, extras = algo.compute_single_action(
                row, state, prev_action=action, prev_reward=t, explore=False
            )
            assert actions.contains(action) and repr(action) == repr(expected)
            np.testing.assert_allclose(extras["action_dist_inputs"], told.outputs, atol=1e-5)
            assert extras["vf_preds"] == pytest.approx(told.value, abs=1e-5)


def test_a_lone_policy_answers_to_the_usual_name(stack):
    config = tiny(Masked, stack, env_config={"in_info": True}, policies_to_train=["default_policy"])
    config.multi_agent(policy_mapping_fn=lambda agent_id, *args, **kwargs: "default_policy")
    infos = {"a": {"action_mask": [0, 0, 1, 0]}, "b": {"action_mask": [0, 1, 0, 0]}}
    with built(config) as algo, built(config.copy().debugging(seed=1)) as other:
        result = algo.train()
        assert algo.compute_actions(dict.fromkeys("ab", point(0)), info=infos) == {"a": 2, "b": 1}
        for give in (
            lambda: other.get_policy().set_weights(algo.get_policy().get_weights()),
            lambda: other.set_weights(algo.get_weights(["default_policy"])),
        ):
            algo.train()
            give()
            first, second = (Actor(x).predict(point(1), action_mask=True) for x in (algo, other))
            assert (list(first.outputs), first.value) == (list(second.outputs), second.value)
    assert result["policy_reward_mean"]["default_policy"] == metrics(result).episode_return_mean / 2
    assert "total_loss" in result["info"]["learner"]["default_policy"]["learner_stats"]


def test_restore_takes_the_name_of_the_file_that_a_checkpoint_was(stack, tmp_path):
    with built(tiny(Pair, stack)) as algo:
        algo.train()
        folder = Path(rlshim.save(algo, tmp_path))
        algo.train()
        algo.restore(str(folder / "checkpoint-1"))
        assert algo.train()["training_iteration"] == 2


def test_a_trainer_takes_an_old_dict_and_leaves_its_logs(stack):
    settings = old.ppo.DEFAULT_CONFIG.copy()
    settings["model"]["fcnet_hiddens"] = [8]
    settings.update(num_workers=0, train_batch_size=12, sgd_minibatch_size=12, num_sgd_iter=1)
    settings.update(enable_rl_module_and_learner=stack == "new", rollout_fragment_length=12)
    with native.stopping(rlshim.PPOTrainer(config=settings, env=Pair)) as algo:
        results = [algo.train() for _ in range(2)]
        assert configs.stack_name(algo) == stack and 8 in configs.layer_widths(
            algo, stack, "shared_policy"
        )
        assert algo.workers.foreach_worker(lambda w: w.foreach_env(lambda env: env.ids)) == [
            [Pair.ids]
        ]
    folder = Path(algo.logdir)
    with (folder / "progress.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [(x["timesteps_total"], x["episodes_total"]) for x in rows] == [("12", "4"), ("24", "8")]
    lines = (folder / "result.json").read_text().splitlines()
    assert [json.loads(x)["episode_reward_mean"] for x in lines] == [6, 6]
    assert any(x.stat().st_size > 200 for x in folder.glob("events.out.tfevents*"))
    assert results[1]["agent_timesteps_total"] == 48
    assert old.ppo.DEFAULT_CONFIG["model"]["fcnet_hiddens"] == [256, 256]


class Telling(Pair):
    def step(self, actions):
        *rest, _ = super().step(actions)
        return (*rest, {agent: {"t": self.t} for agent in self.ids})


class OldHooks:
    def on_episode_start(self, *, worker, base_env, policies, episode, env_index, **kwargs):
        assert episode.length == 0 and list(policies) == ["shared_policy"]
        episode.user_data["seen"], episode.hist_data["ts"] = [], []

    def on_episode_step(self, *, worker, base_env, episode, env_index, **kwargs):
        assert episode.last_info_for("a")["t"] == episode.last_raw_obs_for("b")[0]
        episode.user_data["seen"].append(episode.last_info_for("a")["t"])

    def on_episode_end(self, *, worker, base_env, policies, episode, env_index, **kwargs):
        assert episode.agent_rewards == {(agent, "shared_policy"): 3 for agent in "ab"}
        assert policies["shared_policy"].action_space == TWO and worker.worker_index is not None
        episode.custom_metrics["last"] = base_env.get_sub_environments()[env_index].t
        episode.custom_metrics["all"] = episode.user_data["seen"]
        episode.hist_data["ts"] = episode.user_data["seen"]

    def on_train_result(self, *, trainer, result, **kwargs):
        result["custom_metrics"]["twice"] = 2 * result["episode_reward_mean"]


@pytest.mark.parametrize(
    ("base", "runners"),
    [
        (rlshim.DefaultCallbacks, 0),
        (rlshim.Callbacks, 0),
        pytest.param(rlshim.DefaultCallbacks, 1, marks=pytest.mark.thorough),
    ],
)
def test_old_callbacks_run_and_results_have_both_sets_of_keys(base, runners, stack, tmp_path):
    config = tiny(Telling, stack, train_batch_size=12, minibatch_size=12, rollout_fragment_length=4)
    config.callbacks(type("Hooks", (OldHooks, base), {})).env_runners(num_env_runners=runners)
    with built(config.evaluation(evaluation_interval=2, evaluation_duration=3)) as algo:
        algo.train()
        rlshim.restore(algo, rlshim.save(algo, tmp_path))
        result, evaluated = algo.train(), algo.evaluate()
        assert metrics(result).custom == {"last": 3, "all": 2}
        assert base is not rlshim.Callbacks or rlshim.evaluate(algo, 1).custom == {
            "last": 3,
            "all": 2,
        }
    expected = {"episode_reward_mean": 6, "episode_len_mean": 3, "episodes_this_iter": 4}
    expected.update(timesteps_total=24, episodes_total=8, policy_reward_max={"shared_policy": 3})
    assert {name: result[name] for name in expected} == expected
    custom = result["custom_metrics"]
    assert (custom["last_max"], custom["all_mean"], custom["twice"]) == (3, 2, 12)
    assert result["hist_stats"]["ts"][:6] == [1, 2, 3] * 2
    assert result["env_runners"]["episode_return_mean"] == 6 and result["learners"]["shared_policy"]
    for section in (result["evaluation"], evaluated["evaluation"], evaluated):
        assert (
            section["hist_stats"]["episode_reward"] == [6] * 3
            and section["episode_reward_mean"] == 6
        )


def test_a_hook_that_cannot_be_served_is_refused_by_name():
    configs.need("PPO", "new")
    hooks = dict.fromkeys(("on_create_policy", "on_learn_on_batch"), lambda self, **kwargs: None)
    for base in (rlshim.DefaultCallbacks, rlshim.Callbacks):
        with pytest.raises(UnsupportedError, match="on_create_policy.*on_learn_on_batch"):
            tiny(Pair, "new").callbacks(type("Hooks", (base,), hooks)).to_native()


class Levels(Walk, old.TaskSettableEnv):
    level = 1

    def get_task(self):
        return self.level

    def set_task(self, task):
        self.level = task


def test_env_task_fn_moves_each_env_on(stack):
    config = tiny(
        Levels, stack, env_task_fn=lambda result, env, context: int(result["episode_reward_mean"])
    )
    with built(config) as algo:
        algo.train()
        assert rlshim.for_each_env(algo, lambda env: env.level) == [6]


class ReadsDict(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, **kwargs):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        config = {**model_config, "fcnet_hiddens": [model_config["custom_model_config"]["width"]]}
        self.inner = FullyConnectedNetwork(
            obs_space.original_space["x"], action_space, num_outputs, config, "x"
        )

    def forward(self, input_dict, state, seq_lens):
        logits, _ = self.inner({"obs": input_dict["obs"]["x"]})
        return logits + torch.clamp(torch.log(input_dict["obs"]["action_mask"]), min=-3.4e38), state

    def value_function(self):
        return self.inner.value_function()


class Remembers(RecurrentNetwork, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        torch.nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.gru = torch.nn.GRU(obs_space.shape[0], 3, batch_first=True)
        self.out = torch.nn.Linear(3, num_outputs + 1)

    def get_initial_state(self):
        return [torch.full((3,), 0.5)]

    def forward_rnn(self, inputs, state, seq_lens):
        hidden, last = self.gru(inputs, state[0][None].contiguous())
        self.last = self.out(hidden)
        return self.last[..., 1:], [last[0]]

    def value_function(self):
        return self.last[..., 0].reshape(-1)


class Doubles(TorchModelV2):
    """No torch module by itself."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, obs_space.shape[0], model_config, name)

    def forward(self, input_dict, state, seq_lens):
        return input_dict["obs_flat"] * 2, []


MASKED = {"custom_model": "reads_dict", "custom_model_config": {"width": 5}}
MODELS = {
    "mask": ("PPO", Masked, {"model": MASKED}),
    "DQN": ("DQN", Masked, {"model": MASKED, "hiddens": [], "dueling": False}),
    "dueling": (
        "DQN",
        sampling(SEEN, TWO),
        {"model": {"custom_model": FullyConnectedNetwork}, "hiddens": [3]},
    ),
    "recurrent": (
        "PPO",
        sampling(SEEN, WIDE),
        {"model": {"custom_model": Remembers, "max_seq_len": 2}},
    ),
    "no module": (
        "PPO",
        sampling(BOX, TWO),
        {"model": {"custom_model": Doubles, "use_lstm": True, "lstm_cell_size": 4}},
    ),
    "wrapped": (
        "PPO",
        sampling(BOX, WIDE),
        {"model": {"custom_model": FullyConnectedNetwork, **PREVIOUS}},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_v2_trains_on_the_new_stack_and_its_weights_move(name, tmp_path):
    algorithm, env, settings = MODELS[name]
    configs.need(algorithm, "new")
    ModelCatalog.register_custom_model("reads_dict", ReadsDict)
    is_masked = env is Masked
    rows = [
        Masked({}).reset(seed=i)[0]["a"] if is_masked else env.observation_space.sample()
        for i in range(3)
    ]

    def thoughts(algo):
        actor = Actor(algo)
        return [
            (actor.predict(row, reward=1).outputs.clip(-1e9), actor.act(row, reward=1))[0]
            for row in rows
        ]

    with built(tiny(env, "old", algorithm, **settings)) as older, built(
        tiny(env, "new", algorithm, lr=0.02, **settings)
    ) as newer:
        before = thoughts(newer)
        assert metrics(newer.train()).losses and not np.allclose(thoughts(newer), before)
        for source, target in ((newer, older), (older, newer)):
            source.train()
            rlshim.import_weights(target, rlshim.save(source, tmp_path))
            np.testing.assert_allclose(thoughts(target), thoughts(source), atol=1e-5)
        assert isinstance(newer.get_policy().model, TorchModelV2)
        expected, path = thoughts(newer), rlshim.save(newer, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as again:
        np.testing.assert_allclose(thoughts(again), expected, atol=1e-6)


PLANNER = spaces.Box(0, 1, (5,), np.float32), spaces.Discrete(7, start=10)


class Economy(Undeclared):
    """Its spaces are the workers'. A planner under a new id joins in each episode's second step."""

    observation_space, action_space, episodes = BOX, TWO, 0

    def reset(self, *, seed=None, options=None):
        self.ids, self.episodes = ["worker"], self.episodes + 1
        return super().reset()

    def observe(self, agent):
        return point(0) if agent == "worker" else np.zeros(5)

    def step(self, actions):
        assert all((x < 2) == (agent == "worker") for agent, x in actions.items())
        self.ids = ["worker", f"planner {self.episodes}"]
        return super().step(actions)


def test_a_policys_spaces_and_its_repeated_hyperparameters_are_taken(stack):
    block = {"gamma": 0.9, "lambda": 0.95, "use_gae": True, "num_sgd_iter": 1, "framework": "torch"}
    policies = {"worker": (None, BOX, TWO, block), "planner": (None, *PLANNER, block)}
    config = tiny(Economy, stack, gamma=0.9, lambda_=0.95, policies=policies)
    with built(config.multi_agent(policy_mapping_fn=lambda agent: agent.split()[0])) as algo:
        assert metrics(algo.train()).policy_return_mean == {"worker": 3, "planner": 3}
        assert algo.compute_single_action(np.zeros(5), policy_id="planner") >= 10


def test_the_largest_float_stands_for_no_bound_in_a_policys_space(stack):
    endless, largest = (
        spaces.Box(-x, x, (2,), np.float32) for x in (np.inf, np.finfo(np.float32).max)
    )
    env = type("Endless", (Pair,), {"observation_space": endless})
    config = tiny(env, stack, policies={"p": (None, largest, TWO, {})})
    assert config.to_native()
    with pytest.raises(ConfigError, match="gives policy 'p' the observation space"):
        config.multi_agent(policies={"p": (None, spaces.Box(-9, 9, (2,)), TWO, {})}).to_native()


class Simulator(Undeclared):
    """Its own methods mean something else by RLlib's names, and it lists more than its learners."""

    observation_space, action_space = BOX, TWO
    agents = dict.fromkeys(("a", "b", "depot"))

    def get_action_space(self, agent):
        return {"allowed": [True, False]}

    def get_observation_space(self):
        raise AssertionError("it is the simulator's")

    def get_agent_ids(self, team):
        raise AssertionError("it is the simulator's")


def test_bystanders_and_a_simulators_own_methods_are_passed_over(stack):
    config = tiny(Simulator, stack, policies={"p"})
    with built(
        config.multi_agent(policy_mapping_fn=lambda agent: {"a": "p", "b": "p"}[agent])
    ) as algo:
        assert metrics(algo.train()).episode_return_mean == 6


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
def test_each_key_of_each_releases_default_config_is_accepted(algorithm, stack, recwarn):
    """The audit has read them from the releases themselves."""
    configs.need(algorithm, stack)
    base, refused = rlshim.AlgorithmConfig(algorithm).api_stack(stack), []
    held = {
        (k, json.dumps(x))
        for r in RELEASES
        for k, x in audit.defaults_on(r.minor, algorithm).items()
    }
    for path, text in sorted(held):
        key, _, inner = path.partition(".")
        if not key.startswith(
            ("framework", "enable_rl", "enable_env", "_enable_")
        ):  # they choose the stack
            try:
                base.copy().update_from_dict(
                    {key: {inner: json.loads(text)} if inner else json.loads(text)}
                ).validate()
            except RlshimError as error:
                refused.append(f"{path}={text}: {error}")
    assert len(held) > 200 and not refused, "\n".join(refused)


def test_all_refused_keys_are_told_at_once_and_briefly():
    typos = {f"typo_{i}": i for i in range(30)}
    with pytest.raises(ConfigError) as refusal:
        rlshim.PPOConfig().update_from_dict(typos)
    assert (
        all(name in str(refusal.value) for name in typos)
        and len(str(refusal.value).splitlines()) < 11
    )
    wrong = {"learner_connector": print, "model_config": {"typo": 1, "other": 2}, "num_learners": 2}
    with pytest.raises(ConfigError, match=r"(?s)num_learners.*typo.*other.*learner_connector"):
        tiny(Walk, "old", **wrong).to_native()


@pytest.mark.thorough(also_on_newest=True)
def test_tune_run_takes_an_old_call(tmp_path):
    config = {"env": Walk, "num_workers": 0, "train_batch_size": 12, "sgd_minibatch_size": 12}
    config.update(lr=old.tune.grid_search([0.1]), model={"fcnet_hiddens": [8]}, num_sgd_iter=1)
    options = {
        "local_dir": str(tmp_path),
        "checkpoint_freq": 1,
        "keep_checkpoints_num": 1,
        "queue_trials": False,
    }
    analysis = old.tune.run("PPO", config=config, stop={"episodes_total": 8}, verbose=0, **options)
    result = analysis.get_best_trial("episode_reward_mean", "max").last_result
    assert (result["timesteps_total"], len(list(tmp_path.glob("*/*/checkpoint_*")))) == (24, 1)


def fail_once(*, algorithm, **_):
    mark = Path(algorithm.config["env_config"]["mark"])
    if not mark.exists():
        mark.touch()
        raise RuntimeError("the machine went down")


@pytest.mark.thorough
@pytest.mark.skipif(native.RAY < (2, 7), reason="not run: this release's Tuner restores otherwise")
def test_a_tuner_that_is_restored_by_name_goes_on_with_the_old_settings(tmp_path):
    config = {"env": Walk, "num_workers": 0, "train_batch_size": 12, "sgd_minibatch_size": 12}
    config.update(env_config={"mark": str(tmp_path / "mark")}, on_train_result=fail_once)
    run = old.air.RunConfig(name="run", local_dir=str(tmp_path), stop={"timesteps_total": 24})
    assert old.tune.Tuner("PPO", param_space=config, run_config=run).fit().errors
    assert old.tune.Tuner.can_restore(str(tmp_path / "run"))
    (result,) = old.tune.Tuner.restore(str(tmp_path / "run"), "PPO", restart_errored=True).fit()
    assert (result.error, result.metrics["episodes_total"]) == (None, 8)


class Spaceless(Undeclared):
    possible_agents = ["a", "b"]


@pytest.mark.parametrize(
    ("env", "policies"), [(Pair, {"p"}), (Spaceless, {"p": (None, BOX, TWO, {})})]
)
def test_the_size_of_an_atari_screen_is_passed_over_for_other_observations(env, policies, stack):
    with built(tiny(env, stack, model={"dim": 3}, policies=policies)) as algo:
        assert metrics(algo.train()).episode_return_mean == 6
