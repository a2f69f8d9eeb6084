"""EnvRunners that return their whole share of a train batch from one call.

Ray 2.10 samples once, whatever the batch size. Later releases sample until the batch is full, but
some then take the successive step counts for those of parallel runners, and miscount.
"""

from __future__ import annotations

import time
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlshim._releases.members import has
from rlshim._releases.rllib_names import AGENT_STEPS, STEPS
from rlshim._settings.context import PROFILE
from rlshim._stacks.runners import remote_runner_count
from rlshim._storing import stored
from rlshim._types import RLlibConfig


class _FullBatch:
    """If RLlib would give up waiting, it returns a part, and reports nothing until the rest."""

    config: RLlibConfig
    _steps_of_share = 0  # returned so far, of a share that is not whole yet

    def sample(self, **options: Any) -> list[Any]:
        started = time.monotonic()
        sample, config = super().sample, self.config  # type: ignore[misc]
        episodes = more = sample(**options)
        if config.in_evaluation or options.get("num_timesteps") or options.get("num_episodes"):
            return episodes
        share = config.total_train_batch_size / max(remote_runner_count(config), 1)
        counts = "agent_steps" if config.count_steps_by == "agent_steps" else "env_steps"
        has_timeout = has("AlgorithmConfig.sample_timeout_s") and remote_runner_count(config)
        timeout = config.sample_timeout_s if has_timeout else None
        while True:
            self._steps_of_share += sum(getattr(episode, counts)() for episode in more)
            if self._steps_of_share >= share:
                self._steps_of_share = 0
                return episodes
            if timeout and time.monotonic() - started > timeout / 3:
                return episodes
            more = sample(**options)
            episodes += more

    def get_metrics(self) -> object:
        if not self._steps_of_share:
            return super().get_metrics()  # type: ignore[misc]
        from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

        nothing = MetricsLogger()
        nothing.log_value(STEPS, 0, reduce="sum", clear_on_reduce=True)
        return {**nothing.reduce(), AGENT_STEPS: {}}


@stored
class FullBatchMultiAgentRunner(_FullBatch, MultiAgentEnvRunner):
    def sample(self, **options: Any) -> list[Any]:
        episodes = super().sample(**options)
        if PROFILE.multi_agent_lacks_sample_end:
            self._callbacks.on_sample_end(env_runner=self, samples=episodes)
        return episodes


@stored
class FullBatchSingleAgentRunner(_FullBatch, SingleAgentEnvRunner):
    pass
