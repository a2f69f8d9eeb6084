"""Each algorithm learns the values that follow from an env's rules: `tox -m values`.

Rewards do not depend on actions, so the values are the same for any policy.
"""

import numpy as np
import pytest
import torch

import rlshim
from rlshim import metrics, spaces
from tests.support import configs, native
from tests.support.configs import built, tiny

pytestmark = pytest.mark.usefixtures("local_ray")
GAMMA, STATES = 0.7, np.eye(7, dtype=np.float32)
FOR_EVER, CORRIDOR = [1 / (1 - GAMMA)] * 3, [2 * GAMMA**2, 2 * GAMMA, 2]


class Treadmill(rlshim.Env):
    """A reward of 1 in each step, round three states, until a time limit."""

    observation_space, action_space = spaces.Box(0.0, 1.0, (7,), np.float32), spaces.Discrete(2)
    truth = FOR_EVER

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return STATES[0], {}

    def step(self, action):
        self.t += 1
        return STATES[self.t % 3], 1.0, False, self.t == 5, {}


class TreadmillAndCorridor(rlshim.MultiAgentEnv):
    """The second agent joins late, and terminates early with a reward of 2."""

    possible_agents = ["runner", "walker"]
    observation_space, action_space = Treadmill.observation_space, Treadmill.action_space
    truth = FOR_EVER + CORRIDOR

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"runner": STATES[0]}, {}

    def step(self, actions):
        self.t += 1
        seen, rewards = {"runner": STATES[self.t % 3]}, {"runner": 1.0}
        if self.t <= 4:
            seen["walker"], rewards["walker"] = STATES[2 + self.t], 2.0 * (self.t == 4)
        return (
            seen,
            rewards,
            {"walker": self.t == 4, "__all__": False},
            {"__all__": self.t == 5},
            {},
        )


class Table(rlshim.Network):
    def __init__(self, observation_space, num_outputs, q):
        super().__init__()
        self.q, self.worth = q, torch.nn.Parameter(torch.zeros(7))
        self.logits = torch.nn.Parameter(torch.zeros(num_outputs))

    def forward(self, obs):
        values, logits = obs @ self.worth, self.logits.expand(len(obs), -1)
        return (values[:, None] + 0 * logits, None) if self.q else (logits * 1.0, values)


def learnt_values(algo, stack, algorithm, policy_id):
    network = configs.network(algo, stack, policy_id)
    if algorithm != "SAC":
        return next(x for name, x in network.named_parameters() if name.endswith("worth")).tolist()
    obs, actions = torch.from_numpy(STATES), torch.zeros(7, 1)
    if stack == "new":
        return network.compute_q_values({"obs": obs, "actions": actions}).flatten().tolist()
    found = network.get_q_values(obs, actions)
    return (found[0] if isinstance(found, tuple) else found).flatten().tolist()


@pytest.mark.parametrize("env", [Treadmill, TreadmillAndCorridor])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA", "DQN", "SAC"])
def test_the_true_values_are_learnt(algorithm, env, stack):
    if algorithm == "SAC":
        env = type("Env", (env,), {"action_space": spaces.Box(-1.0, 1.0, (1,), np.float32)})
    config = tiny(
        env, stack, algorithm, gamma=GAMMA, lr=0.04, min_sample_timesteps_per_iteration=200
    )
    if algorithm == "SAC":  # with no temperature, its soft values are plain ones
        config.training(
            lr=0.004,
            actor_lr=1e-9,
            tau=0.5,
            initial_alpha=1e-9,
            model_config={"fcnet_hiddens": [16, 16]},
        )
        if stack == "new" and native.RAY >= (2, 55):  # its default critic has seven layers
            config.rl_module(model_config={"fusionnet_hiddens": [16], "fcnet_activation": "relu"})
    else:
        config.rl_module(network=Table, network_config={"q": algorithm == "DQN"})
    if algorithm in ("DQN", "SAC"):
        config.training(
            n_step=3, train_batch_size=32, target_network_update_freq=10, rollout_fragment_length=4
        )
    elif algorithm == "PPO":
        config.training(
            lambda_=0.9,
            rollout_fragment_length=8,
            train_batch_size=32,
            minibatch_size=32,
            num_epochs=4,
        )
    with built(config) as algo:
        policy_id = "shared_policy" if issubclass(env, rlshim.MultiAgentEnv) else "default_policy"
        while configs.updates_made(algo, stack, policy_id) < 300:
            assert metrics(algo.train()).env_steps_lifetime < 50_000
        values = learnt_values(algo, stack, algorithm, policy_id)[: len(env.truth)]
    print(f"{algorithm} on {stack} is off by {np.abs(np.subtract(values, env.truth)).max():.3f}")
    assert values == pytest.approx(env.truth, abs=0.3)


class RichTreadmill(Treadmill):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return (seen, 300 * reward, *rest)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_the_default_network_learns_values_near_1000(algorithm, shares, stack):
    config = tiny(RichTreadmill, stack, algorithm, gamma=GAMMA, lr=0.003)
    config.rl_module(model_config={"fcnet_hiddens": [32], "vf_share_layers": shares})
    if algorithm == "PPO":
        config.training(num_epochs=10)
    with built(config) as algo:
        while configs.updates_made(algo, stack, "default_policy") < 600:
            assert metrics(algo.train()).env_steps_lifetime < 100_000
        values = [rlshim.Actor(algo).predict(state).value for state in STATES[:3]]
    assert values == pytest.approx([1000] * 3, rel=0.03)
