"""EnvRunners that return their whole share of a PPO batch from one call.

Ray 2.10 samples once, whatever the batch size. Later releases sample until the batch is full, but
some then take the successive step counts for those of parallel runners, and miscount.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner


class _FullBatch:
    config: Any

    def sample(self, **options: Any) -> list[Any]:
        sample, config = super().sample, self.config  # type: ignore[misc]
        episodes = sample(**options)
        if config.in_evaluation or options.get("num_timesteps") or options.get("num_episodes"):
            return episodes
        share = config.total_train_batch_size / max(config["num_workers"], 1)
        counts = "agent_steps" if config.count_steps_by == "agent_steps" else "env_steps"
        steps = sum(getattr(episode, counts)() for episode in episodes)
        while steps < share:
            more = sample(**options)
            steps += sum(getattr(episode, counts)() for episode in more)
            episodes += more
        return episodes


class FullBatchMultiAgentRunner(_FullBatch, MultiAgentEnvRunner):
    pass


class FullBatchSingleAgentRunner(_FullBatch, SingleAgentEnvRunner):
    pass
