"""Self-play, curricula and evaluation on a live algorithm. Each agent is paid its action."""

import gc
import itertools
import random
import time
from collections import Counter

import numpy as np
import pytest
import torch

import rlshim
from rlshim import (
    Actor,
    add_policy,
    evaluate,
    for_each_env,
    metrics,
    remove_policy,
    set_mapping,
    spaces,
)
from rlshim._stacks.choice import stack_of
from rlshim.errors import ConfigError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Walk, point
from tests.support.games import Fold
from tests.support.tasks import Masked

pytestmark = pytest.mark.usefixtures("local_ray")


class Duel(rlshim.MultiAgentEnv):
    possible_agents, observation_space, action_space = ["a", "b"], BOX, spaces.Discrete(3)

    def __init__(self, config):
        self.level = config.get("level", 1)

    def look(self):
        return {agent: np.float32(self.np_random.random(2) + 5) for agent in "ab"}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(), {}

    def step(self, actions):
        self.t += 1
        paid = {agent: float(action * self.level) for agent, action in actions.items()}
        return self.look(), paid, {"__all__": self.t == 4}, {}, {}

    def render(self):
        return np.full((16, 16, 3), 50 * self.t, np.uint8)


def against(*opponents):
    return lambda agent_id: "main" if agent_id == "a" else random.choice(opponents)


def duel(stack, algorithm="PPO", **settings):
    policies = {"main": None, "bot": lambda seen: 1}
    return tiny(
        Duel, stack, algorithm, policies=policies, policy_mapping_fn=against("main"), **settings
    )


def always(algo, policy_id, action):
    """Makes the policy play this action, by the bias of its last layer."""
    from rlshim._weights import portable

    snapshot = portable.take_snapshot(algo, policy_id)
    snapshot.tensors["logits.0.bias"] = np.float32(np.eye(3)[action] * 100)
    portable.put_weights(algo, policy_id, snapshot.tensors, snapshot.filters)


def state_of(algo, policy_id):
    from rlshim._weights import portable

    snapshot = portable.take_snapshot(algo, policy_id)
    return [x.tolist() for x in snapshot.tensors.values()], snapshot.filters


def plays_a_league(config, stack, folder):
    config.update_from_dict(
        {
            "observation_filter": "MeanStdFilter",
            "train_batch_size": 160,
            "rollout_fragment_length": 10,
        }
    )
    with built(config) as algo:
        algo.train()
        add_policy(algo, "v1", copy_of="main")
        assert state_of(algo, "v1") == state_of(algo, "main")
        add_policy(algo, "v2", copy_of="v1")
        always(algo, "v1", 0), always(algo, "v2", 2)
        frozen = state_of(algo, "v1")
        set_mapping(algo, against("v1", "v2", "bot"))
        figures = metrics(algo.train())
        assert [figures.policy_return_mean[name] for name in ("v1", "bot", "v2")] == [0, 4, 8]
        assert state_of(algo, "v1") == frozen
        path = rlshim.save(algo, folder)
        set_mapping(algo, against("v1"))
        remove_policy(algo, "v2")
        algo.train()
        assert set(stack_of(algo).learner.policy_ids(algo)) == {"main", "v1"}
    return path, frozen


