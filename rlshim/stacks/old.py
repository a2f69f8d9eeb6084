"""The old API stack: Policy and RolloutWorker."""

from __future__ import annotations

from typing import Any

from rlshim.stacks.base import Brain, Stack


class OldStack(Stack):
    name = "old"
    silent_hooks = ("on_environment_created",)

    def envs_of(self, sampler: Any) -> list[Any]:
        return list(sampler.async_env.get_sub_environments()) if sampler.async_env else []

    def episode_id(self, episode: Any) -> Any:
        return episode.episode_id

    def policy_of(self, episode: Any, agent: Any) -> str:
        return episode.policy_for(agent)

    def policy_ids(self, algo: Any) -> list[str]:
        return list(self.local_sampler(algo).policy_map.keys())

    def brain(self, algo: Any, policy_id: str) -> Brain:
        from rlshim.stacks.old_brain import PolicyBrain

        return PolicyBrain(self.local_sampler(algo), policy_id)

    def missing_losses(self, algo: Any) -> dict[str, float]:
        losses = {}
        for policy_id in self.policy_ids(algo):
            towers = getattr(algo.get_policy(policy_id), "model_gpu_towers", ())
            q_loss = getattr(towers[0], "tower_stats", {}).get("q_loss") if towers else None
            if hasattr(q_loss, "loss"):  # DQN's
                losses[policy_id] = float(q_loss.loss.detach())  # type: ignore[union-attr]
        return losses
