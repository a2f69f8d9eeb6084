"""Five reported set-ups, with small envs of our own. `tests/reported` uses the real packages."""

import importlib

import numpy as np
import pytest
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibMultiAgentEnv
from ray.rllib.utils.spaces.simplex import Simplex

from rlshim import (
    Actor,
    AlgorithmConfig,
    MultiAgentEnv,
    adapt,
    from_checkpoint,
    metrics,
    restore,
    spaces,
)
from rlshim._codecs.backports import gym
from rlshim._releases.members import owner_named
from rlshim.errors import UnsupportedError
from tests.support import native
from tests.support.configs import built, need, tiny
from tests.support.envs import BOX, TWO, Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")


def test_a_dict_space_without_mapping_methods_gets_them():
    class EarlyDict(gym.spaces.Dict):
        __len__ = values = items = None

    env = Walk()
    env.observation_space = EarlyDict({"doc": EarlyDict({"0": BOX, "1": BOX})})
    documents = adapt(env).observation_space["doc"]
    assert (len(documents), list(documents.values())) == (2, [BOX, BOX])


def test_slateq_exists_or_its_error_says_where_it_went():
    if native.RAY < (2, 9):
        assert AlgorithmConfig("slateq").algorithm == "SlateQ"
    else:
        with pytest.raises(UnsupportedError, match=r"rllib_contrib.*Use Ray 1\.11-2\.8"):
            AlgorithmConfig("SlateQ")


Move, Heading, Attack, Style, West = (
    type(n, (), {}) for n in ["Move", "Heading", "Attack", "Style", "West"]
)


def test_a_scripted_policy_with_partial_class_keyed_actions_plays_beside_a_learner(stack):
    class Arena(Pair):
        action_space = spaces.Dict(
            [(Move, spaces.Dict([(Heading, TWO)])), (Attack, spaces.Dict([(Style, TWO)]))]
        )

        def step(self, actions):
            assert actions["b"] == {Move: {Heading: West}, "saw": self.t}
            assert actions["a"][Move][Heading] in (0, 1) and actions["a"][Attack][Style] in (0, 1)
            return super().step(actions)

    def go_west(observation):
        return {Move: {Heading: West}, "saw": observation[0]}

    with built(tiny(Arena, stack, policies={"a": None, "b": go_west})) as algo:
        figures = metrics(algo.train())
        assert Actor(algo, "b").act(point(2)) == go_west(point(2))
    assert (figures.episode_return_mean, figures.policy_return_mean) == (6, {"a": 3, "b": 3})
    assert list(figures.losses) == ["a"]


def melting_pot_adapter(base):
    class Commons(base):
        def __init__(self, config):
            self.observation_space, self.action_space = BOX, TWO

        def reset(self):
            return {"player_0": point(0), "player_1": point(0)}

        def step(self, actions):
            rewards = {p: np.array(1.0 + 0 * actions[p]) for p in ("player_0", "player_1")}
            return self.reset(), rewards, {"__all__": True}, {}

    return Commons


def test_melting_pots_adapter_is_cured_by_the_import(stack):
    with native.ppo(melting_pot_adapter(MultiAgentEnv), stack) as algo:
        assert native.mean_return(algo.train()) == 2
    if native.RAY < (1, 13):
        with pytest.raises((AttributeError, ValueError), match="_agent_ids"):
            native.ppo(melting_pot_adapter(RLlibMultiAgentEnv), stack).__enter__()


class TwoSensors(Walk):
    observation_space = spaces.Dict({"left": BOX, "right": spaces.Tuple([BOX, TWO])})

    def reset(self, *, seed=None, options=None):
        return self.sense(super().reset(seed=seed)[0]), {}

    def step(self, action):
        observation, *rest = super().step(3 if self.action_space == BOX else action)
        return self.sense(observation), *rest

    def sense(self, observation):
        return {"left": observation, "right": (observation + 1, 1)}


