"""Small PettingZoo AEC games."""

from pettingzoo import AECEnv

from tests.support.envs import BOX, TWO, point


class Turns(AECEnv):
    """a and b alternate, and each move pays both 1."""

    possible_agents, metadata = ["a", "b"], {}

    dones = property(lambda self: self.terminations)  # what early PettingZoo reads

    def observation_space(self, agent):
        return BOX

    def action_space(self, agent):
        return TWO

    def observe(self, agent):
        return point(0)

    def outcome(self, action):
        return {"a": 1.0, "b": 1.0}, self.moves == 50

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0.0), dict.fromkeys("ab", 0.0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self.agents.remove(mover)
            self.agent_selection = "b" if mover == "a" else "a"
            return
        self.moves += 1
        self._cumulative_rewards[mover] = 0.0
        self.rewards, over = self.outcome(action)
        self.terminations = dict.fromkeys("ab", over)
        self.agent_selection = "b" if mover == "a" else "a"
        self._accumulate_rewards()


class Fold(Turns):
    """Zero-sum. a may fold at once and lose 1; otherwise b moves, and a wins 1."""

    def outcome(self, action):
        if self.moves > 1:
            return {"a": 1.0, "b": -1.0}, True
        return ({"a": -1.0, "b": 1.0}, True) if action == 0 else ({"a": 0.0, "b": 0.0}, False)
