"""A built algorithm of the new stack, with its learners."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from rlshim.releases.classes import member_name
from rlshim.releases.results import LIFETIME_STEPS, SAMPLING
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Algorithm, Inference, Stack
from rlshim.stacks.new.sampler import modules_in
from rlshim.stacks.optimizers import unwrap_scalars

_Result = TypeVar("_Result")


class NewAlgorithm(Stack):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(modules_in(self.local_sampler(algo).module))

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return modules_in(self.local_sampler(algo).module)[policy_id]

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim.stacks.new.inference import ModuleInference

        return ModuleInference(self, self.local_sampler(algo), policy_id)

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Any], _Result]
    ) -> list[_Result]:
        return _each_learner(algo, lambda learner: function(modules_in(learner.module)[policy_id]))

    def steps_sampled(self, algo: Algorithm) -> int | None:
        return None  # its checkpoints have the count

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return counted  # several releases miscount

    def resume(self, algo: Algorithm, iteration: int | None, steps: int | None) -> None:
        super().resume(algo, iteration, steps)
        _each_learner(algo, _unwrap_optimizers)
        if PROFILE.restore_miscounts_steps:
            self._settle_step_count(algo)

    def _settle_step_count(self, algo: Algorithm) -> None:
        """Schedules read this count. Let the samplers report theirs now, and then undo the sum."""
        log, key = algo.metrics, (SAMPLING[0], LIFETIME_STEPS)
        saved = log.peek(key, default=0)
        if saved:
            self.group(algo).sync_env_runner_states(config=algo.config, env_steps_sampled=saved)
            reports = self.on_samplers(algo, lambda sampler: sampler.get_metrics())
            counts = [{LIFETIME_STEPS: r[LIFETIME_STEPS]} for r in reports if LIFETIME_STEPS in r]
            getattr(log, member_name(PROFILE, "aggregate_metrics"))(counts, key=key[0])
            log.log_value(key, saved - log.peek(key), reduce="sum")


def _unwrap_optimizers(learner: Any) -> None:
    for optimizer in learner._named_optimizers.values():
        unwrap_scalars(optimizer)


def _each_learner(algo: Algorithm, function: Callable[[Any], _Result]) -> list[_Result]:
    group = algo.learner_group
    if group.is_local:
        return [function(group._learner)]
    results = [answer.get() for answer in group.foreach_learner(function)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
