"""Tasks that only one feature can solve, and networks for them."""

import numpy as np
import torch

import rlshim
from rlshim import spaces

SIGNAL = spaces.Box(-1.0, 1.0, (2,), np.float32)


class Masked(rlshim.MultiAgentEnv):
    """It raises on a masked move. Action 0 is always allowed, and the last mask allows nothing."""

    possible_agents = ["a", "b"]

    def __init__(self, config):
        self.in_info, self.key = config.get("in_info"), config.get("key", "action_mask")
        self.sizes = config.get("sizes", [4])
        mask = spaces.Box(0, 1, (sum(self.sizes),), np.int8)
        self.observation_space = (
            SIGNAL if self.in_info else spaces.Dict({"x": SIGNAL, self.key: mask})
        )
        self.action_space = (
            spaces.MultiDiscrete(self.sizes) if self.sizes[1:] else spaces.Discrete(4)
        )

    def show(self, agents):
        masks = [np.int8([1, *self.np_random.integers(2, size=size - 1)]) for size in self.sizes]
        self.masks = masks if self.t < 4 else [0 * mask for mask in masks]
        x, mask = np.float32([self.t / 4, 0]), {self.key: np.concatenate(self.masks)}
        seen, info = (x, mask) if self.in_info else ({"x": x, **mask}, {})
        return dict.fromkeys(agents, seen), dict.fromkeys(agents, info)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show("a")

    def step(self, actions):
        ((agent, action),) = actions.items()
        assert all(mask[pick] for mask, pick in zip(self.masks, np.ravel(action))), "a masked move"
        self.t += 1
        seen, infos = self.show("ab" if self.t == 4 else "ab"[self.t % 2])
        return seen, {agent: float(np.sum(action))}, {"__all__": self.t == 4}, {}, infos


class Recall(rlshim.MultiAgentEnv):
    """Agents take turns. Each sees a cue in its first turn, and is paid for naming it in its second."""

    possible_agents, action_space = ["a", "b"], spaces.Discrete(2)
    observation_space = spaces.Dict({"cue": spaces.Discrete(3)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cues = 0, self.np_random.integers(2, size=2)
        return {"a": {"cue": self.cues[0]}}, {}

    def step(self, actions):
        ((agent, action),) = actions.items()
        pay = float(self.t >= 2 and action == self.cues[self.t % 2])
        self.t += 1
        seen = {"ab"[self.t % 2]: {"cue": self.cues[1] if self.t == 1 else 2}}
        return seen, {agent: pay}, {"__all__": self.t == 4}, {}, {}


class Secret(rlshim.MultiAgentEnv):
    """a is paid a number that b alone sees."""

    possible_agents, observation_space, action_space = ["a", "b"], SIGNAL, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret = float(self.np_random.choice([-1, 1]))
        return {"a": np.zeros(2, np.float32), "b": np.float32([self.secret, 1])}, {}

    def step(self, actions):
        return {}, {"a": self.secret, "b": 0.0}, {"__all__": True}, {}, {}


class SecretInState(Secret):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"a": np.zeros(2, np.float32), "b": np.float32([0, 1])}, {}

    def state(self):
        return np.array([self.secret])


def as_vector(obs):
    parts = obs.values() if isinstance(obs, dict) else [obs]
    return torch.cat(
        [part.float() if part.ndim > 1 else part.float()[:, None] for part in parts], -1
    )


class Plain(rlshim.Network):
    def __init__(self, observation_space, num_outputs, state_size, width=8):
        super().__init__()
        parts = getattr(observation_space, "spaces", {"": observation_space}).values()
        size = sum((*part.shape, 1)[0] for part in parts)
        self.body = torch.nn.Sequential(torch.nn.Linear(size, width), torch.nn.Tanh())
        self.pi, self.vf = torch.nn.Linear(width, num_outputs), torch.nn.Linear(width, 1)
        self.critic = torch.nn.Sequential(
            torch.nn.Linear(size + state_size, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        )

    def forward(self, obs):
        hidden = self.body(as_vector(obs))
        return self.pi(hidden), self.vf(hidden)[..., 0]

    def central_value(self, obs, global_state):
        return self.critic(torch.cat([as_vector(obs), global_state], -1))[..., 0]


class Remembering(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.embed, self.gru = torch.nn.Embedding(3, 8), torch.nn.GRU(8, 8, batch_first=True)
        self.out = torch.nn.Linear(8, num_outputs + 1)

    def initial_state(self):
        return {"h": torch.zeros(8)}

    def forward(self, obs, state):
        hidden, last = self.gru(self.embed(obs["cue"]), state["h"][None].contiguous())
        out = self.out(hidden)
        return out[..., 1:], out[..., 0], {"h": last[0]}
