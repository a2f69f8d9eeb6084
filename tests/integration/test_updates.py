"""What decides learning besides the targets: how often, how fast, and by which clock."""

import math

import numpy as np
import pytest
import torch

import rlshim
from rlshim import metrics, spaces
from tests.support import configs, fixed_critic, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
REMOTE = pytest.param(2, marks=pytest.mark.thorough)


class Long(Pair):
    """Three agents, so that agent steps are no runner's share of the env steps."""

    possible_agents = ids = ["a", "b", "c"]

    def step(self, actions):
        observations, rewards, _, *rest = super().step(actions)
        return observations, rewards, {"__all__": self.t == 7}, *rest


def train_for(algo, steps):
    while True:
        sampled = metrics(algo.train()).env_steps_lifetime
        if sampled >= steps:
            return sampled


@pytest.mark.parametrize("runners", [0, REMOTE])
@pytest.mark.parametrize(
    ("settings", "ratio"),
    [
        ({"rollout_fragment_length": 4}, None),
        ({"rollout_fragment_length": 2, "batch_mode": "complete_episodes"}, None),
        ({"training_intensity": 2.4}, 0.3),
        ({"training_intensity": 0.4, "batch_mode": "complete_episodes"}, 0.05),
    ],
    ids=["fragments", "episodes", "intensity", "low intensity"],
)
def test_updates_keep_their_ratio_to_env_steps(settings, ratio, runners, stack):
    ratio = ratio or 1 / (settings["rollout_fragment_length"] * max(runners, 1))
    with built(tiny(Long, stack, "DQN", num_env_runners=runners, **settings)) as algo:
        first = train_for(algo, 40), configs.updates_made(algo, stack, "shared_policy")
        last = train_for(algo, first[0] + 120), configs.updates_made(algo, stack, "shared_policy")
    steps, updates = np.subtract(last, first)
    assert updates == pytest.approx(ratio * steps, abs=2)


def epsilon_in(runner):
    if hasattr(runner, "policy_map"):
        return float(runner.policy_map["shared_policy"].get_exploration_state()["cur_epsilon"])
    return float(runner.module["shared_policy"].epsilon_schedule.get_current_value())


def final_epsilon(runner):
    if hasattr(runner, "policy_map"):
        return runner.policy_map["shared_policy"].exploration.epsilon_schedule(10**9)
    return runner.module["shared_policy"].epsilon_schedule.update(10**9)


@pytest.mark.parametrize("runners", [0, REMOTE])
def test_exploration_moves_with_env_steps(runners, stack, tmp_path):
    config = tiny(Long, stack, "DQN", epsilon=[[0, 1.0], [1000, 0.0]], num_env_runners=runners)
    config.training(num_steps_sampled_before_learning_starts=150)
    if rlshim.supports("vector_envs", stack):
        config.env_runners(num_envs_per_env_runner=2)

    def assert_follows(algo, least):
        steps = train_for(algo, least)
        for epsilon in native.on_sampling_runners(algo, epsilon_in):
            assert 1000 * (1 - epsilon) == pytest.approx(steps, abs=21)

    with built(config) as algo:
        assert_follows(algo, 100)  # before learning starts
        assert_follows(algo, 240)
        path = rlshim.save(algo, tmp_path)
    with built(config) as algo:
        rlshim.restore(algo, path)
        assert_follows(algo, 0)


@pytest.mark.parametrize("runners", [0, REMOTE])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN"])
def test_schedules_move_with_env_steps(algorithm, runners, stack):
    config = tiny(Long, stack, algorithm, lr=[[0, 0.01], [1000, 0.0]], num_env_runners=runners)
    if algorithm != "DQN":
        config.training(entropy_coeff=[[0, 0.1], [1000, 0.0]])
    with built(config) as algo:
        steps = train_for(algo, 240)
        rate, entropy = configs.scheduled_values(algo, stack, "shared_policy")
    lag = 0.8 * steps if algorithm in ("APPO", "IMPALA") else 21  # they learn beside the sampling
    assert steps - lag <= 1000 * (1 - rate / 0.01) <= steps + 21
    assert algorithm == "DQN" or steps - lag <= 1000 * (1 - entropy / 0.1) <= steps + 21


def test_vf_clip_param_caps_the_squared_error(stack):
    class Prizes(fixed_critic.Alone):
        def step(self, action):
            return self.observe(0), 3.0 if self.episode % 2 else 1.0, True, False, {}

    config = tiny(Prizes, stack, network=fixed_critic.Critic, vf_clip_param=4.0)
    with built(config) as algo:
        fixed_critic.take_updates(algo)
        algo.train()
        taught = {row[0] % 2 for update in fixed_critic.take_updates(algo) for row, _ in update}
    assert taught == {0}


class Zeros(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(num_outputs))

    def forward(self, obs):
        return self.values.expand(len(obs), -1) * torch.tensor([0.0, 1.0]), None


def test_a_q_value_of_zero_is_no_mask(stack):
    class Noting(Walk):
        def step(self, action):
            fixed_critic.ACTIONS.append(action)
            return super().step(action)

    with built(tiny(Noting, stack, "DQN", network=Zeros, epsilon=1.0)) as algo:
        train_for(algo, 100)
    assert 0.3 < np.mean(np.equal(fixed_critic.ACTIONS[-60:], 3)) < 0.7


