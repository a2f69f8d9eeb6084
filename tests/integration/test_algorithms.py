"""Each algorithm trains on each stack that has it, and settings are read back from what was built."""

import time

import numpy as np
import pytest

from rlshim import Actor, MultiAgentEnv, metrics, spaces
from rlshim.errors import DataLossWarning, EnvError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, case, point

pytestmark = pytest.mark.usefixtures("local_ray")


class Throttle(Pair):
    action_space = spaces.Box(10.0, 20.0, (1,), np.float32)


def train_until_a_loss(algo, policy_id):
    """APPO and IMPALA learn in a thread of their own, and report its losses later."""
    returns = set()
    for _ in range(200):
        figures = metrics(algo.train())
        returns.add(figures.episode_return_mean)
        if figures.losses[policy_id] is not None:
            return returns - {None}
        time.sleep(0.02)
    raise AssertionError("no loss was reported")


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA", "DQN", "SAC"])
def test_algorithm_trains(algorithm, stack):
    env = Throttle if algorithm == "SAC" else Pair
    config = tiny(env, stack, algorithm, lr=0.003, model_config={"fcnet_hiddens": [11]})
    with built(config) as algo:
        assert train_until_a_loss(algo, "shared_policy") == {6}
        assert 11 in configs.layer_widths(algo, stack, "shared_policy")
        if stack == "old" or configs.learner_of(algo):  # 2.41 and 2.42 need a remote learner
            assert set(configs.learning_rates(algo, stack, "shared_policy")) == {0.003}
        for explore in (False, True):
            assert env.action_space.contains(Actor(algo).act(point(1), explore))


class Signal(Pair):
    """One step, paid 1 for naming which of four lamps is lit: by its index, or by two signs."""

    possible_agents, observation_space = ["a"], spaces.Box(0.0, 1.0, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        MultiAgentEnv.reset(self, seed=seed)
        self.lit = int(self.np_random.integers(4))
        return {"a": LAMPS[self.lit]}, {}

    def step(self, actions):
        paid = {"a": float(lamp_named(actions["a"]) == self.lit)}
        return {"a": LAMPS[0]}, paid, {"__all__": True}, {"__all__": False}, {}


LAMPS = np.eye(4, dtype=np.float32)


def lamp_named(action):
    return int(action) if np.ndim(action) == 0 else int(np.dot(action > 0, [1, 2]))


@pytest.mark.boundary
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_algorithm_learns(algorithm, stack):
    """One untrained network in 256 would name all four."""
    signs = {"action_space": spaces.Box(-1.0, 1.0, (2,), np.float32)} if algorithm == "SAC" else {}
    config = tiny(type("Env", (Signal,), signs), stack, algorithm, lr=0.01, gamma=0.0)
    if algorithm == "SAC":
        config.training(lr=0.003, train_batch_size=64, initial_alpha=0.1)
    with built(config.rl_module(model_config={"fcnet_hiddens": [32]})) as algo:
        actor = Actor(algo)

        def names_all():
            return [lamp_named(action) for action in actor.act_batch(LAMPS)] == [0, 1, 2, 3]

        assert not names_all()
        assert any(algo.train() and names_all() for _ in range(60 if algorithm == "SAC" else 500))


@pytest.mark.parametrize("name", ["handover", "turn_based_strict", "dies_with_last_obs"])
def test_dqn_replays_agents_that_come_and_go(name, stack, recwarn):
    module, env = case(name)
    config = tiny(env, stack, "DQN", rollout_fragment_length=1)
    whole = stack == "new" and native.RAY < (2, 41)
    assert any("complete_episodes" in text for text in config.adjustments) == whole
    with built(config) as algo:
        assert train_until_a_loss(algo, "shared_policy") == {module.EPISODE_RETURN}
    assert not [w for w in recwarn if w.category is DataLossWarning]


def test_a_late_joiner_is_reported_before_rllibs_replay_buffer_fails_on_it():
    configs.need("DQN", "new")
    from ray.rllib.utils.replay_buffers import MultiAgentPrioritizedEpisodeReplayBuffer

    own = type("Own", (MultiAgentPrioritizedEpisodeReplayBuffer,), {"__module__": __name__})
    config = tiny(case("paid_on_joining")[1], "new", "DQN", batch_mode="truncate_episodes")
    config.training(replay_buffer_config={"type": own})
    with pytest.raises(UnsupportedError, match="n_step targets are wrong"):
        config.copy().training(n_step=3).to_native()
    refusal = pytest.raises(EnvError, match="'b'.*joins an episode.*complete_")
    with built(config.env_runners(rollout_fragment_length=1)) as algo, refusal:
        algo.train()


def test_dqn_settings_take_effect(stack):
    buffer = {"type": "EpisodeReplayBuffer", "capacity": 777}
    config = tiny(Walk, stack, "DQN", replay_buffer_config=buffer, hiddens=[13], epsilon=0.25)
    with built(config.training(learning_starts=30)) as algo:
        first = metrics(algo.train())
        assert first.losses == {} or first.env_steps_lifetime >= 30
        assert train_until_a_loss(algo, "default_policy") == {6}
        assert 13 in configs.layer_widths(algo, stack, "default_policy")
        assert 256 not in configs.layer_widths(algo, stack, "default_policy")
        if stack == "old":
            assert algo.get_policy().exploration.epsilon_schedule(5) == pytest.approx(0.25)
        else:
            assert native.sampler(algo).module.epsilon_schedule.get_current_value() == 0.25
            assert algo.local_replay_buffer.capacity == 777


def test_ppo_settings_take_effect_for_each_policy(stack):
    config = tiny(Pair, stack, train_batch_size=24, rollout_fragment_length=24, lr=0.001)
    config.training(sgd_minibatch_size=12, num_sgd_iter=3)
    config.multi_agent(
        policies={"a": None, "b": (None, None, None, {"model": {"fcnet_hiddens": [5, 7]}})},
        policy_mapping_fn=lambda agent_id: agent_id,
        algorithm_config_overrides_per_module={"b": config.overrides(lr=0.02)},
    )
    with built(config) as algo:
        figures = metrics(algo.train())
        assert (figures.env_steps_lifetime, figures.env_steps_this_iter) == (24, 24)
        assert configs.layer_widths(algo, stack, "a") == {8, 2, 1}
        assert configs.layer_widths(algo, stack, "b") == {5, 7, 2, 1}
        assert configs.learning_rates(algo, stack, "a") == [0.001]
        assert configs.learning_rates(algo, stack, "b") == [0.02]
        # The new stack adds a row to each episode for bootstrapping: 32 rows, three times over.
        assert configs.updates_made(algo, stack, "a") in (6, 8)
        assert figures.policy_return_mean == {"a": 3, "b": 3}
        assert set(figures.losses) == {"a", "b"}


def test_the_seed_repeats_a_run(stack):
    class Lottery(Pair):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, {a: self.np_random.random() + x for a, x in actions.items()}, *rest

    returns = []
    for seed in (0, 0, 1):
        with built(tiny(Lottery, stack, seed=seed)) as algo:
            returns.append(metrics(algo.train()).episode_return_mean)
    assert returns[0] == pytest.approx(returns[1]) != pytest.approx(returns[2])


def test_a_schedule_takes_effect(stack):
    with built(tiny(Walk, stack, lr=[[0, 0.1], [10, 0.004]])) as algo:
        for _ in range(3):
            algo.train()
        assert configs.learning_rates(algo, stack, "default_policy") == [0.004]
