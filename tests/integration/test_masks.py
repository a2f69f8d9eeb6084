"""An action mask is obeyed with no further code. The env raises on any masked move."""

import time

import numpy as np
import pytest

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim.errors import ConfigWarning, DataLossWarning, EnvError
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Walk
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
        ("APPO", {"in_info": True}, {"use_kl_loss": native.RAY >= (1, 12)}),
        ("APPO", {}, {"network": Plain}),
        ("IMPALA", {}, {}),
        ("IMPALA", {"in_info": True}, {"network": Plain}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_no_masked_move_is_played(algorithm, env_config, settings, stack):
    with built(tiny(Masked, stack, algorithm, env_config=env_config, **settings)) as algo:
        assert trains(algo)
        actor, env = Actor(algo), Masked(env_config)
        for episode in range(20):
            seen, infos = env.reset()
            mask = infos["a"].get("action_mask")
            env.step({"a": actor.act(seen["a"], episode % 2, agent_id="a", action_mask=mask)})


def test_a_distribution_of_values_is_masked_or_said_not_to_be(stack):
    config = tiny(Masked, stack, "DQN", num_atoms=5)
    if stack == "new":
        with pytest.warns(ConfigWarning, match="does not obey 'action_mask'"):
            config.to_native()
    else:
        with built(config) as algo:
            assert trains(algo)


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
        Exception
    ) as failure:
        algo.train()
    assert f"Agent 'agent0', step 1 of Stuck: its action mask {fault}" in str(
        failure.value.__cause__ or failure.value
    )
    wrong = spaces.Dict({"x": BOX, "action_mask": spaces.MultiBinary(3)})
    with pytest.raises(EnvError, match="step 0: .* 3 entries for 2 actions"):
        tiny(type("Env", (Walk,), {"observation_space": wrong}), stack).to_native()


def test_a_mask_that_is_absent_at_reset_is_noticed_and_can_be_named(stack):
    config = tiny(Stuck, stack, env_config={"first": {}, "mask": [0, 1]})
    with built(config) as algo, pytest.warns(
        DataLossWarning, match="action_mask_key='action_mask'"
    ):
        algo.train()
    with built(config.environment(action_mask_key="action_mask")) as algo:
        assert set(Actor(algo).act_batch([np.zeros(2)] * 20, True, action_masks=[[0, 1]] * 20)) == {
            4
        }