def test_discrete_sac_aims_at_an_entropy_that_it_can_reach(stack):
    if stack == "new" and native.RAY < (2, 49):
        pytest.skip("refused: SAC takes no Discrete actions")
    with built(tiny(Walk, stack, "SAC")) as algo:
        if stack == "old":
            target = algo.get_policy().model.target_entropy
        else:
            target = configs.learner_of(algo).target_entropy["default_policy"]
    assert float(target) == pytest.approx(0.98 * math.log(2))


class Screen(Walk):
    observation_space = spaces.Box(0, 255, (10, 10, 3), np.uint8)
    action_space = BOX

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros((10, 10, 3), np.uint8), {}

    def step(self, action):
        self.t += 1
        return np.full((10, 10, 3), self.t, np.uint8), 1.0, self.t == 3, False, {}


@pytest.mark.boundary
def test_sac_trains_on_images(stack):
    config = tiny(Screen, stack, "SAC")
    if stack == "new" and native.RAY < (2, 55):
        with pytest.raises(rlshim.errors.UnsupportedError, match="flatten_observations=True"):
            config.build_algo()
        config.environment(flatten_observations=True)
    with built(config) as algo:
        algo.train()
        assert configs.updates_made(algo, stack, "default_policy") > 0
        assert BOX.contains(rlshim.Actor(algo).act(Screen().reset()[0]))


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN", "SAC"])
def test_a_config_attribute_is_the_value_that_is_trained_with(algorithm, stack):
    configs.need(algorithm, stack)
    env = type("Env", (Pair,), {"action_space": BOX} if algorithm == "SAC" else {})
    config = rlshim.AlgorithmConfig(algorithm).environment(env).api_stack(stack)
    config.env_runners(num_env_runners=0).rl_module(model_config={"fcnet_hiddens": [8]})
    with built(config) as algo:
        assert config.batch_mode == algo.config["batch_mode"]
        assert (
            algorithm == "SAC"
            or config.lr == configs.scheduled_values(algo, stack, "shared_policy")[0]
        )
        if algorithm == "SAC":
            rates = {config.actor_lr, config.critic_lr, config.alpha_lr}
            assert set(configs.learning_rates(algo, stack, "shared_policy")) == rates
        if algorithm == "DQN":
            widths = configs.layer_widths(algo, stack, "shared_policy") - {8, 2, 1}
            assert set(config.hiddens) == set(algo.config["hiddens"]) == widths
            assert config.epsilon[-1][1] == pytest.approx(final_epsilon(native.sampler(algo)))
        if algorithm in ("PPO", "IMPALA"):
            names = [
                name for name, _ in configs.network(algo, stack, "shared_policy").named_parameters()
            ]
            is_separate = any(".critic." in x for x in names)
            if stack == "old" or configs.learner_of(algo):
                assert config.model_config["vf_share_layers"] != is_separate


@pytest.mark.parametrize("given", [{}, {"lr": None}])
def test_sacs_default_rates_are_the_newest_rllibs(given, stack):
    config = tiny(type("Env", (Pair,), {"action_space": BOX}), stack, "SAC", **given)
    assert (config.actor_lr, config.critic_lr, config.alpha_lr) == (3e-5, 3e-4, 3e-4)
    with built(config) as algo:
        assert sorted(configs.learning_rates(algo, stack, "shared_policy")) == [3e-5, *[3e-4] * 3]


def test_each_of_sacs_optimizers_has_its_own_rate(stack, tmp_path):
    env = type("Env", (Pair,), {"action_space": BOX})
    config = tiny(env, stack, "SAC", actor_lr=0.01, critic_lr=0.02, alpha_lr=0.03)
    with built(config) as algo:
        algo.train()
        path = rlshim.save(algo, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        rates = configs.learning_rates(algo, stack, "shared_policy")
    assert rates == ([0.01, 0.02, 0.02, 0.03] if stack == "old" else [0.02, 0.02, 0.01, 0.03])


UPDATES = []


class Startled(rlshim.Network):
    """It is far from its former self in the first minibatch, and in no other."""

    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, obs):
        zeros = 0 * self.unused + 0 * obs[:, 0]
        return torch.stack([zeros + math.log(4) * (len(obs) > 1 and not UPDATES), zeros], -1), zeros


def test_the_divergence_that_steers_the_kl_coefficient_is_the_mean_of_an_updates_minibatches():
    with built(tiny(Pair, "new", lr=0.05, num_epochs=4, minibatch_size=10)) as algo:
        logger, each = getattr(configs.learner_of(algo), "metrics", None), []
        if logger is None:
            pytest.skip("not run: this Ray takes the mean over minibatches itself")
        log_dict = logger.log_dict

        def noting(values, *args, **kwargs):
            each.extend([values["mean_kl_loss"].item()] if "mean_kl_loss" in values else [])
            return log_dict(values, *args, **kwargs)

        logger.log_dict = noting
        result = algo.train()
    assert len(each) >= 8 and each[-1] != pytest.approx(np.mean(each), rel=1e-3)
    reported = (result.get("learners") or result["learner_results"])["shared_policy"]
    assert reported["mean_kl_loss"] == pytest.approx(np.mean(each), rel=1e-4)


@pytest.mark.parametrize("env", [Walk, Pair])
def test_the_old_stacks_appo_adapts_its_kl_coefficient(env):
    config = tiny(env, "old", "APPO", use_kl_loss=True, kl_coeff=1.0, kl_target=1e9)
    with built(config) as algo:
        policy = algo.get_policy("default_policy" if env is Walk else "shared_policy")
        while policy.kl_coeff == 1.0 and algo.iteration < 50:
            algo.train()
        assert policy.kl_coeff < 1.0