def structured_dqn_or_sac(stack, algorithm, env=TwoSensors):
    """With a catalog whose encoder reads the Dict, and fails on anything else."""
    need(algorithm, "new")
    stock = importlib.import_module(f"ray.rllib.algorithms.{algorithm.lower()}")
    name = (
        "dqn_rainbow_catalog"
        if algorithm == "DQN" and native.RAY < (2, 41)
        else f"{algorithm.lower()}_catalog"
    )
    module = importlib.import_module(f"{stock.__name__}.{name}")
    base = next(
        cls for key, cls in vars(module).items() if key.startswith(algorithm) and "Catalog" in key
    )

    def join(encoder, arguments):
        seen = arguments[0]["obs"]
        assert (seen["right"][1] == 1).all() and torch.equal(seen["left"] + 1, seen["right"][0])
        return ({"obs": torch.cat([seen["left"], seen["right"][0]], -1)},)

    class Joining(base):
        @classmethod
        def _get_encoder_config(cls, observation_space, **kwargs):
            assert list(observation_space.keys()) == ["left", "right"]
            return super()._get_encoder_config(spaces.Box(0, 9, (4,)), **kwargs)

        def build_encoder(self, framework):
            encoder = super().build_encoder(framework)
            encoder.register_forward_pre_hook(join)
            return encoder

    spec = owner_named("RLModuleSpec")(catalog_class=Joining)
    return tiny(env, stack, algorithm, rl_module_spec=spec, n_step=2)


@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_new_stack_replay_with_the_users_structured_encoder(algorithm):
    env = type("Env", (TwoSensors,), {"action_space": BOX} if algorithm == "SAC" else {})
    with built(structured_dqn_or_sac("new", algorithm, env)) as algo:
        figures = [metrics(algo.train()) for _ in range(2)][-1]
        assert env.action_space.contains(Actor(algo).act(env().reset()[0]))
    assert (figures.episode_return_mean, list(figures.losses)) == (6, ["default_policy"])


class Shares(gym.Env):
    def __init__(self, config=None):
        self.observation_space, self.action_space = BOX, Simplex((3,))
        self.action_space.concentration = np.array([0.5, 2.0, 7.0])

    def reset(self, **kwargs):
        return (point(0), {}) if native.RAY >= (2, 3) else point(0)

    def step(self, action):
        return (
            (point(0), 1.0, True, False, {}) if native.RAY >= (2, 3) else (point(0), 1.0, True, {})
        )


def test_simplex_checkpoints_of_plain_rllib_restore(tmp_path):
    if native.RAY < (2, 1):
        pytest.skip("checkpoints hold no spaces before Ray 2.1")
    from ray.rllib.models import ModelCatalog
    from ray.rllib.models.torch.torch_action_dist import TorchDirichlet
    from ray.rllib.policy.policy import Policy

    ModelCatalog.register_custom_action_dist("dirichlet", TorchDirichlet)
    settings = {"multi": False, "model": {"custom_action_dist": "dirichlet"}, "kl_coeff": 0.0}
    constructor = Simplex.__init__
    with native.ppo(Shares, "old", **settings) as source, native.ppo(
        Shares, "old", **settings
    ) as target:
        source.save(str(tmp_path))
        (policy_folder,) = tmp_path.rglob("default_policy")
        if native.RAY < (2, 38):
            with pytest.raises(AssertionError, match=r"\(3,\) vs \(\)"):
                Policy.from_checkpoint(str(policy_folder))
        restore(target, tmp_path)
        with native.stopping(from_checkpoint(tmp_path)) as rebuilt:
            policies = [
                target.get_policy(),
                rebuilt.get_policy(),
                from_checkpoint(tmp_path, "default_policy"),
            ]
        saved = source.get_policy().get_weights()
    for policy in policies:
        assert list(policy.action_space.concentration) == [0.5, 2.0, 7.0]
        assert all((policy.get_weights()[name] == value).all() for name, value in saved.items())
    assert Simplex.__init__ is constructor
