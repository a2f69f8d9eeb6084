"""Ways to write an env, to wrap it and to create it. Plain RLlib gets each of these envs wrong."""

import abc
import copy
import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import attr
import numpy as np

import rlshim
from rlshim import spaces
from rlshim._codecs.backports import gym


class _Counting:
    """It reuses one array, and its actions start at 3."""

    observation_space = spaces.Box(0, 99, (1,), np.float32)
    action_space = spaces.Discrete(2, start=3)
    _secret = "kept"

    def start(self):
        self.t, self.buffer = 0, np.zeros(1, np.float32)

    def observe(self):
        self.buffer[0] = self.t
        return self.buffer


class Single(_Counting, rlshim.Env):
    def reset(self, *, seed=None, options=None):
        self.start()
        return self.observe(), {}

    def step(self, action):
        assert action in (3, 4), action
        self.t += 1
        return self.observe(), 1.0, self.t == 3, False, {}


class Multi(_Counting, rlshim.MultiAgentEnv):
    """`b` is paid 100 as it joins."""

    possible_agents = ["a", "b"]

    def reset(self, *, seed=None, options=None):
        self.start()
        return {"a": self.observe()}, {}

    def step(self, actions):
        assert all(action in (3, 4) for action in actions.values()), actions
        self.t += 1
        paid = {"a": 1.0, "b": 100.0 if self.t == 1 else 1.0}
        flags = {"__all__": self.t == 3}, {"__all__": False}
        return dict.fromkeys("ab", self.observe()), paid, *flags, {}


def passed_on(function):
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def four_values(base):
    class Env(base):
        def reset(self):
            return super().reset()[0]

        def step(self, action):
            *first, _, info = super().step(action)
            return (*first, info)

    return Env


def assigned(base):
    class Env(base):
        def __init__(self):
            self.step = functools.partial(base.step, self)

    return Env


def holding(base):
    """It builds another env lazily, and looks ahead in a deep copy."""

    class Env(base):
        inner = None

        def reset(self, *, seed=None, options=None):
            self.inner = self.inner or four_values(base)()
            return self.inner.reset(), {}

        def step(self, action):
            assert len(copy.deepcopy(self).inner.step(action)) == 4
            *first, info = self.inner.step(action)
            return (*first, {"__all__": False} if base is Multi else False, info)

    return Env


def _subclass(base, *others, **body):
    return type("Env", (base, *others), body)


WRITINGS = {
    "today's": lambda base: base,
    "gym's": four_values,
    "decorated": lambda base: _subclass(base, step=passed_on(base.step)),
    "assigned": assigned,
    "holding": holding,
    "slots": lambda base: _subclass(base, __slots__=("t", "buffer")),
    "dataclass": lambda base: dataclasses.make_dataclass("Env", [("n", int, 1)], bases=(base,)),
    "attrs": lambda base: attr.s(slots=True)(_subclass(base, n=attr.ib(1))),
    "abc": lambda base: abc.ABCMeta("Env", (base, abc.ABC), {}),
}


class Helper(gym.Wrapper):
    def step(self, action):
        return self._advance(action)

    def _advance(self, action):
        return self.env.step(action)


class Decorated(gym.Wrapper):
    step = passed_on(Helper._advance)

    @passed_on
    def reset(self, **options):
        return self.env.reset(**options)


class Comprehension(gym.Wrapper):
    def step(self, action):
        (result,) = [env.step(action) for env in (self.env,)]
        return result


class LookAhead(gym.Wrapper):
    def step(self, action):
        twin = copy.deepcopy(self.env)
        twin.reset()
        twin.step({"a": 3} if isinstance(action, dict) else 3)
        return self.env.step(action)


class Threaded(gym.Wrapper):
    def reset(self, **options):
        return in_a_thread(lambda: self.env.reset(**options))

    def step(self, action):
        return in_a_thread(self.env.step, action)


WRAPPERS = {
    "bare": lambda env: env,
    "gym's own": lambda env: gym.Wrapper(gym.Wrapper(env)),
    "helper": Helper,
    "decorator": lambda env: Decorated(Comprehension(env)),
    "look-ahead": LookAhead,
    "thread": Threaded,
}


def pooled(make):
    pool = [make() for _ in range(8)]
    return lambda config: pool.pop()


CREATIONS = {
    "fresh": lambda make: lambda config: make(),
    "thread": lambda make: lambda config: in_a_thread(make),
    "pool": pooled,
}
