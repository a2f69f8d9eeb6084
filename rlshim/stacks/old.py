"""The old API stack: Policy and RolloutWorker."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from rlshim.releases.installed import installed_profile
from rlshim.stacks.base import Brain, Row, Stack, unwrap_scalars

_PROFILE = installed_profile()
_STEPS = "num_env_steps_sampled"


class OldStack(Stack):
    name = "old"
    silent_hooks = ("on_environment_created",)

    def envs_of(self, sampler: Any) -> list[Any]:
        envs = sampler.async_env.get_sub_environments() if sampler.async_env else []
        return [getattr(env, "unwrapped", env) for env in envs]  # RLlib wraps Atari games

    def episode_id(self, episode: Any) -> Any:
        return episode.episode_id

    def policy_of(self, sampler: Any, episode: Any, agent: Any) -> str:
        return episode.policy_for(agent)

    def policy_ids(self, algo: Any) -> list[str]:
        return list(self.local_sampler(algo).policy_map.keys())

    def brain(self, algo: Any, policy_id: str) -> Brain:
        from rlshim.stacks.old_brain import PolicyBrain

        return PolicyBrain(self.local_sampler(algo), policy_id)

    def spaces(self, sampler: Any, policy_id: str) -> tuple[Any, Any, bool]:
        policy = sampler.policy_map[policy_id]
        flat = policy.observation_space
        return getattr(flat, "original_space", flat), policy.action_space, False

    def filters(self, sampler: Any, policy_id: str) -> dict[Any, Any]:
        found = sampler.filters.get(policy_id)
        return {} if found is None or type(found).__name__ == "NoFilter" else {None: found}

    def sampler_networks(self, sampler: Any, policy_id: str) -> list[Any]:
        policy = sampler.policy_map[policy_id]
        targets = getattr(policy, "target_models", {}).values()
        return [getattr(policy, "model", None), *getattr(policy, "model_gpu_towers", ()), *targets]

    def on_learners(self, algo: Any, policy_id: str, function: Callable[[Any], Any]) -> list[Any]:
        return [function(algo.get_policy(policy_id).model)]

    def steps_sampled(self, algo: Any) -> int | None:
        return getattr(algo, "_counters", {}).get(_STEPS) or algo._timesteps_total

    def resume(self, algo: Any, iteration: int | None, steps: int | None) -> None:
        super().resume(algo, iteration, steps)
        if steps and _PROFILE.restore_drops_counters:
            algo._counters[_STEPS] = steps
        for policy_id in self.policy_ids(algo):
            for optimizer in getattr(algo.get_policy(policy_id), "_optimizers", ()):
                unwrap_scalars(optimizer)

    def missing_losses(self, algo: Any) -> dict[str, float]:
        losses = {}
        for policy_id in self.policy_ids(algo):
            towers = getattr(algo.get_policy(policy_id), "model_gpu_towers", ())
            stats = getattr(towers[0], "tower_stats", {}) if towers else {}
            loss = stats.get("total_loss", getattr(stats.get("q_loss"), "loss", None))
            if loss is not None:
                losses[policy_id] = float(loss.detach())
        return losses

    def sample_rows(self, sampler: Any) -> Iterator[Row]:
        batch = sampler.sample()
        for part in getattr(batch, "policy_batches", {None: batch}).values():
            flags = ("terminateds", "truncateds") if _PROFILE.five_value_step else ("dones",)
            for i, reward in enumerate(part["rewards"]):
                ends = any(part[flag][i] for flag in flags)
                yield Row(str(part["eps_id"][i]), int(part["agent_index"][i]), float(reward), ends)
