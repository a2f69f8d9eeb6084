"""With only the import changed, and RLlib's own config, envs train and nothing is lost."""

import copy

import numpy as np
import pytest
import ray
from hypothesis import given
from hypothesis import strategies as st

import rlshim
from rlshim import MultiAgentEnv, spaces
from tests.support import native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import BOX, TWO, Pair, Undeclared, Walk, case, point
from tests.support.scripted import FILLER, Beat, Scripted, schedules

pytestmark = pytest.mark.usefixtures("local_ray")

CASES = [
    "common_info",
    "control",
    "dead_agent_keeps_reporting",
    "dies_with_last_obs",
    "discrete_start",
    "flat_spaces_only",
    "float64_obs",
    "handover",
    "new_signatures",
    "no_super_init",
    "old_signatures",
    "paid_on_joining",
    "reused_obs_buffer",
    "turn_based_strict",
    "undeclared_agent_ids",
]


@pytest.mark.parametrize("name", CASES)
def test_case_trains_and_loses_nothing(name, stack):
    module, env_class = case(name)
    env_class = oracle.recorded(env_class)
    with native.ppo(env_class, stack) as algo:
        oracle.assert_nothing_lost(algo, stack, env_class)
        assert native.mean_return(algo.train()) == module.EPISODE_RETURN


@pytest.fixture(scope="module", params=["RLlib's config", "rlshim's config"])
def play(stack, local_ray, request):
    """Plays schedules through one real sampler, and checks the rows of each."""
    env_class, sampled = oracle.recorded(Scripted), {}

    def play(schedule, lead=0, cut=5):
        logs = env_class.episodes
        first = len(logs)
        Scripted.queue[:] = [FILLER] * lead + [schedule]
        while len(logs) < first + lead + 4:
            oracle.sample(algo, stack, sampled, steps=cut)
        assert not Scripted.queue
        for rows, log in list(zip(sampled.values(), logs))[first : first + lead + 2]:
            oracle.assert_same(rows, log, stack)

    is_own = request.param == "rlshim's config"
    with built(tiny(env_class, stack)) if is_own else native.ppo(env_class, stack) as algo:
        yield play


@given(schedule=schedules(), lead=st.integers(0, 4), cut=st.integers(1, 5))
def test_any_schedule_loses_nothing(play, schedule, lead, cut):
    play(schedule, lead, cut)


@pytest.mark.parametrize("name", ["handover", "turn_based_strict"])
def test_a_fragment_that_completes_no_transition_loses_nothing(name):
    """One step is the fragment of DQN and SAC by default."""
    env_class = oracle.recorded(case(name)[1])
    with native.ppo(env_class, "old", fragment=1) as algo:
        oracle.assert_nothing_lost(algo, "old", env_class)
        assert rlshim.metrics(algo.train()).env_steps_lifetime == 20


class TakesTurns(Undeclared):
    """No declared agents, tuple ids, a second player seen only later, and scalar Box actions."""

    observation_space = BOX
    action_space = spaces.Box(10.0, 20.0, (), np.float32)

    def reset(self):
        self.t = 0
        return {("player", 0): point(0)}

    def step(self, actions):
        ((mover, action),) = actions.items()
        assert type(mover) is tuple and mover == ("player", self.t % 2)
        assert self.action_space.contains(action), repr(action)
        self.t += 1
        return {("player", self.t % 2): point(self.t)}, {mover: 1}, {"__all__": self.t == 3}, {}


def test_undeclared_tuple_ids_take_turns(stack):
    env_class = oracle.recorded(TakesTurns)
    with native.ppo(env_class, stack) as algo:
        oracle.assert_nothing_lost(algo, stack, env_class)
        assert native.mean_return(algo.train()) == 3


def test_nothing_but_the_policy_steps_the_env(stack):
    masked = case("masked_action_checker")[1]

    class MaskOnly(masked):  # RLlib's default model for the new stack takes no Dict
        def _obs(self):
            return super()._obs()["action_mask"]

        def get_observation_space(self, agent_id):
            return self.observation_space["action_mask"]

    env_class = oracle.recorded(MaskOnly if stack == "new" else masked)
    with native.ppo(env_class, stack):
        assert env_class.episodes == []


@pytest.mark.parametrize("style", ["reset", "seed method"])
def test_config_seed_of_zero_reaches_the_env_once(stack, style):
    class Seeded(Pair):
        seeds = []

        if style == "reset":

            def reset(self, *, seed=None, options=None):
                self.seeds.extend([] if seed is None else [seed])
                return super().reset()

        else:

            def seed(self, seed=None):
                self.seeds.append(seed)

            def reset(self):
                return super().reset()

    with native.ppo(Seeded, stack, seed=0) as algo:
        oracle.sample(algo, stack, {})
    assert Seeded.seeds == [0]


@pytest.mark.boundary
def test_remote_worker_with_two_envs(stack):
    module, env_class = case("dead_agent_keeps_reporting")
    ray.tune.register_env("two", lambda config: env_class(config))
    envs = 1 if stack == "new" and native.RAY < (2, 43) else 2  # RLlib refuses more
    with native.ppo("two", stack, workers=1, envs=envs, fragment=10) as algo:
        assert native.mean_return(algo.train()) == module.EPISODE_RETURN


