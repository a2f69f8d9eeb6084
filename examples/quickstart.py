"""Two agents learn to name the colour that both are shown. The best return is 20."""

import numpy as np

from rlshim import MultiAgentEnv, PPOConfig, metrics, spaces


class NameTheColour(MultiAgentEnv):
    possible_agents = ["left", "right"]
    observation_space = spaces.Box(0.0, 1.0, (3,), np.float32)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show_colour(), {}

    def step(self, actions):
        rewards = {agent: float(action == self.colour) for agent, action in actions.items()}
        self.round += 1
        return self.show_colour(), rewards, {"__all__": self.round == 10}, {"__all__": False}, {}

    def show_colour(self):
        self.colour = self.np_random.integers(3)
        return dict.fromkeys(self.agents, np.eye(3)[self.colour])


def main():
    algo = (
        PPOConfig()
        .environment(NameTheColour)
        .env_runners(num_env_runners=0)
        .training(train_batch_size=200, minibatch_size=50, num_epochs=4, lr=0.01, gamma=0.5)
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda agent_id: "shared")
        .debugging(seed=0, log_level="ERROR")
        .build_algo()
    )
    for iteration in range(1, 9):
        print(f"iteration {iteration}: return {metrics(algo.train()).episode_return_mean:.1f}")
    algo.stop()


if __name__ == "__main__":
    main()