def test_a_league_trains_and_outlasts_a_checkpoint(stack, tmp_path):
    path, frozen = plays_a_league(duel(stack), stack, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as again:
        figures = metrics(again.train())
        assert [figures.policy_return_mean[name] for name in ("v1", "bot", "v2")] == [0, 4, 8]
        assert (state_of(again, "v1"), set(figures.losses)) == (frozen, {"main"})
        assert Actor(again, "v2").act(point(5), agent_id="b") == 2


@pytest.mark.thorough
def test_a_league_with_a_remote_runner_and_learner(stack, tmp_path):
    plays_a_league(
        duel(stack, num_env_runners=1, num_learners=int(stack == "new")), stack, tmp_path
    )


def changes_during_updates(algo):
    """Slows each update down, so that a change which does not wait for it lands inside it."""
    learner, changes = algo.learner_group._learner, []
    if learner is None:  # it is remote, as some releases need
        return changes
    compute = learner.compute_gradients

    def slowly(*arguments, **named):
        before = set(learner.module.keys())
        time.sleep(0.05)
        changes.append(before ^ set(learner.module.keys()))
        return compute(*arguments, **named)

    learner.compute_gradients = slowly
    return changes


@pytest.mark.parametrize(
    "algorithm", ["PPO", *(pytest.param(x, marks=pytest.mark.thorough) for x in ("DQN", "APPO"))]
)
def test_a_bounded_pool_from_a_callback_leaves_nothing_behind(algorithm, stack):
    pool, numbers = [], itertools.count()

    def snapshot(algorithm):
        pool.append(f"v{next(numbers)}")
        add_policy(algorithm, pool[-1], copy_of="main", trainable=len(pool) == 1)
        set_mapping(algorithm, against(*pool[-2:]))
        if len(pool) > 2:
            remove_policy(algorithm, pool[-3])

    def networks():
        gc.collect()
        return sum(type(each) is torch.nn.Linear for each in gc.get_objects())

    with built(duel(stack, algorithm).callbacks(on_train_result=snapshot)) as algo:
        counts = []
        changes = changes_during_updates(algo) if (stack, algorithm) == ("new", "APPO") else []
        for _ in range(2):
            losses = [metrics(algo.train()).losses for _ in range(6)]
            counts.append(networks() / len(stack_of(algo).learner.policy_ids(algo)))
        assert not any(changes)
        assert len(stack_of(algo).learner.policy_ids(algo)) <= (13 if algorithm == "APPO" else 5)
        assert algorithm != "PPO" or (counts[1] <= counts[0] * 1.3 and "main" in losses[-1])


def test_a_mapping_is_asked_once_for_each_agent_and_episode(stack):
    told = []

    def on_end(episode):
        told.append((episode.policy_of("b"), episode.agent_returns["b"]))

    config = duel(stack, train_batch_size=60, rollout_fragment_length=3).callbacks(
        on_episode_end=on_end
    )
    with built(config) as algo:
        always(algo, "main", 2)
        set_mapping(algo, counted)
        algo.train()
        ASKED.clear()
        algo.train()
    assert set(told) == {("main", 8), ("bot", 4)}
    assert set(ASKED.values()) == {1}


ASKED = Counter()


def counted(agent_id, episode):
    ASKED[agent_id, episode.id_] += 1
    return against("main", "bot")(agent_id)


def test_a_bad_id_raises_with_those_that_exist_and_changes_nothing(stack):
    with built(duel(stack)) as algo:
        add_policy(algo, "v1", copy_of="main")
        set_mapping(algo, against("v1"))
        for change in (
            lambda: add_policy(algo, "v1", copy_of="main"),
            lambda: add_policy(algo, "v2", copy_of="mian"),
            lambda: remove_policy(algo, "v2"),
            lambda: set_mapping(algo, against("v1", "v2")),
        ):
            with pytest.raises(ConfigError, match=r"\[(?=.*'main')(?=.*'v1')"):
                change()
        with pytest.raises(ConfigError, match="call set_mapping first"):
            remove_policy(algo, "v1")
        assert set(metrics(algo.train()).policy_return_mean) == {"main", "v1"}


@pytest.mark.filterwarnings("ignore::rlshim.errors.DataLossWarning")
def test_a_script_may_end_the_game_before_the_learner_moves(stack):
    moves = itertools.cycle([1, 0])
    config = tiny(Fold, stack, policies={"a": lambda seen: next(moves), "b": None})
    with built(config) as algo:
        figures = metrics(algo.train())
        assert figures.episodes_this_iter in (39, 40, 41)  # every other one takes a step of RLlib's
        assert abs(figures.policy_return_mean["b"]) < 0.05
        assert evaluate(algo, 6).policy_return_mean == {"a": 0, "b": 0}


def raise_level(env):
    env.level += 1
    return env.level


@pytest.mark.parametrize("runners", [0, pytest.param(1, marks=pytest.mark.thorough)])
def test_a_curriculum_reaches_the_envs_and_can_be_kept(runners, stack, tmp_path):
    config = duel(stack, num_env_runners=runners).multi_agent(policy_mapping_fn=against("bot"))
    with built(config) as algo:
        assert for_each_env(algo, raise_level, keep=True) == [2]
        assert metrics(algo.train()).policy_return_mean["bot"] == 8
        with pytest.raises(ZeroDivisionError):
            for_each_env(algo, lambda env: 1 / 0)
        path = rlshim.save(algo, tmp_path)
    with built(config.env_runners(num_env_runners=0)) as fresh:
        rlshim.restore(fresh, path)
        assert metrics(fresh.train()).policy_return_mean["bot"] == 8


@pytest.mark.thorough
def test_a_restarted_runner_gets_the_league_and_the_kept_level(stack):
    if native.RAY < (2, 34):
        pytest.skip("not run: this release gives up the batch in which a runner died")
    config = duel(
        stack,
        num_env_runners=1,
        restart_failed_env_runners=True,
        delay_between_env_runner_restarts_s=0,
    )
    with built(config) as algo:
        add_policy(algo, "v1", copy_of="main")
        always(algo, "v1", 2)
        set_mapping(algo, against("v1"))
        for_each_env(algo, lambda env: setattr(env, "level", 3), keep=True)
        for_each_env(algo, lambda env: setattr(env, "look", lambda: __import__("os")._exit(1)))
        for _ in range(100):  # some releases return at once while the runner comes back
            paid = metrics(algo.train()).policy_return_mean["v1"]
            if paid is not None:
                break
            time.sleep(1)
        assert paid == 24


def test_evaluate_plays_exactly_and_leaves_training_alone(stack, tmp_path):
    config = duel(stack, observation_filter="MeanStdFilter")
    config.callbacks(on_episode_end=lambda episode, env: episode.log("level", env.level))
    with built(config) as algo:
        algo.train()
        before, chance = state_of(algo, "main"), random.getstate()
        options = {
            "env_config": {"level": 2},
            "policy_mapping_fn": against("main", "bot"),
            "explore": True,
            "seed": 3,
        }
        figures = evaluate(algo, 7, **options)
        assert (figures.episodes_this_iter, figures.policy_return_mean["bot"], figures.custom) == (
            7,
            8,
            {"level": 2},
        )
        assert figures == evaluate(algo, 7, **options)
        assert (state_of(algo, "main"), random.getstate()) == (before, chance)
        assert metrics(algo.train()).episodes_this_iter == 5


def test_evaluate_serves_one_agent_masks_and_rllibs_own_config(stack):
    with built(tiny(Walk, stack, horizon=2, observation_filter="MeanStdFilter")) as algo:
        assert evaluate(algo, 2).episode_return_mean == 3
    with built(tiny(Masked, stack, env_config={"in_info": True})) as algo:
        assert evaluate(algo, 20, explore=True).episode_len_mean == 4
    with native.ppo(Duel, stack) as algo:
        assert list(evaluate(algo, 2).policy_return_mean) == ["p"]


@pytest.mark.parametrize("name", ["game.gif", "game.mp4"])
def test_evaluate_records_a_video(name, tmp_path):
    imageio = pytest.importorskip("imageio.v2")
    pytest.importorskip("imageio_ffmpeg")
    with built(duel(native.STACKS[-1])) as algo:
        evaluate(algo, 1, video=tmp_path / name)
    assert [round(frame[..., 0].mean() / 50) for frame in imageio.mimread(tmp_path / name)] == [
        0,
        1,
        2,
        3,
        4,
    ]


def test_rllibs_own_evaluation_has_its_config_and_all_figures_without_an_interval(stack):
    if stack == "new" and native.RAY < (2, 11):
        pytest.skip("not run: this release evaluates only between iterations")
    own = {"env_config": {"level": 10}, "policy_mapping_fn": against("bot")}
    config = duel(stack, evaluation_duration=3, evaluation_config=own)
    with built(config.callbacks(on_episode_end=lambda episode: episode.log("seen", 1))) as algo:
        algo.train()
        figures = metrics(algo.evaluate())
        assert (figures.policy_return_mean["bot"], figures.custom) == (40, {"seen": 1})
        after = metrics(algo.train())
    assert (after.episodes_this_iter, after.env_steps_this_iter, after.evaluation) == (5, 20, None)


@pytest.mark.parametrize("fragment", [2, 3, 4, 5])
def test_a_policy_may_go_at_any_point_of_its_last_episode(fragment):
    """The old stack reads an episode's last step only when it samples again."""
    sizes = dict.fromkeys(
        ("rollout_fragment_length", "train_batch_size", "minibatch_size"), fragment
    )
    with built(duel("old", **sizes)) as algo:
        add_policy(algo, "v1", copy_of="main")
        set_mapping(algo, against("v1"))
        for _ in range(2):
            algo.train()
        set_mapping(algo, against("main"))
        remove_policy(algo, "v1")
        for _ in range(5):
            algo.train()
        assert stack_of(algo).learner.policy_ids(algo) == ["main"]
