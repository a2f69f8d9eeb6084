"""What RLlib samples with its own config does not depend on how the user's code is written."""

import abc
import builtins
import copy
import dataclasses
import functools
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.rllib.env.multi_agent_env import make_multi_agent

import rlshim
from rlshim import spaces
from rlshim._codecs.backports import gym
from rlshim._releases.rllib_names import default_callbacks
from rlshim.errors import DataLossWarning, EnvError
from tests.support import native, oracle
from tests.support.autowrap import CREATIONS, WRAPPERS, WRITINGS, Multi, Single
from tests.support.envs import Walk

pytestmark = pytest.mark.usefixtures("local_ray")
_names = (f"handover-{number}" for number in itertools.count())


def registered(creator):
    """The creator stays in this process, so that a pool is not copied on its way."""
    name = next(_names)
    setattr(builtins, name, creator)
    ray.tune.register_env(name, lambda config: getattr(builtins, name)(config))
    return name


def vector_size(stack, multi):
    return 1 if multi and stack == "new" and native.RAY < (2, 43) else 3  # RLlib refuses more


def ppo(creator, stack, multi, **settings):
    settings = {"envs": vector_size(stack, multi), "fragment": 6, "batch": 18, **settings}
    return native.ppo(registered(creator), stack, multi=multi, **settings)


def assert_rows(algo, stack, expected, at_least):
    sampled = {}
    for _ in range(6):  # some releases give one episode a call
        oracle.sample(algo, stack, sampled, steps=12)
    ended = [e for e in sampled.values() if all(rows[-1].end for rows in e.values())]
    whole = [sorted(e.values()) for e in ended if len(e) == len(expected)]
    assert len(whole) >= at_least
    assert whole == [sorted(expected.values())] * len(whole)


def by_hand(make, multi):
    """The oracle's rows for what the user's own code does, with no RLlib about."""
    env = make()
    by_agent = (lambda x: x) if multi else (lambda x: {0: x})
    flags = (lambda x: x) if multi else (lambda x: {"__all__": x})
    first = env.reset()
    log = [
        ({}, copy.deepcopy(by_agent(first[0] if isinstance(first, tuple) else first)), {}, {}, {})
    ]
    while not log[-1][3].get("__all__"):
        actions = dict.fromkeys(log[-1][1], 3)
        seen, paid, done, *_ = env.step(actions if multi else 3)
        log.append(copy.deepcopy((actions, by_agent(seen), by_agent(paid), flags(done), {})))
    return oracle.expected_rows(log)


def crossed():
    """Every pair of values from two of the three tables occurs."""
    writings, wrappers, creations = list(WRITINGS), list(WRAPPERS), list(CREATIONS)
    for (i, wrapper), (j, creation) in itertools.product(enumerate(wrappers), enumerate(creations)):
        for k in range(j, len(writings), len(creations)):
            yield writings[(i + k) % len(writings)], wrapper, creation


@pytest.mark.parametrize("base", [Single, Multi], ids=["single", "multi"])
@pytest.mark.parametrize(
    ("writing", "wrapper", "creation"),
    [
        pytest.param(*case, marks=[pytest.mark.thorough] * bool(number % 5))
        for number, case in enumerate(crossed())
    ],
)
def test_every_route_samples_the_oracles_rows(writing, wrapper, creation, base, stack):
    env_class, multi = WRITINGS[writing](base), base is Multi
    expected = by_hand(base, multi)
    creator = CREATIONS[creation](lambda: WRAPPERS[wrapper](env_class()))
    if multi and stack == "old" and wrapper != "bare":
        # RLlib may refuse the wrapper before it touches an env that was made in advance.
        refusal = "rlshim.register_env" + "|is not a subclass" * (creation == "pool")
        with pytest.raises((EnvError, ValueError), match=refusal):
            ppo(creator, stack, multi).__enter__()
        if writing == "gym's" or native.RAY < (2, 3):
            return  # under `adapt`, a wrapper must speak its env's protocol
        creator = functools.partial(lambda make, config: rlshim.adapt(make(config)), creator)
    with ppo(creator, stack, multi) as algo:
        assert_rows(algo, stack, expected, at_least=2 * vector_size(stack, multi))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("base", "wrapper", "creation"),
    [(Single, "helper", "fresh"), (Single, "thread", "pool"), (Multi, "bare", "pool")],
)
def test_remote_worker_envs(base, wrapper, creation):
    multi = base is Multi
    ray.tune.register_env("remote", CREATIONS[creation](lambda: WRAPPERS[wrapper](base())))
    settings = {"envs": 2, "fragment": 6, "batch": 12, "remote_worker_envs": True, "seed": 1}
    with native.ppo("remote", "old", multi=multi, **settings) as algo:
        assert_rows(algo, "old", by_hand(base, multi), at_least=4)


