"""A critic learns at any scale of reward, from targets that no dropout has touched."""

import math
import time

import numpy as np
import pytest
import torch

import rlshim
from rlshim import metrics
from rlshim.errors import ConfigError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, need, tiny
from tests.support.envs import BOX, Pair
from tests.support.paying import GAMMA, Paying, paid, truth, values_of

pytestmark = pytest.mark.usefixtures("local_ray")


def train_for(algo, stack, updates):
    while configs.updates_made(algo, stack, "default_policy") < updates:
        assert metrics(algo.train()).env_steps_lifetime < 50_000


@pytest.mark.parametrize(("pay", "shares"), [(-600.0, False), (600.0, True), (0.3, True)])
def test_ppo_learns_values_of_any_size(pay, shares, stack):
    with built(paid(pay, stack, model_config={"vf_share_layers": shares})) as algo:
        train_for(algo, stack, 200)
        assert values_of(rlshim.Actor(algo)) == truth(pay)


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_vtrace_learns_large_values(algorithm, stack):
    with built(paid(600.0, stack, algorithm, lr=0.005)) as algo:
        train_for(algo, stack, 250)
        assert values_of(rlshim.Actor(algo)) == truth(600.0)


def test_rllibs_own_model_learns_large_values(stack):
    with built(paid(600.0, stack, network="rllib")) as algo:
        train_for(algo, stack, 200)
        assert metrics(algo.train()).value_loss["default_policy"] < 80**2


def test_without_the_setting_such_values_are_far_off(stack):
    with built(paid(600.0, stack, normalize_values=False, vf_clip_param=math.inf)) as algo:
        train_for(algo, stack, 200)
        assert 1 < max(values_of(rlshim.Actor(algo))) < 150


@pytest.mark.parametrize(("is_normalized", "cap"), [(True, math.inf), (False, 10.0)])
def test_only_normalised_values_have_no_cap(is_normalized, cap, stack):
    config = paid(600.0, stack, normalize_values=is_normalized)
    with built(config) as algo:
        assert config.vf_clip_param == algo.config["vf_clip_param"] == cap


def test_a_stated_cap_on_the_error_is_in_the_envs_units(stack):
    with built(paid(600.0, stack, vf_clip_param=100.0)) as algo:
        before = values_of(rlshim.Actor(algo))
        algo.train()
        assert values_of(rlshim.Actor(algo)) == before


def test_a_file_and_a_restored_run_have_the_same_values_and_go_on_alike(stack, tmp_path):
    config = paid(600.0, stack)
    with built(config) as algo, built(config) as restored:
        train_for(algo, stack, 100)
        values = values_of(rlshim.Actor(algo))
        file = rlshim.export_weights(algo, tmp_path / "weights.safetensors")
        assert values[0] > 500 and values_of(rlshim.Actor.load(file)) == pytest.approx(values)
        rlshim.restore(restored, rlshim.save(algo, tmp_path / "run"))

        def scales(each):
            trainer = each.get_policy() if stack == "old" else configs.learner_of(each)
            return dict(trainer.rlshim_value_scales)

        assert scales(restored) == scales(algo) != {}


@pytest.mark.boundary
def test_two_learners_keep_the_same_weights():
    with built(paid(600.0, "new", num_learners=2, minibatch_size=10, train_batch_size=40)) as algo:
        for _ in range(3):
            algo.train()
        found = algo.learner_group.foreach_learner(
            lambda learner: [x.tolist() for x in learner.module["default_policy"].parameters()]
        )
        first, second = (each.get() for each in found)
    assert first == second


def test_a_minibatch_without_a_real_row_is_no_fault():
    """The new stack adds a row to each episode, which its loss masks."""
    with built(paid(1.0, "new", minibatch_size=1, num_epochs=1)) as algo:
        losses = [metrics(algo.train()).losses["default_policy"] for _ in range(2)]
        assert np.isfinite([*losses, *values_of(rlshim.Actor(algo))]).all()


def test_the_setting_is_refused_where_there_is_no_such_critic(stack):
    with pytest.raises(ConfigError, match="normalize_values.*PPO, APPO and IMPALA"):
        paid(1.0, stack, "DQN", normalize_values=True).to_native()


MODES = []


