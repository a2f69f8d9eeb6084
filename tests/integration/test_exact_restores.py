"""A restored run is the saved run, by rlshim's routes and by RLlib's."""

import copy
import threading

import numpy as np
import pytest
import torch

import rlshim
from rlshim import metrics, spaces
from tests.support import configs, holdings, native
from tests.support.configs import built, tiny
from tests.support.envs import Pair

pytestmark = pytest.mark.usefixtures("local_ray")
ALGORITHMS = ["PPO", "APPO", "IMPALA", "DQN", "SAC"]


class Noisy(Pair):
    def observe(self, agent):
        return self.np_random.uniform(0, 9 if agent == "a" else 1, 2).astype(np.float32)


class Steered(Noisy):
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)


def config_of(algorithm, stack):
    env = Steered if algorithm == "SAC" else Noisy
    config = tiny(env, stack, algorithm, observation_filter="MeanStdFilter")
    if algorithm in ("PPO", "DQN"):  # where it cannot lag behind the step count
        config.training(lr=[[0, 0.05], [1000, 0.0]])
    if algorithm in ("DQN", "SAC"):
        config.training(target_network_update_freq=13, **({"tau": 0.5} if "tau" in config else {}))
    if algorithm in ("PPO", "APPO"):
        config.training(use_kl_loss=True, kl_target=1e-9)
    return config


def remember_updates(algo, stack, into):
    """Notes the arguments of each call that makes one update, and returns that method's name."""
    trainer = algo.get_policy("shared_policy") if stack == "old" else configs.learner_of(algo)
    name = "_multi_gpu_parallel_grad_calc" if stack == "old" else "_update"
    own = getattr(trainer, name)

    def noting(batch, *args, **kwargs):
        into[:] = [copy.deepcopy(batch)]
        return own(batch, *args, **kwargs)

    vars(trainer)[name] = noting


def weights_after_update(algo, stack, batch):
    torch.manual_seed(0)
    if stack == "new":
        learner = configs.learner_of(algo)
        type(learner)._update(learner, copy.deepcopy(batch))
    else:
        policy = algo.get_policy("shared_policy")
        type(policy)._multi_gpu_parallel_grad_calc(policy, copy.deepcopy(batch))
        for optimizer in policy._optimizers:
            optimizer.step()
    return holdings.walked(configs.network(algo, stack, "shared_policy").state_dict())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_all_that_is_held_comes_back_and_learns_on_alike(algorithm, stack, tmp_path):
    config, batches = config_of(algorithm, stack), []
    with built(config) as saved, built(config.copy().debugging(seed=1)) as restored:
        is_local = stack == "old" or saved.learner_group.is_local
        if is_local:
            remember_updates(saved, stack, batches)
        while saved.iteration < 2 or (is_local and not batches):
            saved.train()
        before = holdings.settled_holdings(saved, stack)
        assert len(holdings.differences(before, holdings.holdings(restored, stack))) > 10
        rlshim.restore(restored, rlshim.save(saved, tmp_path))
        holdings.assert_same(before, holdings.holdings(restored, stack))
        if is_local:
            if stack == "new":
                configs.learner_of(restored)._vtrace = configs.learner_of(saved)._vtrace = None
            first, second = (weights_after_update(x, stack, *batches) for x in (saved, restored))
            holdings.assert_same(first, second)


@pytest.mark.thorough(also_on_newest=True)
def test_going_back_to_an_earlier_checkpoint_with_a_remote_runner(stack, tmp_path):
    with built(config_of("PPO", stack).env_runners(num_env_runners=1)) as algo:
        algo.train()
        path, before = rlshim.save(algo, tmp_path), holdings.holdings(algo, stack)
        for _ in range(3):
            algo.train()
        rlshim.restore(algo, path)
        holdings.assert_same(before, holdings.holdings(algo, stack))
        algo.train()
        learnt = holdings.walked(configs.network(algo, stack, "shared_policy").state_dict())
        (played,) = native.on_sampling_runners(algo, weights_in)
    # On some releases the learner holds the runner's network inside a larger one.
    pairs = [
        (learnt[whole], played[name])
        for whole in learnt
        for name in played
        if whole.endswith(name) and not name.startswith("vf")
    ]
    assert pairs and all(np.array_equal(*pair) for pair in pairs)


def weights_in(runner):
    if hasattr(runner, "policy_map"):
        return holdings.walked(runner.policy_map["shared_policy"].model.state_dict())
    return holdings.walked(runner.module["shared_policy"].state_dict())


@pytest.mark.parametrize("asked", [False, True])
def test_the_replay_buffer_comes_back_if_it_was_asked_for(asked, stack, tmp_path):
    config = tiny(Noisy, stack, "DQN", store_buffer_in_checkpoints=asked)
    with built(config) as saved, built(config) as restored:
        saved.train()
        rlshim.restore(restored, rlshim.save(saved, tmp_path))
        before, after = (algo.local_replay_buffer for algo in (saved, restored))
        sizes = [
            len(getattr(x, "replay_buffers", {"shared_policy": x})["shared_policy"])
            for x in (before, after)
        ]
        assert sizes[1] == sizes[0] * asked and sizes[0] > 0
        assert metrics(restored.train()).losses


