"""A built algorithm of the old stack, whose local worker also learns."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from rlshim.releases.results import STEPS
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Algorithm, Inference, Stack
from rlshim.stacks.optimizers import unwrap_scalars

_Result = TypeVar("_Result")


class OldAlgorithm(Stack):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(self.local_sampler(algo).policy_map.keys())

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return algo.get_policy(policy_id)

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim.stacks.old.inference import PolicyInference

        return PolicyInference(self.local_sampler(algo), policy_id)

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Any], _Result]
    ) -> list[_Result]:
        return [function(algo.get_policy(policy_id).model)]

    def steps_sampled(self, algo: Algorithm) -> int | None:
        return getattr(algo, "_counters", {}).get(STEPS) or algo._timesteps_total

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return reported  # it steps the env ahead of its own count, which is right

    def resume(self, algo: Algorithm, iteration: int | None, steps: int | None) -> None:
        super().resume(algo, iteration, steps)
        if steps and PROFILE.restore_drops_counters:
            algo._counters[STEPS] = steps
        for policy_id in self.policy_ids(algo):
            for optimizer in getattr(algo.get_policy(policy_id), "_optimizers", ()):
                unwrap_scalars(optimizer)

    def missing_losses(self, algo: Algorithm) -> dict[str, float]:
        losses = {}
        for policy_id in self.policy_ids(algo):
            towers = getattr(algo.get_policy(policy_id), "model_gpu_towers", ())
            stats = getattr(towers[0], "tower_stats", {}) if towers else {}
            loss = stats.get("total_loss", getattr(stats.get("q_loss"), "loss", None))
            if loss is not None:
                losses[policy_id] = float(loss.detach())
        return losses
