"""Simulators that step many copies in one call."""

import numpy as np
import pytest
from ray.rllib.env.env_context import EnvContext

import rlshim
from rlshim import metrics, spaces
from rlshim._check.training import check_training
from rlshim.errors import ConfigError, EnvError
from tests.integration.test_targets import (
    ALGORITHMS,
    assert_true_targets,
    lookahead,
    with_fixed_critic,
)
from tests.support import native, oracle, target_oracle
from tests.support.configs import built, need, tiny
from tests.support.fixed_critic import CountingCritic
from tests.support.simulators import (
    COPIES,
    SIMULATORS,
    AsGymnasium,
    Disabled,
    NextStep,
    RLlibsFourValues,
    SameStep,
    assert_whole_life,
    copies_of,
)
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
FITTING = {"rollout_fragment_length": 8, "train_batch_size": 8 * COPIES}


def librarys_own(mode):
    """gymnasium's own, which has had other rules in other releases."""

    def make(config):
        vector = pytest.importorskip("gymnasium.vector", reason="not run: it needs gymnasium")
        if mode and not hasattr(vector, "AutoresetMode"):
            pytest.skip("not run: this gymnasium has one autoreset mode")
        makers = [lambda env=env: AsGymnasium(env) for env in copies_of(config)]
        return vector.SyncVectorEnv(makers, **{"autoreset_mode": mode} if mode else {})

    return pytest.param(make, id=f"gymnasium {mode}")


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize(
    "simulator", [*SIMULATORS, *map(librarys_own, (None, "SameStep", "Disabled"))]
)
def test_each_episode_is_sampled_whole_and_none_spans_a_reset(simulator, horizon, stack):
    sampled = {}
    with built(tiny(simulator, stack, horizon=horizon, **FITTING)) as algo:
        for _ in range(6):
            oracle.sample(algo, stack, sampled)
    ended = [rows for agents in sampled.values() for rows in agents.values() if rows[-1].end]
    assert len(ended) > 15
    assert len(sampled) - len(ended) <= COPIES
    for rows in ended:
        assert_whole_life(rows, tells_endings_apart=native.RAY >= (2, 3), horizon=horizon or 99)


