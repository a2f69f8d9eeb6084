"""Every way to declare agents and spaces means the same, to the user and to RLlib."""

import copy
import pickle

import numpy as np
import pytest

from rlshim import MultiAgentEnv, adapt, spaces
from rlshim.errors import EnvError
from tests.support import native
from tests.support.envs import BOX, TWO, Pair, Undeclared, case, point

IDS = {
    "possible_agents": lambda ids: {"possible_agents": list(ids)},
    "agents": lambda ids: {"agents": list(ids)},
    "set": lambda ids: {"_agent_ids": set(ids)},
    "list": lambda ids: {"_agent_ids": list(ids)},
    "never": lambda ids: {},
}
SPACES = {
    "shared": lambda role, by: {f"{role}_space": next(iter(by.values()))},
    "keyed": lambda role, by: {f"{role}_space": spaces.Dict(by)},
    "dict": lambda role, by: {f"{role}_space": by},
    "plural": lambda role, by: {f"{role}_spaces": by},
    "method": lambda role, by: {f"get_{role}_space": lambda agent: by[agent]},
    "several": lambda role, by: {f"{role}_space": spaces.Dict(by), f"{role}_spaces": by},
}


@pytest.mark.parametrize("how_spaces", SPACES)
@pytest.mark.parametrize("how_ids", IDS)
def test_declarations_agree(how_ids, how_spaces):
    for ids in (["a", "b"], [2, 10], [("red", 0), ("red", 1)]):
        for constructor in ("first", "last", "never"):
            env = Undeclared.__new__(Undeclared)
            if constructor == "first":
                MultiAgentEnv.__init__(env)
            settings = {"ids": ids, **IDS[how_ids](ids)}
            for role, space in (("observation", BOX), ("action", TWO)):
                settings.update(SPACES[how_spaces](role, dict.fromkeys(ids, space)))
            for name, value in settings.items():
                setattr(env, name, value)
            if constructor == "last":
                MultiAgentEnv.__init__(env)
            view = adapt(env)
            assert view.possible_agents == ids
            for seen in (env, view):
                assert seen.get_observation_space(ids[1]) == BOX
                assert seen.get_action_space(ids[1]) == TWO
            if how_ids != "never":
                assert env.possible_agents == env.agents == ids
                assert (env.num_agents, env.get_agent_ids()) == (2, set(ids))


@pytest.mark.parametrize("keys", [("x", "y"), ("a", "b")], ids=["other keys", "agents as keys"])
@pytest.mark.parametrize("declares", [True, False])
def test_shared_dict_observation_is_not_taken_for_keyed(keys, declares):
    class Env(Undeclared):
        possible_agents = ["a", "b"] if declares else []
        observation_space, action_space = spaces.Dict(dict.fromkeys(keys, BOX)), TWO

        def observe(self, agent):
            return dict.fromkeys(keys, point(1))

    assert adapt(Env()).get_observation_space("a") == Env.observation_space


def test_agents_is_not_shared_between_envs_and_counts_can_be_assigned():
    first, second = Undeclared(), Undeclared()
    first.agents.append("x")
    first._agent_ids.add("y")
    second.num_agents = 7
    assert (first.agents, second.agents, second.num_agents) == (["x"], [], 7)
    assert first._agent_ids == {"x", "y"}


def test_a_list_of_agent_objects_is_not_taken_for_ids():
    env = Pair()
    env.agents = [object(), object()]
    assert adapt(env).possible_agents == ["a", "b"]


def test_direct_calls_return_what_the_user_wrote():
    old, new = case("old_signatures")[1](), case("new_signatures")[1]()
    assert (set(old.reset()), len(old.step({}))) == ({"a", "b"}, 4)
    assert (len(new.reset(seed=1)), len(new.step({}))) == (2, 5)
    assert type(old.reset).__name__ == "method"


def test_reset_seeds_np_random_as_gymnasium_does():
    env = Pair()
    env.reset(seed=0)
    assert env.np_random.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_view_can_be_copied_in_mid_episode(clone):
    view = adapt(Pair())
    view.reset()
    view.step({"a": 0, "b": 0})
    twin = clone(view)
    assert twin.step({"a": 0, "b": 0})[0]["a"][0] == 2
    assert view.env.t == 1


def test_options_are_refused_where_reset_would_drop_them():
    with pytest.raises(EnvError, match="takes no options"):
        adapt(case("old_signatures")[1]()).reset(options={"level": 2})


def test_a_seed_belongs_to_the_next_reset_only():
    seeds = []

    class Env(Pair):
        def reset(self, seed=None):
            seeds.append(seed)
            return super().reset()

    view = adapt(Env())
    view.seed(0)
    first = view.reset()
    view.reset()
    assert seeds == [0, None]
    assert isinstance(first, tuple) == (native.RAY >= (2, 3))