def test_a_class_with_remote_worker_envs_is_refused_with_the_way_out():
    gym = pytest.importorskip("gym", reason="RLlib itself refuses this where gym is not installed")
    if native.RAY >= (2, 0) and not gym.__version__.startswith("0.21"):
        pytest.skip("not run: RLlib itself refuses this with gym 0.22 and later")
    with pytest.raises(EnvError, match="rlshim.register_env"):
        native.ppo(Multi, "old", envs=2, remote_worker_envs=True).__enter__()


@pytest.mark.boundary
def test_an_async_vector():
    if native.RAY < (2, 42):
        pytest.skip("RLlib's setting for async vector envs does not work before Ray 2.42")
    ray.tune.register_env("async", lambda config: WRAPPERS["helper"](Single()))
    with native.ppo("async", "new", multi=False, envs=2, gym_env_vectorize_mode="async") as algo:
        assert_rows(algo, "new", by_hand(Single, False), at_least=4)


@pytest.mark.parametrize("creation", CREATIONS)
def test_a_wrapper_gets_the_envs_own_values_and_what_it_does_is_sampled(creation, stack):
    class Shifted(Single):
        observation_space = spaces.Discrete(9, start=2)

        def observe(self):
            return self.t + 2

    class Echo(gym.Wrapper):
        """It acts in the env's own numbers, and reuses an array of its own."""

        def __init__(self, env):
            super().__init__(env)
            self.observation_space, self.buffer = Single.observation_space, np.zeros(1)
            self.action_space = spaces.Discrete(2)

        def show(self, seen):
            self.buffer[0] = seen
            return self.buffer

        def reset(self, **options):
            first = self.env.reset(**options)
            return (self.show(first[0]), {}) if native.RAY >= (2, 3) else self.show(first)

        def step(self, action):
            seen, *rest = self.env.step(action + self.env.action_space.start)
            return (self.show(seen), *rest)

    rows = [oracle.Row((t + 2,), 1.0, "terminated" if t == 2 else None) for t in range(3)]
    seed = 3 if creation == "pool" else None  # see the limits for a pool without one
    with ppo(CREATIONS[creation](lambda: Echo(Shifted())), stack, multi=False, seed=seed) as algo:
        assert_rows(algo, stack, {0: rows}, at_least=6)


def test_a_wrapper_that_reads_the_agents_gets_the_envs_own():
    if "new" not in native.STACKS:
        pytest.skip("the old stack takes a gym wrapper for a single-agent env")

    class Thinning(Multi):
        def step(self, actions):
            self.agents = ["a"] if self.t else ["a", "b"]
            return super().step(actions)

    class Share(gym.Wrapper):
        def step(self, actions):
            seen, paid, *rest = self.env.step(actions)
            alive = len(self.unwrapped.agents)
            return (seen, {agent: pay / alive for agent, pay in paid.items()}, *rest)

    with ppo(lambda config: Share(Thinning()), "new", multi=True) as algo:
        assert_rows(algo, "new", by_hand(lambda: Share(Thinning()), True), at_least=2)


def test_a_wrapper_that_plays_the_other_agents_is_a_single_agent_env(stack):
    class OnlyA(gym.Wrapper):
        def reset(self, **options):
            first = self.env.reset(**options)
            return (first[0]["a"], {}) if native.RAY >= (2, 3) else first["a"]

        def step(self, action):
            seen, paid, *flags, _ = self.env.step({"a": action})
            return (seen["a"], paid["a"], *(flag["__all__"] for flag in flags), {})

    with ppo(lambda config: OnlyA(Multi()), stack, multi=False) as algo:
        assert_rows(algo, stack, by_hand(Single, False), at_least=6)


@pytest.mark.parametrize("wrapper", ["bare", "helper"])
def test_make_multi_agent(wrapper):
    twins = make_multi_agent(lambda config: WRAPPERS[wrapper](WRITINGS["gym's"](Single)()))
    with ppo(
        lambda config: twins({"num_agents": 2}), "old", multi=True, envs=1, fragment=18
    ) as algo:
        assert_rows(algo, "old", dict.fromkeys((0, 1), by_hand(Single, False)[0]), at_least=2)


