"""`adapt` and `register_env`: envs that the user cannot edit."""

import inspect

import numpy as np
import pettingzoo
import pytest
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv

from rlshim import adapt, check_env, register_env, spaces
from rlshim._codecs.backports import gym
from rlshim.errors import EnvError
from tests.cases import old_signatures
from tests.support import native, oracle
from tests.support.envs import Pair, point

# PettingZoo's own API, and its own library of spaces, which need not be this Ray's.
FIVE_VALUES = "truncations" in inspect.getsource(pettingzoo.AECEnv.last)
zoo_spaces = getattr(pettingzoo.utils.env, "gymnasium", gym).spaces


class Relay(pettingzoo.ParallelEnv):
    """`a` is paid 1 for two steps and ends; `b` is paid 10 for three and runs out of time."""

    metadata, render_mode = {"name": "relay", "is_parallelizable": True}, None
    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return zoo_spaces.Box(0.0, 9.0, (2,), np.float32)

    def action_space(self, agent):
        return zoo_spaces.Discrete(2)

    def reset(self, seed=None, options=None, **_):
        self.t, self.agents = 0, ["a", "b"]
        observations = {agent: point(0) for agent in self.agents}
        has_infos = "infos = self.env.reset" in inspect.getsource(pettingzoo.utils.conversions)
        return (observations, {"a": {}, "b": {}}) if has_infos else observations

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t += 1
        ended = {agent: agent == "a" and self.t == 2 for agent in actions}
        timed_out = dict.fromkeys(actions, self.t == 3)
        self.agents = [agent for agent in actions if not (ended[agent] or timed_out[agent])]
        flags = [ended, timed_out] if FIVE_VALUES else [{a: a not in self.agents for a in actions}]
        rewards = {agent: {"a": 1, "b": 10}[agent] for agent in actions}
        return {a: point(self.t) for a in actions}, rewards, *flags, {a: {} for a in actions}


def relay_aec():
    return pettingzoo.utils.conversions.parallel_to_aec(Relay())


@pytest.mark.parametrize("make", [Relay, relay_aec])
def test_pettingzoo_loses_nothing(make, stack, local_ray):
    register_env("zoo", make)
    sampled = {}
    with native.ppo("zoo", stack) as algo:
        for _ in range(4):
            oracle.sample(algo, stack, sampled, steps=5)
        assert native.mean_return(algo.train()) == 32
    last = "truncated" if FIVE_VALUES and native.RAY >= (2, 3) else "terminated"
    rows = [
        [((0, 0), 1, None), ((1, 1), 1, "terminated")],
        [((0, 0), 10, None), ((1, 1), 10, None), ((2, 2), 10, last)],
    ]
    assert [sorted(episode.values()) for episode in sampled.values()][:3] == [rows] * 3
    assert check_env(make).errors == []


def test_rllibs_own_env_of_another_era(stack, local_ray):
    register_env("native", old_signatures.make(RLlibMultiAgentEnv, spaces))
    with native.ppo("native", stack) as algo:
        assert native.mean_return(algo.train()) == old_signatures.EPISODE_RETURN


def test_cartpole_with_its_time_limit():
    view = adapt(gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 2))
    starts = [view.reset(seed=3) for _ in range(2)]
    assert oracle.numbers(starts[0]) == oracle.numbers(starts[1])
    view.step(0)
    step = view.step(1)
    assert step[2:4] == (
        (False, True) if native.RAY >= (2, 3) else (True, {"TimeLimit.truncated": True})
    )


def test_adapting_twice_is_harmless_and_the_env_stays_reachable():
    env = Pair()
    view = adapt(env)
    view.level = 3
    assert adapt(view) is view
    assert (view.env is env, env.level, view.ids) == (True, 3, ("a", "b"))


def test_adapt_refuses_a_class_and_register_env_an_instance():
    with pytest.raises(EnvError, match="register_env"):
        adapt(Pair)
    with pytest.raises(EnvError, match="env class"):
        register_env("instance", Pair())
