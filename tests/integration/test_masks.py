"""An action mask is obeyed with no further code. The env raises on any masked move."""

import time

import numpy as np
import pytest

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim._files import weights_file
from rlshim.errors import EnvError, RlshimWarning, SpaceError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Walk, point
from tests.support.tasks import Masked, Plain

pytestmark = pytest.mark.usefixtures("local_ray")
LSTM = {"model": {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2}}
FILTER = {"observation_filter": "MeanStdFilter"}


def trains(algo):
    """Until three updates have had a finite loss."""
    losses = []
    for _ in range(200):
        losses += metrics(algo.train()).losses.values()
        if len(losses) >= 3:
            return all(np.isfinite(losses))
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("algorithm", "env_config", "settings"),
    [
        ("PPO", {}, {"evaluation_interval": 1, "evaluation_duration": 2}),
        ("PPO", {}, {**FILTER, **LSTM}),
        ("PPO", {"in_info": True, "sizes": [2, 3]}, {**FILTER, "model": {"vf_share_layers": True}}),
        ("PPO", {"key": "legal"}, {"action_mask_key": "legal", "network": Plain, **FILTER}),
        ("DQN", {}, {}),
        ("DQN", {"in_info": True, "sizes": [2, 3]}, {"dueling": False, "double_q": False}),
        ("DQN", {"in_info": True}, {"network": Plain}),
        ("APPO", {"in_info": True}, {"use_kl_loss": True}),
        ("APPO", {}, {"network": Plain}),
        ("IMPALA", {}, {}),
        ("SAC", {}, FILTER),
        ("SAC", {"in_info": True, "sizes": [2, 3]}, {}),
        ("IMPALA", {"in_info": True}, {"network": Plain}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_no_masked_move_is_played(algorithm, env_config, settings, stack):
    if (algorithm, stack) == ("SAC", "new") and native.RAY < (2, 49):
        pytest.skip("refused: SAC takes no choices here")
    with built(tiny(Masked, stack, algorithm, env_config=env_config, **settings)) as algo:
        assert plays_legally(algo, Masked(env_config))


def plays_legally(algo, env):
    actor = Actor(algo)
    for episode in range(20):
        seen, infos = env.reset()
        mask = infos["a"].get("action_mask")
        env.step({"a": actor.act(seen["a"], episode % 2, agent_id="a", action_mask=mask)})
    return trains(algo)


@pytest.mark.parametrize("in_info", [False, True])
def test_a_distribution_of_values_plays_no_masked_move(in_info, stack):
    with built(tiny(Masked, stack, "DQN", num_atoms=5, env_config={"in_info": in_info})) as algo:
        assert plays_legally(algo, Masked({"in_info": in_info}))


def test_an_algorithm_whose_model_rlshim_leaves_alone_plays_no_masked_move():
    configs.need("PG", "old")
    with built(tiny(Masked, "old", "PG")) as algo:
        algo.train()
        env, actor = Masked({}), Actor(algo)
        for _ in range(20):
            env.step({"a": actor.act(env.reset()[0]["a"], True)})
        assert metrics(algo.train()).episodes_this_iter


def test_sac_aims_at_an_entropy_that_the_mask_leaves_it(stack):
    if stack == "new" and native.RAY < (2, 49):
        pytest.skip("refused: SAC takes no choices here")
    config = tiny(
        Stuck, stack, "SAC", env_config={"first": {"action_mask": [0, 1]}, "mask": [0, 1]}
    )
    with built(config) as algo:
        assert trains(algo)
        holder = algo.get_policy().model if stack == "old" else configs.learner_of(algo)
        aim = holder.target_entropy if stack == "old" else holder.target_entropy["default_policy"]
    assert float(aim) == 0


class Nested(rlshim.MultiAgentEnv):
    """Its Dict is not in sorted order, and each mask allows one choice."""

    possible_agents = ["a"]

    def __init__(self, config):
        self.config = config
        parts = [("walk", spaces.Discrete(3, start=5)), ("aim", spaces.MultiDiscrete([2, 4]))]
        parts[1:1] = [("power", BOX)] if config["reals"] else []
        nest = (
            spaces.Dict if config["kind"] == "dict" else lambda x: spaces.Tuple([s for _, s in x])
        )
        self.action_space, self.observation_space = nest(parts), BOX
        if config["form"] == "observed":
            mask = spaces.Dict([("walk", spaces.MultiBinary(3)), ("aim", spaces.MultiBinary(6))])
            self.observation_space = spaces.Dict({"x": BOX, "action_mask": mask})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.integers([3, 2, 4])
        walk, *aim = (np.eye(n, dtype=np.int8)[i] for n, i in zip([3, 2, 4], self.legal))
        if self.config["form"] == "observed":
            return {"a": {"x": point(0), "action_mask": {"walk": walk, "aim": np.hstack(aim)}}}, {
                "a": {}
            }
        mask = {
            "flat": np.hstack([walk, *aim]),
            "nested": (walk, *[None] * self.config["reals"], aim),
        }
        return {"a": point(0)}, {"a": {"action_mask": mask[self.config["form"]]}}

    def step(self, actions):
        first, *_, last = actions["a"].values() if self.config["kind"] == "dict" else actions["a"]
        assert [first - 5, *last] == list(self.legal), "a masked move"
        return {}, {"a": 1.0}, {"__all__": True}, {}, {}


@pytest.mark.parametrize(
    ("algorithm", "kind", "form", "reals"),
    [
        ("PPO", "dict", "observed", True),
        ("PPO", "dict", "flat", False),
        ("PPO", "tuple", "nested", True),
        ("DQN", "dict", "observed", False),
    ],
)
def test_tuple_and_dict_actions_are_masked(algorithm, kind, form, reals, stack, tmp_path):
    configs.need("mixed_actions" if reals else algorithm, stack)
    env_config = {"kind": kind, "form": form, "reals": reals}
    with built(tiny(Nested, stack, algorithm, env_config=env_config)) as algo:
        assert plays_legally(algo, Nested(env_config))
        stored = Actor.load(rlshim.export_weights(algo, tmp_path / "weights"))
    env = Nested(env_config)
    for episode in range(20):
        seen, infos = env.reset()
        env.step(
            {"a": stored.act(seen["a"], episode % 2, action_mask=infos["a"].get("action_mask"))}
        )


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_an_actor_plays_neither_without_its_mask_nor_on_nan(algorithm, stack, tmp_path):
    with built(tiny(Masked, stack, algorithm, env_config={"in_info": True})) as algo:
        for actor in (Actor(algo), Actor.load(rlshim.export_weights(algo, tmp_path / "weights"))):
            with pytest.raises(SpaceError, match="trained with a mask, and got none"):
                actor.act(np.zeros(2))
            with pytest.raises(SpaceError, match="not finite"):
                actor.act(np.array([np.nan, 0]), action_mask=True)
            assert actor.act(np.zeros(2), action_mask=True) in range(4)


def test_weights_that_do_not_tell_of_a_mask_obey_the_one_in_the_observation(tmp_path):
    config = tiny(Masked, "old").environment(action_mask_key=None)
    with built(config) as algo:
        snapshots = weights_file.read(rlshim.export_weights(algo, tmp_path / "weights"))
    snapshots["shared_policy"].acting = None
    weights_file.write(tmp_path / "weights", snapshots)
    with pytest.warns(RlshimWarning, match="does not tell"):
        actor = Actor.load(tmp_path / "weights")
    masks = np.eye(4, dtype=np.int8)
    assert [actor.act({"x": np.zeros(2), "action_mask": mask}) for mask in masks] == [0, 1, 2, 3]


class Lenient(Masked):
    def step(self, actions):
        self.masks = [np.ones(4)]
        return super().step(actions)


@pytest.mark.parametrize("in_info", [False, True])
def test_what_was_saved_without_masking_restores_with_it(in_info, stack, tmp_path):
    config = tiny(Lenient, stack, env_config={"in_info": in_info}, **FILTER)
    with built(config.copy().environment(action_mask_key=None)) as before:
        before.train()
        path = rlshim.save(before, tmp_path)
    with built(config.environment(Masked)) as algo:
        rlshim.restore(algo, path)
        assert trains(algo)
        again = rlshim.from_checkpoint(rlshim.save(algo, tmp_path))
    with native.stopping(again):
        assert trains(again)


class Stuck(Walk):
    """Its mask is what the config says, from step `at` on."""

    def __init__(self, config):
        self.config = config

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], self.config.get("first", {"action_mask": [1, 1]})

    def step(self, action):
        return (*super().step(action)[:4], {"action_mask": self.config["mask"]})


@pytest.mark.parametrize(
    ("mask", "fault"), [([0, 0], "allows nothing"), ([1, 1, 1], "should have 2 entries")]
)
def test_a_bad_mask_is_reported_with_agent_and_step(mask, fault, stack):
    with built(tiny(Stuck, stack, env_config={"mask": mask})) as algo, pytest.raises(
        EnvError
    ) as failure:
        algo.train()
    assert f"Agent 'agent0', step 1 of Stuck: its action mask {fault}" in str(failure.value)
    wrong = spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(3)})
    with pytest.raises(EnvError, match="step 0: .* 3 entries for 2 actions"):
        tiny(type("Env", (Walk,), {"observation_space": wrong}), stack).to_native()


def test_a_mask_that_is_absent_at_reset_is_noticed_and_can_be_named(stack):
    config = tiny(Stuck, stack, env_config={"first": {}, "mask": [0, 1]})
    with built(config) as algo, pytest.raises(EnvError, match="action_mask_key='action_mask'"):
        algo.train()
    with built(config.environment(action_mask_key="action_mask")) as algo:
        assert set(Actor(algo).act_batch([np.zeros(2)] * 20, True, action_masks=[[0, 1]] * 20)) == {
            4
        }
