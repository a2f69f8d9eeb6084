"""An Actor's greedy actions are those that RLlib's own sampler gives the env."""

import numpy as np
import pytest

from rlshim import Actor, spaces
from rlshim.errors import ConfigError, SpaceError
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


class Varied(Pair):
    observation_space = spaces.Dict({"place": BOX, "turn": spaces.Discrete(4, start=1)})
    action_space = spaces.Box(10.0, 20.0, (2,), np.float32)

    def observe(self, agent):
        return {"place": np.float32(9 * self.np_random.random(2)), "turn": self.t + 1}


def replay(actor, log, batched):
    actor.reset()
    for (_, seen, *_), (actions, *_) in zip(log, log[1:]):
        if batched:
            mine = actor.act_batch(seen)
        else:
            mine = {agent: actor.act(seen[agent], agent_id=agent) for agent in seen}
        for agent, action in actions.items():
            assert Varied.action_space.contains(mine[agent])
            np.testing.assert_allclose(mine[agent], action, rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    "model", [{}, {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2}], ids=["mlp", "lstm"]
)
def test_greedy_actions_equal_the_samplers(stack, model):
    env_class = oracle.recorded(Varied)
    with built(tiny(env_class, stack, explore=False, model_config=model)) as algo:
        for _ in range(2):
            native.sampler(algo).sample()
        actor = Actor(algo, "shared_policy")
        for log, batched in zip(env_class.episodes, (False, True)):
            replay(actor, log, batched)
        seen = env_class.episodes[0][0][1]["a"]
        assert len({float(actor.act(seen, explore=True)[0]) for _ in range(9)}) > 1
        assert actor.act_batch([]) == []
        with pytest.raises(SpaceError, match=r"observation\['place'\] with shape \(2,\)"):
            actor.act({"place": np.zeros(3), "turn": 1})
        with pytest.raises(ConfigError, match="shared_policy"):
            Actor(algo, "typo")


def test_an_lstm_trains_and_the_actor_follows_its_weights(stack):
    model = {"use_lstm": True, "lstm_cell_size": 6, "max_seq_len": 2}
    with built(tiny(Varied, stack, model_config=model, lr=0.05)) as algo:
        actor, seen = Actor(algo), {"place": point(1), "turn": 1}
        before = actor.act(seen)
        algo.train()
        actor.reset()
        first, second = actor.act(seen), actor.act(seen)
        assert not np.allclose(before, first) and not np.allclose(first, second)


def test_the_filter_is_applied_and_left_alone(stack):
    class Far(Walk):
        observation_space = spaces.Box(0.0, 999.0, (2,), np.float32)
        action_space = spaces.Box(-9.0, 9.0, (1,), np.float32)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return point(500), {}

        def step(self, action):
            self.t += 1
            Far.last = (self.t, action) if self.t == 1 else Far.last
            return point(500 + self.t), 1.0, self.t == 2, False, {}

    with built(tiny(Far, stack, observation_filter="MeanStdFilter", explore=False, lr=0.0)) as algo:
        for _ in range(15):
            native.sampler(algo).sample()
        actor = Actor(algo)
        actions = [float(actor.act(point(x))[0]) for x in (500, 502, 500)]
    assert actions[0] == actions[2] != actions[1]  # unfiltered, both would saturate the tanh
    assert actions[0] == pytest.approx(float(Far.last[1][0]), rel=0.1)


def test_with_rllibs_own_config_actions_still_fit_the_env(stack):
    with native.ppo(Walk, stack, multi=False) as algo:
        assert set(Actor(algo).act_batch([point(1)] * 30, explore=True)) == {3, 4}


def test_a_batch_of_several_choices_equals_its_rows(stack):
    class Dials(Pair):
        action_space = spaces.MultiDiscrete([5, 4, 3])

    rows = list(np.float32(np.random.default_rng(0).uniform(0, 9, (6, 2))))
    with built(tiny(Dials, stack)) as algo:
        actor = Actor(algo)
        np.testing.assert_array_equal(actor.act_batch(rows), [actor.act(row) for row in rows])
