"""Codecs: they keep to the space, are inserted where needed, and what they encode trains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.utils.spaces.simplex import Simplex

from rlshim import Actor, adapt, metrics, spaces
from rlshim._check.values import random_action
from rlshim._codecs.actions import ActionLimits, action_codec
from rlshim._codecs.observations import flat_codec
from rlshim._codecs.specs import children_of
from rlshim._releases.profile import installed_profile
from rlshim.errors import RlshimError, SpaceError
from tests.support import native, oracle
from tests.support.configs import built, need, tiny
from tests.support.envs import BOX, TWO, Pair, case

Move, Attack = type("Move", (), {}), type("Attack", (), {})
SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (2, 1, 2)])
CHOICES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 5)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
    st.sampled_from(
        [spaces.MultiDiscrete([[2, 3], [1, 2]]), spaces.MultiDiscrete([2, 3], start=[4, -1])]
    ),
    st.builds(lambda shape: spaces.Box(-1, 2, shape, np.int32), SHAPES),
)
REALS = st.one_of(
    st.builds(lambda shape: spaces.Box(-1.0, 3.0, shape, np.float32), SHAPES),
    st.sampled_from([Simplex((3,)), spaces.Box(0, 10**6, (2,), np.int64)]),
)


def nested(leaves):
    def containers(parts):
        lists = st.lists(parts, min_size=1, max_size=2)
        keyed = [
            lists.map(lambda p, k=keys: spaces.Dict(list(zip(k, p))))
            for keys in ("za", (Move, Attack))
        ]
        return st.one_of(lists.map(spaces.Tuple), *keyed)

    return st.recursive(leaves, containers, max_leaves=3)


def flat(space, value):
    children = children_of(space)
    if children is None:
        return list(np.ravel(value))
    return [x for key, child in children.items() for x in flat(child, value[key])]


def inside(space, value):
    children = children_of(space)
    if children is not None:
        return len(value) == len(children) and all(inside(c, value[k]) for k, c in children.items())
    if isinstance(space, Simplex):
        return value.shape == space.shape and (value >= 0).all() and np.allclose(value.sum(-1), 1)
    return space.contains(value)


@given(space=nested(CHOICES | REALS), seed=st.integers(0, 99))
def test_a_flat_observation_is_gymnasiums(space, seed):
    codec, value = flat_codec(space), random_action(space, None, np.random.default_rng(seed))
    assert codec.space.contains(codec.convert(value))
    if "Simplex" not in repr(space):  # which is RLlib's
        np.testing.assert_allclose(codec.convert(value), spaces.flatten(space, value))


@given(
    drawn=st.one_of(
        st.tuples(nested(CHOICES | REALS), st.just(ActionLimits("any"))),
        st.tuples(nested(CHOICES) | nested(REALS), st.just(ActionLimits("flat", nested=False))),
        st.tuples(
            CHOICES, st.just(ActionLimits("DQN", multi_discrete=False, box=False, nested=False))
        ),
    ),
    seed=st.integers(0, 99),
)
def test_whatever_is_emitted_decodes_into_the_space_and_no_two_choices_alike(drawn, seed):
    (space, limits), rng = drawn, np.random.default_rng(seed)
    codec = action_codec(space, limits)

    def emitted(part):  # a Gaussian knows no bounds
        children = children_of(part)
        if children is None:
            is_real = isinstance(part, spaces.Box)
            return (
                np.float32(rng.normal(0, 5, part.shape))
                if is_real
                else random_action(part, None, rng)
            )
        parts = {key: emitted(child) for key, child in children.items()}
        return tuple(parts.values()) if isinstance(part, spaces.Tuple) else parts

    assert inside(space, codec.convert(emitted(codec.space)))
    pair = [random_action(codec.space, None, rng) for _ in range(2)]
    if "Box" not in repr(codec.space) and repr(pair[0]) != repr(pair[1]):
        assert repr(codec.convert(pair[0])) != repr(codec.convert(pair[1]))


def env_with(observation_space, action_space):
    class Env(Pair):
        def observe(self, agent):
            return random_action(observation_space, None, self.np_random)

        def step(self, actions):
            assert all(inside(action_space, action) for action in actions.values()), actions
            return super().step(actions)

    Env.observation_space, Env.action_space = observation_space, action_space
    return Env


@pytest.mark.parametrize(
    "name",
    [
        "int_box_action",
        "multibinary_action",
        "multidiscrete_obs",
        "nested_dict_obs",
        "per_agent_dict_spaces",
        "small_image_obs",
    ],
)
def test_case_trains_and_loses_nothing(name, stack, local_ray):
    module, env_class = case(name)
    env_class = oracle.recorded(env_class)
    config = tiny(env_class, stack)
    if name == "per_agent_dict_spaces":
        config.multi_agent(policies={"a", "b"})
    one_hot = name in ("multidiscrete_obs", "nested_dict_obs")
    with built(config) as algo:
        oracle.assert_nothing_lost(
            algo, stack, env_class, episodes=3, compare_observations=not one_hot
        )
        assert metrics(algo.train()).episode_return_mean == module.EPISODE_RETURN


PIXELS = spaces.Box(0, 255, (42, 42, 1), np.uint8)
ODD = {
    "ranks": (
        "PPO",
        spaces.Tuple([spaces.Box(0, 1, (2, 3)), spaces.Box(0, 1, ())]),
        spaces.Box(0, 1, (2, 2)),
    ),
    "classes": (
        "PPO",
        spaces.Discrete(3, start=2),
        spaces.Dict([(Move, spaces.Dict([(Attack, TWO)])), (Attack, TWO)]),
    ),
    "mixed": (
        "PPO",
        spaces.MultiBinary(3),
        spaces.Dict({"buy": Simplex((3,)), "go": spaces.MultiDiscrete([[2, 3]])}),
    ),
    "pixels": ("PPO", PIXELS, TWO),
    "switches": ("DQN", spaces.Tuple([BOX, TWO]), spaces.MultiBinary(2)),
    "shares": ("SAC", spaces.Dict({"x": BOX, "n": TWO}), Simplex((3,))),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_spaces_train_and_act(name, stack, local_ray):
    algorithm, observation_space, action_space = ODD[name]
    if name == "mixed":
        need("mixed_actions", stack)
    env_class = env_with(observation_space, action_space)
    with built(tiny(env_class, stack, algorithm)) as algo:
        figures = metrics(algo.train())
        assert (figures.episode_return_mean, list(figures.losses)) == (6, ["shared_policy"])
        for explore in (False, True):
            assert inside(action_space, Actor(algo).act(env_class().observe("a"), explore))


@pytest.mark.parametrize("network", [None, "rllib"])
def test_an_lstm_with_its_own_critic_trains_or_is_refused(network, stack, local_ray):
    model = {"use_lstm": True, "vf_share_layers": False, "lstm_cell_size": 4}
    config = tiny(Pair, stack, model_config=model, network=network)
    if network and (stack == "old" or native.RAY == (2, 10) or (2, 20) <= native.RAY < (2, 24)):
        with pytest.raises(RlshimError, match="vf_share_layers"):
            config.to_native()
    else:
        with built(config) as algo:
            assert metrics(algo.train()).episode_return_mean == 6


def test_one_recurrent_policy_beside_a_plain_one_trains_or_is_refused(stack, local_ray):
    own = {"model_config": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2}}
    config = tiny(Pair, stack, policies={"a": None, "b": own})
    if stack == "new" and not installed_profile().recurrence_per_policy:
        with pytest.raises(RlshimError, match="cannot have its own max_seq_len and use_lstm"):
            config.to_native()
    else:
        with built(config) as algo:
            assert set(metrics(algo.train()).losses) == {"a", "b"}


def test_codecs_are_inserted_only_where_needed_and_said(stack):
    nested_env = env_with(spaces.Dict({"x": BOX}), TWO)
    told = [
        note for note in tiny(nested_env, stack, network="rllib").adjustments if "encoded" in note
    ]
    assert len(told) == (stack == "new")
    assert not any("encoded" in note for note in tiny(Pair, stack).adjustments)
    own_model = tiny(
        env_with(spaces.Box(0, 1, (7, 7, 2)), TWO), "old", model={"custom_model": "mine"}
    )
    assert own_model.adjustments == []


def test_a_space_without_a_faithful_encoding_is_refused_with_its_path(stack):
    endless = spaces.Dict({"log": spaces.Tuple([TWO, spaces.Sequence(TWO)])})
    for role, env in (("observation", env_with(endless, TWO)), ("action", env_with(BOX, endless))):
        with pytest.raises(SpaceError, match=rf"{role} space\['log'\]\[1\] is Sequence"):
            tiny(env, stack).build_algo()


def test_adapt_flattens_on_request():
    env = env_with(
        spaces.Tuple([BOX, TWO]), spaces.Dict({"a1": TWO, "a2": spaces.MultiBinary(2)})
    )()
    view = adapt(adapt(env, flatten_observations=True), flatten_actions=True)
    assert view.env is env
    assert view.get_action_space("a") == spaces.MultiDiscrete([2, 2, 2])
    view.reset()
    assert view.step(dict.fromkeys("ab", np.array([1, 0, 1])))[0]["a"].shape == (4,)
