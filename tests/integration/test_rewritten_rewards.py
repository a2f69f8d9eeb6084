"""The envs here pay -2 times the oracle's rewards, so the targets are true only if a hook counts."""

import numpy as np
import pytest

import rlshim
from rlshim import metrics
from rlshim.errors import ConfigError, UnsupportedError
from tests.integration.test_targets import assert_true_targets, lookahead, with_fixed_critic
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Pair
from tests.support.fixed_critic import Alone, CountingCritic, Crowd
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
FACTOR = -2.0


class AloneMispaid(Alone):
    def step(self, action):
        seen, reward, terminated, truncated, _ = super().step(action)
        return seen, FACTOR * reward, terminated, truncated, {"due": reward}


class CrowdMispaid(Crowd):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return (seen, {agent: FACTOR * x for agent, x in rewards.items()}, *rest)


def in_place(trajectory):
    trajectory.rewards /= FACTOR


def from_infos(trajectory):
    trajectory.rewards = [info["due"] for info in trajectory.infos]


class Postprocessing(rlshim.DefaultCallbacks):
    def on_postprocess_trajectory(self, *, postprocessed_batch, **kwargs):
        postprocessed_batch["rewards"] = postprocessed_batch["rewards"] / FACTOR


class AtSampleEnd(rlshim.Callbacks):
    def on_sample_end(self, *, samples, **kwargs):
        if not isinstance(samples, list):
            for batch in getattr(samples, "policy_batches", {0: samples}).values():
                batch["rewards"] /= FACTOR
            return
        for episode in samples:
            for part in getattr(episode, "agent_episodes", {0: episode}).values():
                for row in range(1, len(part) + 1):
                    part.rewards.data[-row] /= FACTOR


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_targets_use_what_the_hook_has_written(algorithm, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(CrowdMispaid, stack, algorithm, **settings)
    assert_true_targets(config.callbacks(on_trajectory=in_place), stack, Oracle(3, **rule))


@pytest.mark.parametrize("callbacks", [Postprocessing, AtSampleEnd])
@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN"])
def test_rllibs_own_hooks_count_on_both_stacks(algorithm, callbacks, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(CrowdMispaid, stack, algorithm, **settings)
    assert_true_targets(config.callbacks(callbacks), stack, Oracle(3, **rule))


def test_each_row_has_the_info_of_its_own_step(stack):
    config = with_fixed_critic(AloneMispaid, stack, "PPO", lambda_=0.6, on_trajectory=from_infos)
    assert_true_targets(config, stack, Oracle(1, lambda_=0.6))


def test_it_holds_with_a_remote_runner_an_lstm_and_after_a_restore(stack, tmp_path):
    config = with_fixed_critic(CrowdMispaid, stack, "PPO", network=CountingCritic, lambda_=0.6)
    config.rl_module(model_config={"max_seq_len": 4}).callbacks(on_trajectory=in_place)
    with built(config) as algo:
        algo.train()
        path = rlshim.save(algo, tmp_path)
    with built(config.env_runners(num_env_runners=1)) as algo:
        rlshim.restore(algo, path)
        assert_true_targets(config, stack, Oracle(3, lambda_=0.6, memory=True), algo)


def test_reported_returns_stay_the_envs_and_evaluation_is_left_alone(stack):
    calls = []

    def generous(trajectory, others, network, episode):
        assert [other.agent_id for other in others] != [trajectory.agent_id]
        assert all(np.all(other.rewards < 50) for other in others)
        assert isinstance(network, rlshim.Network) and not network.training
        assert len(trajectory.obs) == len(trajectory.next_obs) == len(trajectory.actions)
        trajectory.rewards += 100
        calls.append(len(others))

    config = tiny(Pair, stack, evaluation_interval=1, evaluation_duration=1)
    with built(config) as plain:
        expected = metrics(plain.train())
    with built(config.callbacks(on_trajectory=generous)) as algo:
        reported = metrics(algo.train())
        count = len(calls)
        algo.evaluate()
    assert max(calls) == 1 and len(calls) == count
    assert reported.episode_return_mean == expected.episode_return_mean
    assert reported.policy_return_mean == expected.policy_return_mean


def write_to_another(others):
    for other in others:
        other.rewards = other.rewards + 1


WRITES = {
    "cannot take effect": [
        write_to_another,
        lambda trajectory: trajectory.obs.add_(1),
        lambda trajectory: setattr(trajectory, "terminated", True),
    ],
    "not finite": [lambda trajectory: trajectory.rewards.fill(np.nan)],
    "one for each transition": [lambda trajectory: setattr(trajectory, "rewards", 1.0)],
}


@pytest.mark.parametrize("words, hook", [(k, x) for k, hooks in WRITES.items() for x in hooks])
def test_a_write_that_cannot_take_effect_raises(words, hook, stack):
    with built(tiny(Crowd, stack, on_trajectory=hook)) as algo, pytest.raises(
        ConfigError, match=words
    ):
        algo.train()


@pytest.mark.skipif("new" not in native.STACKS, reason="not run: it needs the new stack")
def test_on_the_new_stack_postprocessing_may_change_the_rewards_alone():
    class Blinding(rlshim.DefaultCallbacks):
        def on_postprocess_trajectory(self, *, postprocessed_batch, **kwargs):
            postprocessed_batch["obs"][:] = 0

    config = tiny(Crowd, "new").callbacks(Blinding)
    with built(config) as algo, pytest.raises(UnsupportedError, match='api_stack."old"'):
        algo.train()
