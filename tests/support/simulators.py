"""The oracle's episodes, from simulators of each protocol and from agents that come back."""

import copy

import numpy as np
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.vector_env import VectorEnv

import rlshim
from tests.support import target_oracle as oracle
from tests.support.fixed_critic import Alone

COPIES = 3


def copies_of(config, count=COPIES):
    return [Alone(EnvContext(config, config.worker_index, vector_index=i)) for i in range(count)]


class RLlibsFiveValues(VectorEnv):
    """It writes all observations into one array."""

    def __init__(self, config):
        self.envs, self.seen = copies_of(config), np.zeros((COPIES, 3), np.float32)
        super().__init__(Alone.observation_space, self.envs[0].action_space, COPIES)

    def vector_reset(self, *, seeds=None, options=None):
        self.seen[:] = [env.reset()[0] for env in self.envs]
        return self.seen, [{}] * COPIES

    def reset_at(self, index=None, *, seed=None, options=None):
        self.seen[index] = self.envs[index].reset()[0]
        return self.seen[index], {}

    def vector_step(self, actions):
        self.seen[:], *rest = zip(*(env.step(a) for env, a in zip(self.envs, actions)))
        return self.seen, *map(list, rest)


class RLlibsFourValues(RLlibsFiveValues):
    def vector_reset(self):
        return super().vector_reset()[0]

    def reset_at(self, index=None):
        return super().reset_at(index)[0]

    def vector_step(self, actions):
        seen, rewards, terminateds, truncateds, _ = super().vector_step(actions)
        infos = [{"TimeLimit.truncated": flag} for flag in truncateds]
        return seen, rewards, np.logical_or(terminateds, truncateds), infos


class NextStep:
    """As gymnasium's VectorEnv, which the oldest releases do not install."""

    num_envs, single_observation_space = COPIES, Alone.observation_space
    metadata = {"autoreset_mode": "NextStep"}

    def __init__(self, config):
        self.envs, self.seen = copies_of(config), np.zeros((COPIES, 3), np.float32)
        self.single_action_space, self.ended = self.envs[0].action_space, np.zeros(COPIES, bool)

    def reset(self, *, seed=None, options=None):
        for i in np.flatnonzero((options or {}).get("reset_mask", [True] * COPIES)):
            self.seen[i], self.ended[i] = self.envs[i].reset()[0], False
        return self.seen, {}

    def step(self, actions):
        steps = [
            (env.reset()[0], 0.0, False, False) if has_ended else env.step(action)[:4]
            for env, action, has_ended in zip(self.envs, actions, self.ended)
        ]
        self.seen[:], rewards, terminateds, truncateds = map(np.array, zip(*steps))
        self.ended = terminateds | truncateds
        return self.seen, rewards, terminateds, truncateds, {}


class SameStep(NextStep):
    metadata = {"autoreset_mode": "SameStep"}

    def step(self, actions):
        *result, _ = super().step(actions)
        infos = {"final_obs": self.seen.copy(), "_final_obs": self.ended.copy()}
        self.reset(options={"reset_mask": self.ended})
        return *result, infos


class Disabled(NextStep):
    metadata = {"autoreset_mode": "Disabled"}

    def step(self, actions):
        assert not self.ended.any()
        return super().step(actions)


class AsGymnasium:
    metadata, render_mode = {}, None

    def __init__(self, env):
        from gymnasium import spaces

        self.reset, self.step, self.close, self.unwrapped = env.reset, env.step, env.close, self
        self.observation_space, self.action_space = spaces.Box(0, 1e6, (3,)), spaces.Discrete(2)


SIMULATORS = [RLlibsFiveValues, RLlibsFourValues, NextStep, SameStep, Disabled]


class Returning(rlshim.MultiAgentEnv):
    """Each of an agent's three lives is an episode of `Alone`. One agent pauses between them."""

    possible_agents = ["quick", "slow"]
    observation_space, action_space = Alone.observation_space, Alone.action_space

    def __init__(self, config):
        own = copy.copy(config)
        own["seed"] = config.get("seed", 0) + 5 * config.vector_index
        self.bodies = dict(zip(self.possible_agents, copies_of(own, 2)))
        self.action_space = self.bodies["slow"].action_space

    def reset(self, *, seed=None, options=None):
        self.left, self.pauses = dict.fromkeys(self.bodies, 2), {}
        return {agent: body.reset()[0] for agent, body in self.bodies.items()}, {}

    def step(self, actions):
        steps = {agent: self.bodies[agent].step(action) for agent, action in actions.items()}
        for agent in list(self.pauses):
            self.pauses[agent] -= 1
            if not self.pauses[agent]:
                del self.pauses[agent]
                steps[agent] = self.bodies[agent].reset()[0], 0.0, False, False, {}
        for agent, (_, _, terminated, truncated, _) in steps.items():
            if (terminated or truncated) and self.left[agent]:
                self.left[agent] -= 1
                self.pauses[agent] = 1 if agent == "quick" else 3
        columns = [{agent: step[i] for agent, step in steps.items()} for i in range(5)]
        is_over = not self.pauses and all(x[2] or x[3] for x in steps.values())
        columns[2]["__all__"], columns[3]["__all__"] = is_over, False
        return tuple(columns)


def assert_whole_life(rows, *, tells_endings_apart=True, horizon=99):
    """`rows` are the transition oracle's, of one episode of `Alone`."""
    episode = int(rows[0].obs[0])
    (life,) = oracle.Oracle(1, horizon=horizon).lives(episode)
    end = "terminated" if life.terminates or not tells_endings_apart else "truncated"
    assert [row.obs for row in rows] == [(episode, 0, t) for t in life.turns]
    assert [row.end for row in rows] == [None] * (life.end - 1) + [end]
    rewards = [oracle.reward(episode, 0, t + 1) for t in life.turns]
    np.testing.assert_allclose([row.reward for row in rows], rewards, atol=1e-6)