def test_the_users_class_machinery_runs_once_and_sees_its_own_class(stack):
    made = []

    class Registering(abc.ABCMeta):
        def __init__(cls, *args, **kwargs):
            made.append(cls.__name__)

    class Base(Multi, metaclass=Registering):
        def __init_subclass__(cls, scale=1):
            cls.scale = scale

    class Hard(Base, scale=2):
        def __init__(self, config=None):
            super(self.__class__, self).__init__()
            Base.latest = self

        def step(self, actions):
            assert type(self) is Hard
            return super(type(self), self).step(actions)

        def describe(self):
            return super(self.__class__, self).observe()

    with ppo(Hard, stack, multi=True) as algo:
        assert_rows(algo, stack, by_hand(Multi, True), at_least=2)
        env = Base.latest
        assert (env.scale, env.__class__, made) == (2, Hard, ["Base", "Hard"])
        assert env.describe() is env.buffer
        assert not isinstance(Multi(), Hard) and issubclass(Hard, Base)


def test_native_callbacks_and_copies_get_the_users_own_env():
    @dataclasses.dataclass
    class Seen:
        env: object = None

    class Peek(default_callbacks()):
        def on_episode_end(self, *, base_env, **kwargs):
            Seen.env = base_env.get_sub_environments()[0]

    with native.ppo(Multi, "old", callbacks=Peek) as algo:
        algo.train()
    env = Seen.env
    assert isinstance(env, Multi) and env._secret == "kept"
    assert env.action_space == Multi.action_space
    for twin in (copy.copy(env), copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert (type(twin), set(vars(twin))) == (Multi, set(vars(env)))
    assert not any("rlshim" in name for name in vars(env))
    env.reset()
    assert env.step({"a": 3})[1] == {"a": 1.0, "b": 100.0}


def test_a_pooled_env_can_serve_one_algorithm_after_another():
    env = Multi()
    for stack in (*native.STACKS, "old"):
        with ppo(lambda config: env, stack, multi=True, envs=1) as algo:
            assert_rows(algo, stack, by_hand(Multi, True), at_least=2)


@pytest.mark.parametrize("creation", CREATIONS)
def test_an_env_that_hides_an_rlshim_env_is_reported(creation, stack):
    class Hiding(gym.Env):
        observation_space, action_space = Single.observation_space, spaces.Discrete(2)

        def __init__(self):
            self.inner = Single()

        def reset(self, **options):
            with ThreadPoolExecutor(1) as pool:
                first = pool.submit(lambda: self.inner.reset()).result()
            return first if native.RAY >= (2, 3) else first[0]

        def step(self, action):
            seen, paid, done, _, info = self.inner.step(3)
            return (seen, paid, done, *[False] * (native.RAY >= (2, 3)), info)

    building = ppo(CREATIONS[creation](Hiding), stack, multi=False)
    with pytest.raises(EnvError, match="samples Hiding.*rlshim.register_env"), building as algo:
        oracle.sample(algo, stack, {})


def test_an_env_that_the_creator_only_tries_out_is_left_alone(stack, recwarn):
    def creator(config):
        trial = WRITINGS["gym's"](Multi)()
        assert set(trial.reset()) == {"a"} and len(trial.step({"a": 3})) == 4
        assert isinstance(trial.unwrapped, RLlibMultiAgentEnv)
        return Multi()

    with ppo(creator, stack, multi=True) as algo:
        assert_rows(algo, stack, by_hand(Multi, True), at_least=2)
    assert not [w for w in recwarn if w.category is DataLossWarning]


@pytest.mark.parametrize("envs", [1, 2])
def test_a_pooled_env_behind_a_wrapper_that_reuses_an_array_keeps_its_first_row(envs, stack):
    class Reusing(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space, self.shown = (
                spaces.Box(0, 9, (2,), np.float32),
                np.zeros(2, "f"),
            )

        def observation(self, seen):
            self.shown[:] = seen
            return self.shown

    pool, sampled = [Reusing(Walk()) for _ in range(9)], {}
    with ppo(lambda config: pool.pop(), stack, multi=False, envs=envs, batch=24) as algo:
        oracle.sample(algo, stack, sampled)
    assert {episode[0][0].obs for episode in sampled.values()} == {(0, 0)}
