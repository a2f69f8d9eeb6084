"""An old project's env, model, callbacks and config. It knows nothing of rlshim."""

import importlib

import numpy as np
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

from tests.support import native

FIVE_VALUES = native.RAY >= (2, 3)
spaces = importlib.import_module("gymnasium.spaces" if FIVE_VALUES else "gym.spaces")
SEEN, FLAT = {"kind": 1, "place": np.float32([0.5])}, np.float32([0, 1, 0.5])


class Market(MultiAgentEnv):
    """Two agents order goods for four steps."""

    def __init__(self, config):
        self.env, self.size, self._agent_ids = "the simulator", config["size"], {"a", "b"}
        place = spaces.Box(0, 1, (1,), np.float32)
        self.observation_space = spaces.Dict({"kind": spaces.Discrete(2), "place": place})
        self.action_space = spaces.Box(0, 100, (1,), np.float32)
        super().__init__()

    def seen(self):
        return {a: {"kind": i, "place": np.float32([self.t / 4])} for i, a in enumerate("ab")}

    def reset(self, **ignored):
        self.t = 0
        return (self.seen(), {}) if FIVE_VALUES else self.seen()

    def step(self, actions):
        self.t += 1
        rewards = {agent: float(action[0]) / 100 for agent, action in actions.items()}
        dones, infos = dict.fromkeys([*"ab", "__all__"], self.t == 4), {"a": {"t": self.t}, "b": {}}
        flags = (dones, {"__all__": False}) if FIVE_VALUES else (dones,)
        return (self.seen(), rewards, *flags, infos)


class Linear(TorchModelV2, torch.nn.Module):
    def __init__(self, seen, actions, outputs, config, name):
        TorchModelV2.__init__(self, seen, actions, outputs, config, name)
        torch.nn.Module.__init__(self)
        self.layer = torch.nn.Linear(3, outputs + 1)
        self.layer.weight.data = torch.linspace(-0.4, 0.4, 9).reshape(3, 3)
        self.layer.bias.data = torch.tensor([0.1, 0.2, -0.3])

    def forward(self, inputs, state, lengths):
        self.out = self.layer(inputs["obs_flat"].float())
        return self.out[:, 1:], state

    def value_function(self):
        return self.out[:, 0]


def by_agent(agent_id, *args, **kwargs):
    return "p" if agent_id == "a" else "q"


def config(callbacks):
    """Nothing is drawn, and nothing is learnt, so each release gives the same numbers."""
    from ray.rllib.policy.policy import PolicySpec

    policies = {name: PolicySpec() for name in "pq"}
    return {
        **{"env": Market, "env_config": {"size": 3}, "framework": "torch", "explore": False},
        **{"num_workers": 0, "rollout_fragment_length": 8, "train_batch_size": 8},
        **{"sgd_minibatch_size": 8, "num_sgd_iter": 1, "lr": 1e-20, "entropy_coeff": 0.25},
        **{"model": {"custom_model": Linear}, "callbacks": callbacks, "log_level": "ERROR"},
        **{"evaluation_interval": 100, "evaluation_duration": 1},
        "multiagent": {
            **{"policies": policies, "policy_mapping_fn": by_agent},
            "policies_to_train": ["p"],
        },
    }