def test_another_config_keeps_its_own_coefficients(stack, tmp_path):
    config = tiny(Noisy, stack, entropy_coeff=0.1, lr=0.1)
    with built(config) as saved, built(config.copy().training(entropy_coeff=0.3, lr=0.2)) as other:
        saved.train()
        rlshim.restore(other, rlshim.save(saved, tmp_path))
        assert configs.scheduled_values(other, stack, "shared_policy") == pytest.approx((0.2, 0.3))


def against_frozen(agent_id):
    return "main" if agent_id == "a" else "frozen"


def through_save(algo, config, folder):
    result = algo.save(str(folder))
    other = config.build_algo()
    other.restore(result if native.RAY < (2, 7) else str(folder))
    return other


def through_from_checkpoint(algo, config, folder):
    if native.RAY < (2, 1) or (configs.stack_name(algo) == "new" and native.RAY < (2, 33)):
        pytest.skip("not run: RLlib has no such loader here")
    result = algo.save(str(folder))
    return type(algo).from_checkpoint(result if native.RAY < (2, 7) else str(folder))


def through_save_to_path(algo, config, folder):
    if configs.stack_name(algo) == "old" or native.RAY < (2, 33):
        pytest.skip("not run: RLlib has no such method here")
    other = config.build_algo()
    other.restore_from_path(algo.save_to_path(folder))
    return other


@pytest.mark.parametrize("route", [through_save, through_from_checkpoint, through_save_to_path])
def test_rllibs_own_routes_keep_the_league_and_the_counts(route, stack, tmp_path):
    config = config_of("PPO", stack).multi_agent(policies=["main"])
    config.training(lr=0.05)  # releases differ in whether a frozen policy's unused rate moves
    with built(config) as algo:
        algo.train()
        rlshim.add_policy(algo, "frozen", copy_of="main")
        rlshim.set_mapping(algo, against_frozen)
        steps = metrics(algo.train()).env_steps_lifetime
        before = holdings.holdings(algo, stack)
        with native.stopping(route(algo, config, tmp_path)) as other:
            holdings.assert_same(before, holdings.holdings(other, stack))
            reported = metrics(other.train())
            after = holdings.holdings(other, stack)
    assert reported.env_steps_lifetime == steps + reported.env_steps_this_iter < 1.6 * steps
    assert (reported.training_iteration, list(reported.losses)) == (3, ["main"])
    assert reported.policy_return_mean == {"main": 3, "frozen": 3}
    assert not [x for x in holdings.differences(before, after) if x.startswith("filter/frozen")]


class Normed(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.norm, self.out = torch.nn.BatchNorm1d(2), torch.nn.Linear(2, num_outputs + 1)

    def forward(self, obs):
        out = self.out(self.norm(obs))
        return out[:, 1:], out[:, 0]


def test_nothing_of_a_frozen_policy_moves_and_an_import_into_it_is_restored(stack, tmp_path):
    config = config_of("PPO", stack).multi_agent(policies=["main"]).rl_module(network=Normed)
    config.training(train_batch_size=24, minibatch_size=24, rollout_fragment_length=6)

    def frozen(algo):
        file = rlshim.export_weights(algo, tmp_path / "frozen", ["frozen"])
        return (tmp_path / file).read_bytes()

    with built(config) as algo:
        algo.train()
        rlshim.add_policy(algo, "frozen", copy_of="main")
        rlshim.set_mapping(algo, against_frozen)
        algo.train()
        rlshim.import_weights(algo, algo, policies={"main": "frozen"})
        before = frozen(algo)
        algo.train()
        assert frozen(algo) == before
        rlshim.restore(algo, rlshim.save(algo, tmp_path))
        algo.train()
        assert frozen(algo) == before


def test_a_mapping_given_to_rllibs_own_call_takes_effect_beside_a_scripted_policy(stack):
    if stack == "new" and native.RAY < (2, 35):
        pytest.skip("not run: RLlib's own add_module does not work here")
    config = tiny(Noisy, stack, policies={"main": None, "idle": lambda obs: 0})
    config.multi_agent(policy_mapping_fn=lambda agent: "main" if agent == "a" else "idle")

    def mapping(agent_id, *args, **kwargs):
        return "main" if agent_id == "a" else "added"

    with built(config) as algo:
        algo.train()
        if stack == "old":
            own = algo.get_policy("main")
            both = {"observation_space": own.observation_space, "action_space": own.action_space}
            algo.add_policy(
                "added", type(own), **both, policy_mapping_fn=mapping, policies_to_train=["main"]
            )
        else:
            from ray.rllib.core.rl_module.rl_module import RLModuleSpec

            spec = RLModuleSpec.from_module(algo.get_module("main"))
            algo.add_module("added", spec, new_agent_to_module_mapping_fn=mapping)
        algo.train()
        assert metrics(algo.train()).policy_return_mean == {"main": 3, "added": 3}


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_learner_threads_end_with_stop(algorithm, stack):
    def rllibs():
        return {x for x in threading.enumerate() if type(x).__module__.startswith("ray.rllib")}

    before = rllibs()
    with built(tiny(Pair, stack, algorithm)) as algo:
        algo.train()
        assert rllibs() - before or not algo.learner_group.is_local
    assert rllibs() <= before
