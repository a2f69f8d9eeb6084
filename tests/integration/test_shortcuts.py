"""The quick ways of acting and of replay give what RLlib's own ways give."""

from unittest import mock

import numpy as np
import pytest
import torch
import tree

from rlshim import metrics, spaces
from rlshim._hooks import is_hooked, rllibs_method
from rlshim._stacks.old import policy_mixin
from tests.support import native
from tests.support.configs import built, learner_of, tiny
from tests.support.envs import Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
STEERING = {"action_space": spaces.Box(-1.0, 1.0, (2,), np.float32)}
CASES = [("DQN", Walk), ("DQN", Pair), ("SAC", type("Env", (Pair,), STEERING))]


@pytest.mark.parametrize(("algorithm", "env"), CASES)
def test_the_batch_is_that_which_rllibs_connectors_make(algorithm, env):
    with built(tiny(env, "new", algorithm, n_step=2, prioritized_replay=True)) as algo:
        algo.train()
        learner = learner_of(algo)
        drawn = algo.local_replay_buffer.sample(16, n_step=2, gamma=0.9, beta=0.4)
        ours = drawn.as_batch(learner).policy_batches
        keyword = "batch" if native.RAY >= (2, 36) else "data"
        given = {"rl_module": learner.module, "episodes": list(drawn), "shared_data": {}}
        theirs = learner._learner_connector(**given, **{keyword: {}})
    assert ours.keys() == theirs.keys()
    for name, columns in theirs.items():
        assert set(columns) - {"infos"} == set(ours[name])
        for column, rows in ours[name].items():
            assert torch.equal(rows, torch.as_tensor(columns[column]).to(rows.dtype)), column


def weights(module):
    return {name: x.clone() for name, x in module.state_dict().items()}


@pytest.mark.parametrize(("algorithm", "env"), CASES)
def test_the_runner_has_the_weights_that_rllib_would_send(algorithm, env):
    with built(tiny(env, "new", algorithm, lr=0.01)) as algo:
        module = native.sampler(algo).module
        module = module if env is Walk else module["shared_policy"]
        first = weights(module)
        assert metrics(algo.train()).losses
        copied = weights(module)
        send = rllibs_method(algo.env_runner_group, "sync_weights")
        send(from_worker_or_learner_group=algo.learner_group, inference_only=True)
        assert all(tree.flatten(tree.map_structure(torch.equal, copied, weights(module))))
        assert not all(tree.flatten(tree.map_structure(torch.equal, copied, first)))


def test_a_learner_connector_of_the_users_sees_each_transition():
    config, seen = tiny(Walk, "new", "DQN"), []
    from ray.rllib.connectors.connector_v2 import ConnectorV2

    class Noting(ConnectorV2):
        def __call__(self, *, episodes, **others):
            seen.extend(episodes)
            return others["batch" if "batch" in others else "data"]

    with built(config.training(learner_connector=lambda *_, **__: Noting())) as algo:
        assert metrics(algo.train()).losses
    assert seen and len(seen) % 8 == 0


def test_sacs_target_networks_move_by_tau():
    with built(tiny(CASES[2][1], "new", "SAC", tau=0.25, lr=0.01)) as algo:
        algo.train()
        learner = learner_of(algo)
        pairs = learner.module["shared_policy"].get_target_network_pairs()
        before = [weights(target) for _, target in pairs]
        learner.after_gradient_based_update(timesteps={"num_env_steps_sampled_lifetime": 10**6})
        for (main, target), earlier in zip(pairs, before):
            for name, now in target.named_parameters():
                assert not torch.equal(now, earlier[name])
                assert torch.allclose(now, 0.75 * earlier[name] + 0.25 * weights(main)[name])


def test_the_old_stacks_rows_are_joined_as_rllib_joins_them():
    with built(tiny(Pair, "old", "DQN")) as algo:
        algo.train()
        buffer = algo.local_replay_buffer.replay_buffers["shared_policy"]
        assert is_hooked(buffer, "_encode_sample")
        ours = buffer._encode_sample([3, 0, 3])
        theirs = rllibs_method(buffer, "_encode_sample")([3, 0, 3])
    assert ours.keys() == theirs.keys() and len(ours) == len(theirs) == 3
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize("explore", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [("PPO", {}), ("PPO", STEERING), ("IMPALA", {}), ("IMPALA", STEERING), ("DQN", {})],
)
def test_the_old_stack_acts_as_by_rllibs_own_way(algorithm, explore, actions):
    seen, results = np.random.default_rng(0).random((5, *Walk.observation_space.shape), "f"), []
    with built(tiny(type("Env", (Walk,), actions), "old", algorithm)) as algo:
        policy = algo.get_policy()
        assert policy._acts_quickly
        for policy._acts_quickly in True, False:
            torch.manual_seed(0)
            results.append(policy.compute_actions(seen, explore=explore))
    tree.map_structure(np.testing.assert_array_equal, *results)


