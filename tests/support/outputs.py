"""What a network computes for fixed inputs, read from RLlib's own objects."""

import numpy as np
import torch

from rlshim import spaces
from tests.support import configs
from tests.support.envs import BOX, Pair, point


class Mixed(Pair):
    """Dict observations in an unsorted order, and rewards that depend on the action."""

    observation_space = spaces.Dict([("turn", spaces.Discrete(4)), ("place", BOX)])
    action_space = spaces.Discrete(3)

    def observe(self, agent):
        return {"turn": self.t, "place": point(self.t + (agent == "b"))}

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {agent: float(np.sum(x)) for agent, x in actions.items()}, *rest


class Steering(Mixed):
    action_space = spaces.Box(-2.0, 2.0, (2,), np.float32)


class FlatSteering(Steering):
    """The old stack's SAC has an MLP for a Box only."""

    observation_space = spaces.Box(0.0, 9.0, (6,), np.float32)

    def observe(self, agent):
        return np.full(6, self.t, np.float32)


OBSERVATIONS = [{"turn": t % 4, "place": np.float32([t, 9 - t])} for t in range(8)]
FLAT = torch.tensor([[*np.eye(4)[o["turn"]], *o["place"]] for o in OBSERVATIONS]).float()


def outputs(algo, stack, policy_id, algorithm="PPO"):
    """The action distribution's inputs and the values, or for DQN the Q values, as one array."""
    network = configs.network(algo, stack, policy_id)
    with torch.no_grad():
        parts = _READERS[stack, algorithm if algorithm in ("DQN", "SAC") else "PPO"](network)
    return np.hstack([part.numpy().reshape(len(FLAT), -1) for part in parts])


def _dueling(advantages, value):
    return [advantages + value - advantages.mean(1, keepdim=True)]


def _old_dqn(model):
    features = model({"obs": FLAT})[0]
    scores = model.get_q_value_distributions(features)[0]
    return _dueling(scores, model.get_state_value(features)) if model.dueling else [scores]


def _old_sac(model):
    inputs = {"obs": FLAT}
    critic = model.q_net({"obs": torch.cat([FLAT, FLAT[:, :2]], -1)})[0]
    return model.action_model(inputs)[0], critic


def _new_ppo(module):
    encoded = module.encoder({"obs": FLAT})["encoder_out"]
    return module.pi(encoded["actor"]), module.vf(encoded["critic"])


def _new_dqn(module):
    features = module.encoder({"obs": FLAT})["encoder_out"]
    scores = module.af(features)
    return _dueling(scores, module.vf(features)) if module.uses_dueling else [scores]


def _new_sac(module):
    critic = module.qf_encoder({"obs": torch.cat([FLAT, FLAT[:, :2]], -1)})["encoder_out"]
    return module.pi(module.pi_encoder({"obs": FLAT})["encoder_out"]), module.qf(critic)


_READERS = {
    ("old", "PPO"): lambda model: (model({"obs": FLAT})[0], model.value_function()),
    ("old", "DQN"): _old_dqn,
    ("old", "SAC"): _old_sac,
    ("new", "PPO"): _new_ppo,
    ("new", "DQN"): _new_dqn,
    ("new", "SAC"): _new_sac,
}


def sampler_weights(sampler, stack, policy_id):
    """One number that changes with any weight."""
    model = sampler.policy_map[policy_id].model if stack == "old" else sampler.module[policy_id]
    return float(sum(parameter.double().sum() for parameter in model.parameters()))