@pytest.mark.parametrize(("algorithm", "simulator"), zip(ALGORITHMS, SIMULATORS[::-1]))
def test_targets_follow_the_rule(algorithm, simulator, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(simulator, stack, algorithm, **settings)
    config.update_from_dict({} if algorithm in ("DQN", "SAC") else FITTING)
    assert max(assert_true_targets(config, stack, Oracle(1, **rule))) >= 3


@pytest.mark.parametrize("batch_mode", ["truncate_episodes", "complete_episodes"])
def test_each_copy_has_a_memory_of_its_own(batch_mode, stack):
    config = with_fixed_critic(NextStep, stack, "PPO", network=CountingCritic, lambda_=0.6)
    config.update_from_dict({**FITTING, "batch_mode": batch_mode, "model": {"max_seq_len": 4}})
    assert_true_targets(config, stack, Oracle(1, memory=True, lambda_=0.6))


class Lengths(rlshim.Callbacks):
    def on_episode_end(self, *, episode):
        episode.log("length", episode.length)


@pytest.mark.thorough
def test_with_a_remote_runner_a_filter_and_evaluation_after_a_restore(stack, tmp_path):
    config = tiny(SameStep, stack, num_env_runners=1, observation_filter="MeanStdFilter", **FITTING)
    config.callbacks(Lengths).evaluation(evaluation_interval=1, evaluation_duration=4)
    with built(config) as algo:
        algo.train()
        assert rlshim.for_each_env(algo, type).count(SameStep) in (1, 2)
        path = rlshim.save(algo, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        found = metrics(algo.train())
    assert found.env_steps_this_iter >= 8 * COPIES
    assert found.custom["length"] == pytest.approx(found.episode_len_mean)
    assert found.evaluation.episodes_this_iter == 4


def test_evaluate_plays_the_first_episode_of_each_copy(stack):
    with built(tiny(RLlibsFourValues, stack, **FITTING)) as algo:
        found = rlshim.evaluate(algo, episodes=COPIES + 1)
    numbers = [1000 * (copy + 1) for copy in range(COPIES)]
    lengths = [target_oracle.lives(number, 1)[0].end for number in numbers]
    assert found.episodes_this_iter == COPIES + 1
    assert found.env_steps_this_iter - sum(lengths) in range(1, 10)


@pytest.mark.thorough(also_on_newest=True)
def test_gymnasiums_vector_cartpole_is_learnt(stack):
    gymnasium = pytest.importorskip("gymnasium", "1.0", reason="not run: it needs gymnasium 1.0")
    config = tiny(lambda _: gymnasium.make_vec("CartPole-v1", 64), stack, lr=3e-3, lambda_=0.95)
    config.training(rollout_fragment_length=32, train_batch_size=2048, minibatch_size=256)
    config.training(num_epochs=5, vf_clip_param=1e4).rl_module(model_config={"fcnet_hiddens": [32]})
    with built(config) as algo:
        for _ in range(8):
            algo.train()
        assert rlshim.evaluate(algo, 20, seed=0).episode_return_mean > 100


def test_what_cannot_be_right_is_refused(stack):
    class Silent(NextStep):
        metadata = {}

    class Forgetful(SameStep):
        def step(self, actions):
            return *super().step(actions)[:4], {}

    class Short(Disabled):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, np.float32(rewards[1:]), *rest

    for simulator, cause in (
        (Silent, "autoreset_mode"),
        (Forgetful, "final_obs"),
        (Short, "each copy"),
    ):
        with built(tiny(simulator, stack, **FITTING)) as algo, pytest.raises(EnvError, match=cause):
            algo.train()
    with pytest.raises(ConfigError, match="3 copies at once"):
        tiny(NextStep, stack, num_envs_per_env_runner=2).build_algo()


def test_the_checks_take_a_simulator(stack):
    assert rlshim.check_env(lambda: NextStep(EnvContext({}, 0))).errors == []
    assert check_training(SameStep, None, stack) >= 3


class Cards:
    """Each copy has a Dict to see, a Tuple to play, and in its info a card that is forbidden."""

    num_envs, metadata = COPIES, {"autoreset_mode": "SameStep"}
    single_observation_space = spaces.Dict(
        {"card": spaces.Discrete(3), "x": spaces.Box(0, 1, (2,))}
    )
    single_action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(2.0, 3.0, (1,))])

    def reset(self, *, seed=None, options=None):
        self.cards = np.random.randint(3, size=COPIES)
        masks = np.int8(np.arange(3) != self.cards[:, None])
        return {"card": self.cards, "x": np.zeros((COPIES, 2))}, {"action_mask": masks}

    def step(self, actions):
        assert (actions[0] != self.cards).all() and (abs(actions[1] - 2.5) <= 0.5).all()
        seen, infos = self.reset()
        return seen, np.ones(COPIES), np.random.rand(COPIES) < 0.3, np.zeros(COPIES, bool), infos


def test_nested_spaces_and_masks(stack):
    need("mixed_actions", stack)
    with built(tiny(lambda config: Cards(), stack, **FITTING)) as algo:
        for found in metrics(algo.train()), rlshim.evaluate(algo, 5, explore=True):
            assert found.episode_return_mean == pytest.approx(found.episode_len_mean)


class AsOfOld(rlshim.DefaultCallbacks):
    def on_episode_end(self, *, worker, base_env, episode, **kwargs):
        episode.custom_metrics["steps"] = episode.length


def test_an_old_scripts_episode_hooks_fire(stack):
    with built(tiny(SameStep, stack, **FITTING).callbacks(AsOfOld)) as algo:
        reported = metrics(algo.train())
    assert reported.custom["steps"] == pytest.approx(reported.episode_len_mean)
