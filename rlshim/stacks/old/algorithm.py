"""A built algorithm of the old stack, whose local worker also learns."""

from __future__ import annotations

import functools
import weakref
from types import SimpleNamespace
from typing import Any, Callable, TypeVar

from rlshim.releases.results import STEPS
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Algorithm, Inference, Sampler, Stack
from rlshim.stacks.journal import journal_of
from rlshim.stacks.mixing import add_mixin, algorithm_of
from rlshim.stacks.optimizers import unwrap_scalars
from rlshim.stacks.pacing import pace_updates

_Result = TypeVar("_Result")


class OldAlgorithm(Stack):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(self.local_sampler(algo).policy_map.keys())

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return algo.get_policy(policy_id)

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim.stacks.old.inference import PolicyInference

        return PolicyInference(self.local_sampler(algo), policy_id)

    def detached_inference(self, policy: Any, config: Any, filters: dict[Any, Any]) -> Inference:
        from rlshim.stacks.old.inference import PolicyInference

        return PolicyInference(
            SimpleNamespace(policy_map={"": policy}, filters={"": filters.get(None)}), ""
        )

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Any], _Result]
    ) -> list[_Result]:
        return [function(algo.get_policy(policy_id).model)]

    def steps_sampled(self, algo: Algorithm) -> int | None:
        return getattr(algo, "_counters", {}).get(STEPS) or algo._timesteps_total

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return reported  # it steps the env ahead of its own count, which is right

    def resume(self, algo: Algorithm, iteration: int | None, steps: int | None) -> None:
        if steps and PROFILE.restore_drops_counters:
            algo._counters[STEPS] = steps
        super().resume(algo, iteration, steps)

    def before_restore(self, algo: Algorithm) -> None:
        for evaluation in (False, True):
            self.on_samplers(algo, _note_connectors, evaluation=evaluation)

    def prepare(self, algo: Algorithm) -> None:
        self.on_samplers(algo, _add_missing_mixins)
        self.before_restore(algo)  # in case RLlib's own restore() is called
        self._set_clocks(algo, _count_steps(algo))
        for policy in map(algo.get_policy, self.policy_ids(algo)):
            for name in ("_lr_schedule", "_entropy_coeff_schedule"):
                schedule = getattr(policy, name, None)
                if schedule and not isinstance(schedule, _ByEnvSteps):
                    setattr(policy, name, _ByEnvSteps(schedule, algo))

    def _set_clocks(self, algo: Algorithm, steps: int) -> None:
        if not algo.config["remote_worker_envs"]:  # whose steps no sampler sees
            self.on_samplers(algo, functools.partial(_set_clock, steps, algo.config["num_workers"]))

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        pace_updates(algo, _count_steps, intensity)

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        for policy_id in self.policy_ids(algo):
            for optimizer in getattr(algo.get_policy(policy_id), "_optimizers", ()):
                if hasattr(optimizer, "param_groups"):
                    function(policy_id, optimizer)

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        if self.group(algo, evaluation=True) is None:
            return
        local = self.local_sampler(algo)
        if gathers and algo.config["num_workers"]:
            own = local.filters
            for filters in self.on_samplers(algo, _take_filter_news):
                for policy_id in own.keys() & filters.keys():
                    own[policy_id].apply_changes(filters[policy_id], with_buffer=False)
        copies = {policy_id: each.as_serializable() for policy_id, each in local.filters.items()}
        self.on_samplers(algo, functools.partial(_set_filters, copies), evaluation=True)

    def follow_own_config(self, algo: Algorithm, steps: int) -> None:
        for evaluation in (False, True):
            self.on_samplers(algo, _take_own_configs, evaluation=evaluation)
        self.on_optimizers(algo, _take_own_rate)
        self._set_clocks(algo, steps)
        for policy in map(algo.get_policy, self.policy_ids(algo)):
            if getattr(policy, "_lr_schedule", None) or getattr(
                policy, "_entropy_coeff_schedule", None
            ):
                policy.on_global_var_update({"timestep": policy.global_timestep or steps})

    def missing_losses(self, algo: Algorithm) -> dict[str, float]:
        losses = {}
        for policy_id in self.policy_ids(algo):
            towers = getattr(algo.get_policy(policy_id), "model_gpu_towers", ())
            stats = getattr(towers[0], "tower_stats", {}) if towers else {}
            loss = stats.get("total_loss", getattr(stats.get("q_loss"), "loss", None))
            if loss is not None:
                losses[policy_id] = float(loss.detach())
        return losses


class _ByEnvSteps:
    """A policy's schedule, which several algorithms would read by agent steps."""

    def __init__(self, schedule: Any, algo: Algorithm) -> None:
        self._schedule, self._algo = schedule, weakref.proxy(algo)

    def value(self, t: int) -> float:
        return self._schedule.value(_count_steps(self._algo))


def _count_steps(algo: Algorithm) -> int:
    plan = getattr(algo, "train_exec_impl", None)
    if hasattr(plan, "shared_metrics"):
        return plan.shared_metrics.get().counters["num_steps_sampled"]
    return getattr(algo, "_counters", {}).get(STEPS, 0)


def _set_clock(steps: int, remote_samplers: int, sampler: Sampler) -> None:
    if sampler.worker_index or not remote_samplers:
        journal_of(sampler).set_clock(steps, max(remote_samplers, 1))
        for name in list(sampler.policy_map.keys()):
            sampler.policy_map[name].rlshim_clock = journal_of(sampler).clock


def _add_missing_mixins(sampler: Sampler) -> None:
    for policy in [sampler.policy_map[name] for name in list(sampler.policy_map.keys())]:
        if algorithm_of(type(policy)) and not hasattr(policy, "rlshim_algorithm"):
            from rlshim.stacks.old.policy_mixin import PolicyMixin

            add_mixin(PolicyMixin, policy)
            policy.finish_build()


def _take_filter_news(sampler: Sampler) -> dict[str, Any]:
    return sampler.get_filters(flush_after=True) if sampler.worker_index else {}


def _set_filters(filters: dict[str, Any], sampler: Sampler) -> None:
    for policy_id, own in sampler.filters.items():
        if policy_id in filters and isinstance(own, type(filters[policy_id])):
            own.sync(filters[policy_id])
            # What evaluation has seen waits there, and RLlib would add it to training's.
            (getattr(own, "reset_buffer", None) or own.clear_buffer)()


def _note_connectors(sampler: Sampler) -> None:
    """A restore replaces them, which loses the episodes under way and the tie to the filters."""
    for policy_id in list(sampler.policy_map.keys()):
        policy = sampler.policy_map[policy_id]
        names = ("agent_connectors", "action_connectors")
        policy.rlshim_connectors = {
            n: getattr(policy, n) for n in names if getattr(policy, n, None)
        }


def _take_own_configs(sampler: Sampler) -> None:
    """A policy's `set_state` replaces its config. Its exploration still has the one of its build."""
    for policy_id in list(sampler.policy_map.keys()):
        policy = sampler.policy_map[policy_id]
        vars(policy).update(getattr(policy, "rlshim_connectors", {}))
        policy.config = (
            getattr(getattr(policy, "exploration", None), "policy_config", None) or policy.config
        )


def _take_own_rate(policy_id: str, optimizer: Any) -> None:
    unwrap_scalars(optimizer)
    if len(optimizer.param_groups) == 1:  # further groups have rates that nothing else tells
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"]
