"""Two policies, an LSTM, a callback, evaluation, acting and Tune, on any Ray.

Run it as it is for the release's default API stack, or with `old` or `new` as its argument.
"""

import sys
import tempfile

import numpy as np
from ray.tune import grid_search

import rlshim
from rlshim import Actor, Callbacks, MultiAgentEnv, PPOConfig, metrics, spaces


class Recall(MultiAgentEnv):
    """The scout names a cue when it appears; the keeper must still know it three steps later."""

    possible_agents = ["scout", "keeper"]
    observation_space = spaces.Dict({"cue": spaces.Discrete(3), "clock": spaces.Box(0, 4, (1,))})
    action_space = spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.cue = 0, self.np_random.integers(1, 3)
        return self.observe(), {}

    def step(self, actions):
        self.t += 1
        answerer = {1: "scout", 4: "keeper"}.get(self.t)
        rewards = {answerer: float(actions[answerer] == self.cue)} if answerer else {}
        return self.observe(), rewards, {"__all__": self.t == 4}, {"__all__": False}, {}

    def observe(self):
        seen = {"cue": self.cue if self.t == 0 else 0, "clock": np.array([self.t], np.float32)}
        return dict.fromkeys(self.agents, seen)


class CountRecalls(Callbacks):
    def on_episode_end(self, *, episode, **kwargs):
        episode.log("recalled", episode.agent_returns["keeper"])


def main(stack=None):
    config = (
        PPOConfig()
        .environment(Recall)
        .env_runners(num_env_runners=0)
        .training(train_batch_size=128, minibatch_size=64, num_epochs=4, lr=0.01)
        .rl_module(
            model_config={
                "fcnet_hiddens": [16],
                "use_lstm": True,
                "lstm_cell_size": 16,
                "max_seq_len": 4,
            }
        )
        .multi_agent(
            policies={"scout": None, "keeper": {"lr": 0.02}},
            policy_mapping_fn=lambda agent_id: agent_id,
        )
        .evaluation(evaluation_interval=2, evaluation_duration=4)
        .callbacks(CountRecalls)
        .debugging(seed=0, log_level="ERROR")
    )
    if stack:
        config.api_stack(stack == "new", stack == "new")

    algo = config.build_algo()
    for _ in range(4):
        reported = metrics(algo.train())
        evaluated = reported.evaluation and reported.evaluation.episode_return_mean
        print(
            f"steps {reported.env_steps_lifetime}: return {reported.episode_return_mean:.2f}, "
            f"recalled {reported.custom['recalled']:.2f}, evaluation {evaluated}"
        )

    env, actors = Recall(), {agent: Actor(algo, agent) for agent in Recall.possible_agents}
    (observations, _), total = env.reset(seed=1), 0.0
    for _ in range(4):
        actions = {agent: actors[agent].act(seen) for agent, seen in observations.items()}
        observations, rewards, *_ = env.step(actions)
        total += sum(rewards.values())
    print(f"acted: return {total}")
    algo.stop()

    with tempfile.TemporaryDirectory() as folder:
        analysis = rlshim.tune(
            config.training(lr=grid_search([0.01, 0.001])).evaluation(evaluation_interval=None),
            stop={"env_steps_lifetime": 256},
            storage_path=folder,
            verbose=0,
        )
        for trial in analysis.trials:
            reported = metrics(trial.last_result)
            print(f"tuned: lr {trial.config['lr']}, steps {reported.env_steps_lifetime}")


if __name__ == "__main__":
    main(*sys.argv[1:])
