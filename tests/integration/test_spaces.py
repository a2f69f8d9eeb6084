import importlib.util
import pickle

import numpy as np
import pytest

from rlshim import adapt, spaces
from rlshim._codecs.backports import gym
from rlshim.errors import SpaceError
from tests.support.envs import BOX, TWO, Pair


def test_discrete_has_a_start():
    space = pickle.loads(pickle.dumps(spaces.Discrete(3, start=5, seed=1)))
    assert {int(space.sample()) for _ in range(60)} == {5, 6, 7}
    assert [space.contains(x) for x in (4, 5, np.int32(7), 8, 5.0)] == [
        False,
        True,
        True,
        False,
        False,
    ]
    assert space.sample(mask=np.int8([0, 0, 1])) == 7
    assert space == spaces.Discrete(3, start=5) != spaces.Discrete(3)
    assert list(spaces.flatten(space, 6)) == [0, 1, 0]
    assert spaces.unflatten(space, np.float32([0, 0, 1])) == 7


def test_multi_discrete_has_a_start():
    space = spaces.MultiDiscrete([1, 1], start=[5, -2])
    assert list(space.sample()) == [5, -2]
    assert (space.contains(np.array([5, -2])), space.contains(np.array([0, 0]))) == (True, False)


def test_dict_is_a_mapping():
    space = spaces.Dict({"z": TWO, "a": BOX})
    assert (len(space), list(space), list(space.values())) == (2, ["a", "z"], [BOX, TWO])
    assert dict(space.items()) == dict(space) == {"a": BOX, "z": TWO}
    assert list(spaces.Dict([("z", TWO), ("a", BOX)]).keys()) == ["z", "a"]
    assert space.contains(space.sample())


def test_box_takes_scalars_and_mixed_bounds():
    assert spaces.Box(0, 1).shape == (1,)
    assert spaces.Box(0, 1, ()).shape == ()
    assert list(spaces.Box(0, np.float32([1, 2])).high) == [1, 2]


def test_the_librarys_own_spaces_are_instances():
    assert isinstance(gym.spaces.Discrete(2), spaces.Discrete)
    assert isinstance(spaces.Discrete(2), gym.spaces.Discrete)
    assert not isinstance(BOX, spaces.Discrete)


def test_spaces_of_the_other_library_are_converted():
    name = {"gym": "gymnasium", "gymnasium": "gym"}[gym.__name__]
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"this environment has no {name}")
    other = importlib.import_module(name).spaces

    def build(lib):
        parts = [lib.Discrete(3, start=1), lib.MultiBinary(2), lib.MultiDiscrete([2, 3])]
        return lib.Dict({"box": lib.Box(0, 5, (2,), np.int32), "parts": lib.Tuple(parts)})

    env = Pair()
    env.action_space = build(other)
    assert adapt(env).own_space("action", "a") == build(spaces)


def test_what_is_no_space_is_refused_with_its_path():
    env = Pair()
    env.action_space = {"move": TWO, "say": 5}
    with pytest.raises(SpaceError, match=r"action space of 'a'\['say'\] is 5"):
        adapt(env).get_action_space("a")