class Wrapper(MultiAgentEnv):
    """One rlshim env around another, which it resets from inside step() and keeps copies of."""

    made = 0

    def __init__(self, config=None):
        type(self).made += 1
        Wrapper.latest = self
        self.inner = case("old_signatures")[1]()

    def __getattr__(self, name):
        if name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def reset(self):
        return self.inner.reset()

    def step(self, actions):
        assert self.observation_space == self.inner.observation_space
        assert self._agent_ids == {"a", "b"}
        assert len(copy.deepcopy(self).inner.step(actions)) == 4
        observations, rewards, dones, infos = self.inner.step(actions)
        if dones["__all__"]:
            assert set(self.reset()) == {"a", "b"}
        return observations, rewards, dones, infos


def test_nested_envs_are_translated_once_and_stay_themselves(stack):
    made = Wrapper.made
    with native.ppo(Wrapper, stack) as algo:
        assert native.mean_return(algo.train()) == 8
    assert Wrapper.made == made + 1
    assert len(Wrapper.latest.step({"a": 0, "b": 0})) == 4
    assert type(copy.copy(Wrapper.latest)) is Wrapper


def test_agent_groups(stack):
    module, env_class = case("dies_with_last_obs")

    class Flat(Undeclared):  # the new stack's default model takes no Tuple
        def __init__(self, config=None):
            self.grouped = env_class().with_agent_groups({"team": ["a", "b"]})
            self.possible_agents, self.observation_space = ["team"], BOX
            self.action_space = spaces.MultiDiscrete([2, 2])

        def reset(self):
            return {"team": self.grouped.reset()[0]["team"][0]}

        def step(self, actions):
            observations, *rest = self.grouped.step(actions)
            return {"team": observations["team"][0]}, *rest

    grouped = lambda config: env_class().with_agent_groups({"team": ["a", "b"]})  # noqa: E731
    ray.tune.register_env("grouped", grouped if stack == "old" else Flat)
    with native.ppo("grouped", stack, fragment=20) as algo:
        assert native.mean_return(algo.train()) == module.EPISODE_RETURN


def test_different_spaces_are_inferred_for_each_policy(stack):
    if native.RAY < (2, 0):
        pytest.skip("Ray 1.x infers no spaces for each agent; rlshim's configs do")
    module, env_class = case("per_agent_dict_spaces")
    mapping = lambda agent_id, *args, **kwargs: agent_id  # noqa: E731
    with native.ppo(env_class, stack, policies={"a", "b"}, policy_mapping_fn=mapping) as algo:
        assert native.mean_return(algo.train()) == module.EPISODE_RETURN


def test_single_agent_env_loses_nothing(stack):
    sampled = {}
    with native.ppo(Walk, stack, multi=False) as algo:
        for _ in range(3):
            oracle.sample(algo, stack, sampled, steps=5)
        assert native.mean_return(algo.train()) == 6
    end = "truncated" if native.RAY >= (2, 3) else "terminated"
    rows = [((0, 0), 1, None), ((1, 1), 2, None), ((2, 2), 3, end)]
    assert list(sampled.values())[:4] == [{0: rows}] * 4


@pytest.mark.skipif(native.RAY >= (2, 3), reason="not run: RLlib has no horizon here")
def test_rllibs_own_horizon_loses_no_ending_and_no_waiting_reward():
    paid = {"a": 1.0, "b": 2.0, "c": 4.0}
    beats = [Beat("abc"), Beat("ab", paid, {"b": True}), *[Beat("a", {"a": 1.0, "c": 4.0})] * 9]
    Scripted.queue[:], sampled = [beats] * 9, {}
    with native.ppo(Scripted, "old", horizon=3) as algo:
        oracle.sample(algo, "old", sampled)
    Scripted.queue.clear()
    rewards = {
        agent: [row.reward for row in rows] for agent, rows in next(iter(sampled.values())).items()
    }
    assert rewards == {0: [1, 1, 1], 1: [2], 2: [12]}


class Endless(rlshim.MultiAgentEnv):
    """Its episode never ends. Every third step an agent does, and another comes."""

    observation_space, action_space = BOX, TWO

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {-1: point(0), 0: point(0)}, {}

    def step(self, actions):
        self.t += 1
        seen = dict.fromkeys([*actions, self.t // 3], point(1))
        ended = {self.t // 3 - 1: True} if self.t % 3 == 0 else {}
        return seen, dict.fromkeys(actions, 1.0), {**ended, "__all__": False}, {}, {}


def test_endings_in_an_endless_episode_arrive(stack, monkeypatch):
    monkeypatch.setattr("rlshim._env.multi_agent.PATIENCE", 12)
    if stack == "new":
        monkeypatch.setattr("rlshim._stacks.new.cuts._LONG", 12)
    sampled = {}
    with native.ppo(Endless, stack) as algo:
        for _ in range(14):
            oracle.sample(algo, stack, sampled, steps=5)
    (episode,) = sampled.values()
    first = int(stack == "old")  # it numbers agents as they come, and agent -1 never ends
    for agent in range(first, first + 15):
        assert [row[1:] for row in episode[agent]] == [(1, None), (1, None), (1, "terminated")]


def test_an_lstm_learns_from_agents_that_take_turns(stack):
    if stack == "new" and native.RAY < (2, 38):
        pytest.skip("not run: the test's config sets no LSTM here")
    module, env = case("turn_based_strict")
    algorithm, config = native.ppo_config(env, stack, model={"use_lstm": True, "lstm_cell_size": 4})
    if stack == "new":
        config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 3})
    with native.stopping(algorithm(config=config)) as algo:
        assert [native.mean_return(algo.train()) for _ in range(3)] == [module.EPISODE_RETURN] * 3