@pytest.mark.skipif(native.RAY >= (2, 6), reason="not run: this Ray's env runner computes values")
@pytest.mark.parametrize("shares", [True, False])
@pytest.mark.parametrize(("algorithm", "settings"), [("APPO", {"lambda_": 0.6}), ("IMPALA", {})])
def test_the_learners_values_give_the_gradients_that_the_runners_do(algorithm, settings, shares):
    config = tiny(Walk, "old", algorithm, seed=1, **settings)
    config.rl_module(model_config={"vf_share_layers": shares})
    gradients = []
    for uses_learners in True, False:
        with mock.patch.object(policy_mixin, "can_use_learners_values", lambda _: uses_learners):  # noqa: B023
            algo = config.build_algo()
        with native.stopping(algo):
            batch = native.sampler(algo).sample()
            rows = getattr(batch, "policy_batches", {}).get("default_policy", batch)
            assert ("vf_preds" in rows) != uses_learners
            policy, passes = algo.get_policy(), mock.Mock(return_value=None)
            policy.model.runner.network.logits.register_forward_hook(passes)
            gradients.append(policy.compute_gradients(rows)[0])
            assert passes.call_count == 1
    assert all(x.any() for x in gradients[0])
    for first, second in zip(*gradients):
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-6)


def test_the_unchecked_distribution_draws_as_torchs_does():
    from rlshim._stacks.old.quick_acting import UncheckedCategorical

    logits = torch.tensor([[0.0, 1.0, -1e9], [2.0, 0.5, 0.0]]).repeat(20, 1)
    ours, torchs = UncheckedCategorical(logits), torch.distributions.Categorical(logits=logits)
    torch.manual_seed(0)
    drawn = ours.sample()
    torch.manual_seed(0)
    assert torch.equal(drawn, torchs.sample())
    assert torch.allclose(ours.sampled_action_logp(), torchs.log_prob(drawn), atol=1e-6)


@pytest.mark.parametrize("forbidden", [0.0, -1e38, -np.inf])
def test_the_quick_distribution_has_torchs_figures_and_gradients(forbidden):
    from ray.rllib.models.torch.torch_action_dist import TorchCategorical

    from rlshim._stacks.old.quick_acting import UncheckedCategorical

    def figures(cls):
        first = torch.tensor([[0.3, -1.0, forbidden], [2.0, 0.1, forbidden]])
        later = torch.tensor([[1.0, 0.2, forbidden], [-0.4, 0.1, forbidden]], requires_grad=True)
        before, now = cls(first, None), cls(later, None)
        found = torch.cat([now.logp(torch.tensor([0, 1])), now.entropy(), before.kl(now)])
        found.mean().backward()
        return torch.cat([found.detach(), later.grad.flatten()]).tolist()

    assert figures(UncheckedCategorical) == pytest.approx(figures(TorchCategorical), abs=1e-6)


@pytest.mark.parametrize("forbidden", [0.0, -1e38])
def test_the_new_stacks_quick_distribution_gives_what_rllibs_does(forbidden):
    with built(tiny(Walk, "new")) as algo:
        quick = native.sampler(algo).module.get_exploration_action_dist_cls()
    assert quick.__name__ == "QuickCategorical"
    logits = torch.tensor([[0.0, 1.0, forbidden], [2.0, 0.5, forbidden]]).repeat(20, 1)

    def figures(cls):
        torch.manual_seed(0)
        first, later = cls.from_logits(logits), cls.from_logits(logits.flip(0))
        drawn, best = first.sample(), first.to_deterministic().sample()
        return torch.cat(
            [drawn, best, first.logp(drawn), first.entropy(), first.kl(later)]
        ).tolist()

    assert figures(quick) == pytest.approx(figures(quick.__base__), abs=1e-6)