class Watched(rlshim.Network):
    """It notes its mode wherever it is run for a target, which needs no gradient."""

    def __init__(self, observation_space, num_outputs, is_q):
        super().__init__()
        self.layer, self.is_q = torch.nn.Linear(2, num_outputs + 1), is_q
        self.drop = torch.nn.Dropout()

    def forward(self, obs):
        both = self.drop(self.layer(obs))
        if not both.requires_grad:
            MODES.append(self.drop.training)
        return both[:, :-1], None if self.is_q else both[:, -1]


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN"])
def test_targets_come_from_a_network_in_evaluation_mode(algorithm, stack):
    network = {"network": Watched, "network_config": {"is_q": algorithm == "DQN"}}
    config = tiny(Paying, stack, algorithm, env_config={"pay": 1.0, "is_cut": True}, **network)
    with built(config) as algo:
        MODES.clear()
        for _ in range(300):
            if metrics(algo.train()).losses:
                break
            time.sleep(0.01)
        algo.train()
        if algorithm == "DQN":  # on the old stack its target network has gradients
            trainer = algo.get_policy() if stack == "old" else configs.learner_of(algo)
            if stack == "old":
                targets = list(trainer.target_models.values())
            else:
                targets = [
                    x for _, x in trainer.module["default_policy"].get_target_network_pairs()
                ]
            MODES.extend(
                x.training for y in targets for x in y.modules() if type(x) is torch.nn.Dropout
            )
    assert MODES and not any(MODES)


def sampled(algorithm, **settings):
    need(algorithm, "old")
    config = rlshim.AlgorithmConfig(algorithm).api_stack("old").training(gamma=GAMMA)
    config.env_runners(num_env_runners=0, rollout_fragment_length=5)
    env = type("Env", (Paying,), {"action_space": BOX})
    config.environment(env, env_config={"pay": 1.0, "is_cut": True}).update_from_dict(settings)
    with built(config) as algo:
        policy = algo.get_policy()
        weights = policy.get_weights().items()
        policy.set_weights({k: np.full_like(x, 1) if k.endswith("bias") else x for k, x in weights})
        (rows,) = native.sampler(algo).sample().as_multi_agent().policy_batches.values()
    return rows


ENDED = "terminateds" if native.RAY >= (2, 3) else "dones"


def test_a2c_bootstraps_at_a_time_limit():
    rows = sampled("A2C")
    assert rows["value_targets"][2] == pytest.approx(1 + GAMMA * rows["vf_preds"][2], abs=0.1)
    assert rows["vf_preds"][2] > 0.8


@pytest.mark.parametrize("n_step", [1, 3])
def test_td3_discounts_the_next_value_by_the_steps_that_lead_to_it(n_step):
    rows = sampled("TD3", n_step=n_step)
    discounts = GAMMA**n_step * (1 - np.float32(rows[ENDED][:3]))
    assert discounts == pytest.approx([GAMMA ** min(n_step, left) for left in (3, 2, 1)])


def test_a_policy_class_with_an_unknown_vtrace_loss_is_refused():
    if native.RAY >= (2, 0):
        pytest.skip("not run: only Ray 1.x makes a changed copy of a Policy class")
    from ray.rllib.agents.impala.vtrace_torch_policy import VTraceTorchPolicy

    own = VTraceTorchPolicy.with_updates(name="Own")
    config = tiny(Pair, "old", "IMPALA", policies={"p": (own, None, None, {})})
    with pytest.raises(UnsupportedError, match="class Own, whose loss rlshim does not know"):
        config.build_algo()


def test_a_policy_class_of_ones_own_bootstraps_at_a_time_limit():
    if native.RAY >= (2, 0):
        pytest.skip("not run: only Ray 1.x makes a changed copy of a Policy class")
    from ray.rllib.agents.a3c.a3c_torch_policy import A3CTorchPolicy

    own = A3CTorchPolicy.with_updates(name="Own")
    config = tiny(Cut, "old", policies={"p": (own, None, None, {})}, gamma=GAMMA)
    with built(config.env_runners(rollout_fragment_length=3)) as algo:
        policy = algo.get_policy("p")
        weights = policy.get_weights().items()
        policy.set_weights({k: np.full_like(x, 1) if k.endswith("bias") else x for k, x in weights})
        rows = native.sampler(algo).sample().policy_batches["p"]
    assert rows["value_targets"][2] == pytest.approx(1 + GAMMA * rows["vf_preds"][2], abs=0.1)


class Cut(Pair):
    def step(self, actions):
        seen, rewards, is_over, is_cut, infos = super().step(actions)
        return seen, rewards, is_cut, is_over, infos
