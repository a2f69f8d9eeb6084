"""The old stack with TensorFlow: what rlshim promises holds there, or is refused."""

from importlib.util import find_spec

import numpy as np
import pytest

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim.errors import RlshimError
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk, case, point

pytestmark = pytest.mark.usefixtures("local_ray")
CASES = ["dies_with_last_obs", "paid_on_joining", "turn_based_strict", "reused_obs_buffer"]


def with_tf(env, algorithm="PPO", **settings):
    return tiny(env, "old", algorithm, **{"framework": "tf", **settings})


def test_torch_is_absent():
    assert find_spec("tensorflow") and not find_spec("torch")


@pytest.mark.parametrize("name", CASES)
def test_the_import_alone_loses_nothing(name):
    module, env = case(name)
    env = oracle.recorded(env)
    with native.ppo(env, "old", framework="tf") as algo:
        oracle.assert_nothing_lost(algo, "old", env)
        assert native.mean_return(algo.train()) == module.EPISODE_RETURN


def test_a_time_limit_bootstraps_and_every_row_is_learnt_from():
    config = with_tf(Walk, gamma=0.5, train_batch_size=21, minibatch_size=8)
    with built(config.env_runners(rollout_fragment_length=21)) as algo:
        policy, learnt = algo.get_policy(), []
        rows = native.sampler(algo).sample().as_multi_agent().policy_batches["default_policy"]
        after = policy.compute_single_action(point(3))[2]["vf_preds"]
        assert abs(after) > 1e-4
        assert rows["value_targets"][2::3] == pytest.approx([3 + 0.5 * after] * 7, abs=2e-5)
        assert Actor(algo).predict(point(3)).value == pytest.approx(after)
        worker, own = native.sampler(algo), native.sampler(algo).learn_on_batch
        worker.learn_on_batch = lambda batch: learnt.append(batch.agent_steps()) or own(batch)
        algo.train()
    assert sum(learnt) == 21


def test_ppo_learns_cartpole_with_a_layer_that_the_critic_shares():
    """With neither normalised values nor a cap on their error, it stays short of this."""
    model = {"fcnet_hiddens": [32], "fcnet_activation": "linear", "vf_share_layers": True}
    config = rlshim.PPOConfig().environment("CartPole-v1").framework("tf").debugging(seed=1)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=10)
    config.training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(model_config=model)
    with built(config) as algo:
        assert any(metrics(algo.train()).episode_return_mean > 450 for _ in range(45))


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_replayed_rows_do_not_end_at_a_time_limit(algorithm):
    with built(with_tf(Walk, algorithm)) as algo:
        rows = native.sampler(algo).sample().as_multi_agent().policy_batches["default_policy"]
        assert 3 in rows["rewards"]
        assert not rows["terminateds" if native.RAY >= (2, 3) else "dones"].any()
        assert metrics(algo.train()).episode_return_mean == 6


def test_a_run_evaluates_acts_and_is_restored(tmp_path):
    config = with_tf(Pair, observation_filter="MeanStdFilter", lr=0.01, kl_target=1e-9)
    with built(config) as algo:
        steps = [metrics(algo.train()).env_steps_lifetime for _ in range(2)][-1]
        assert rlshim.evaluate(algo, episodes=2).episode_return_mean == 6
        assert Actor(algo).act(point(1)) == algo.compute_single_action(point(1), explore=False)
        path, before = rlshim.save(algo, tmp_path), algo.get_policy().get_state()
        kl_coeff = algo.get_policy().kl_coeff_val
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        after = algo.get_policy().get_state()
        for part in ("weights", "_optimizer_variables"):
            assert before[part] and all(
                map(np.array_equal, before[part].values(), after[part].values())
            )
        policy = algo.get_policy()
        assert policy.get_session().run(policy.kl_coeff) == pytest.approx(kl_coeff) != 0.2
        assert metrics(algo.train()).env_steps_lifetime == steps + 20


class OnlyOdd(rlshim.Env):
    observation_space = spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(4)})
    action_space = spaces.Discrete(4)
    seen = {"x": point(0), "action_mask": np.array([0, 1, 0, 1])}

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        assert action in (1, 3)
        return self.seen, 1.0, True, False, {}


def test_no_forbidden_move_is_played():
    with built(with_tf(OnlyOdd)) as algo:
        assert metrics(algo.train()).episode_return_mean == 1
        assert {Actor(algo).act(OnlyOdd.seen, explore=True) for _ in range(20)} == {1, 3}


def test_tf2_trains():
    """In a process of its own, since TensorFlow cannot leave the mode of graphs."""
    import ray

    @ray.remote
    def run():
        with built(with_tf(Walk, framework="tf2", gamma=0.5)) as algo:
            rows = native.sampler(algo).sample().as_multi_agent().policy_batches["default_policy"]
            return rows["value_targets"][2], metrics(algo.train()).episode_return_mean

    target, returned = ray.get(run.remote())
    assert target != 3 and target == pytest.approx(3, abs=0.1) and returned == 6


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("APPO", {}),
        ("IMPALA", {}),
        ("MARWIL", {}),
        ("DQN", {"n_step": 3}),
        ("PPO", {"use_gae": False, "batch_mode": "complete_episodes"}),
        ("PPO", {"centralized_critic": True}),
        ("PPO", {"optimizer": {"eps": 0.1}}),
    ],
)
def test_what_would_be_wrong_is_refused(algorithm, settings):
    with pytest.raises(RlshimError, match="torch"):
        with_tf(Pair, algorithm, **settings).build_algo()


def test_what_reads_torchs_weights_is_refused(tmp_path):
    with built(with_tf(Walk)) as algo:
        for call in (
            lambda: rlshim.export_weights(algo, tmp_path / "weights"),
            lambda: rlshim.import_weights(algo, algo),
        ):
            with pytest.raises(RlshimError, match="torch"):
                call()
