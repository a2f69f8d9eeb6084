"""A built algorithm of the old stack, whose local worker also learns."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from typing import Any, Callable, TypeVar

from rlshim._helpers import wrap_method
from rlshim._releases.rllib_names import AGENT_STEPS, OLD_TRAINING_STEPS, STEPS
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import Inference, LearnerApi
from rlshim._stacks.mixing import add_mixin, algorithm_of, mend_optimizer
from rlshim._stacks.old import tensorflow
from rlshim._stacks.pacing import pace_updates
from rlshim._stacks.runners import local_runner, on_all_runners, on_runners, runner_group
from rlshim._stacks.state import runner_state
from rlshim._types import Algorithm, EnvRunner, Module, Settings

_Result = TypeVar("_Result")
_SCHEDULES = ("_lr_schedule", "_entropy_coeff_schedule")


class OldLearner(LearnerApi):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(local_runner(algo).policy_map.keys())

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return algo.get_policy(policy_id)

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim._stacks.old.inference import PolicyInference

        return PolicyInference(local_runner(algo), policy_id)

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Module], _Result]
    ) -> list[_Result]:
        return [function(algo.get_policy(policy_id).model)]

    def on_trainers(
        self, algo: Algorithm, function: Callable[[str, object], _Result]
    ) -> list[_Result]:
        results = []
        for name in self.policy_ids(algo):
            with getattr(algo.get_policy(name), "_lock", contextlib.nullcontext()):
                results.append(function(name, algo.get_policy(name)))
        return results

    def threads(self, algo: Algorithm) -> list[threading.Thread]:
        def worker_of(thread: threading.Thread) -> object:
            return getattr(
                getattr(thread, "multi_gpu_learner_thread", thread), "local_worker", None
            )

        return [x for x in threading.enumerate() if worker_of(x) is local_runner(algo)]

    def steps_sampled(self, algo: Algorithm) -> int | None:
        return getattr(algo, "_counters", {}).get(STEPS) or algo._timesteps_total

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return reported  # it steps the env ahead of its own count, which is right

    def before_restore(self, algo: Algorithm) -> None:
        on_all_runners(algo, _note_connectors)

    def prepare(self, algo: Algorithm) -> None:
        on_runners(algo, _add_missing_mixins)
        classes = {algorithm_of(type(algo.get_policy(name))) for name in self.policy_ids(algo)}
        if "MARWIL" in classes and algo.config["input"] == "sampler":
            for name in OLD_TRAINING_STEPS:
                wrap_method(algo, name, _learn_from_one_sample)
        self.before_restore(algo)  # in case RLlib's own restore() is called
        self._set_clocks(algo, _count_steps(algo))
        for policy in map(algo.get_policy, self.policy_ids(algo)):
            for name in _SCHEDULES:
                schedule = getattr(policy, name, None)
                if schedule and not isinstance(schedule, _ByEnvSteps):
                    setattr(policy, name, _ByEnvSteps(schedule, algo))

    def _set_clocks(self, algo: Algorithm, steps: int) -> None:
        if not algo.config["remote_worker_envs"]:  # whose steps no env runner sees
            on_runners(algo, functools.partial(_set_clock, steps, algo.config["num_workers"]))

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        pace_updates(algo, _count_steps, intensity)

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        for policy_id in self.policy_ids(algo):
            for optimizer in getattr(algo.get_policy(policy_id), "_optimizers", ()):
                if hasattr(optimizer, "param_groups"):
                    function(policy_id, optimizer)

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        if runner_group(algo, evaluation=True) is None:
            return
        local = local_runner(algo)
        if gathers and algo.config["num_workers"]:
            own = local.filters
            for filters in on_runners(algo, _take_filter_changes):
                for policy_id in own.keys() & filters.keys():
                    own[policy_id].apply_changes(filters[policy_id], with_buffer=False)
        copies = {policy_id: each.as_serializable() for policy_id, each in local.filters.items()}
        on_runners(algo, functools.partial(_set_filters, copies), evaluation=True)

    def after_restore(self, algo: Algorithm, steps: int) -> None:
        if steps and PROFILE.restore_drops_counters:
            algo._counters[STEPS] = steps
        on_all_runners(algo, _take_own_configs)
        self.on_optimizers(algo, _take_own_rate)
        self._set_clocks(algo, steps)
        for policy in map(algo.get_policy, self.trained_policies(algo)):
            if any(getattr(policy, name, None) for name in _SCHEDULES):
                policy.on_global_var_update({"timestep": policy.global_timestep or steps})

    def trained_policies(self, algo: Algorithm) -> list[str]:
        runner = local_runner(algo)
        if not hasattr(runner, "is_policy_to_train"):
            return list(runner.policies_to_train)
        trains = runner.is_policy_to_train or (lambda *_: True)
        return [name for name in self.policy_ids(algo) if trains(name, None)]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        runner = local_runner(algo)
        (getattr(runner, "set_is_policy_to_train", None) or runner.set_policies_to_train)(trained)
        for policy_id in removed:
            getattr(getattr(algo, "local_replay_buffer", None), "replay_buffers", {}).pop(
                policy_id, None
            )
        self.prepare(algo)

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


def _learn_from_one_sample(own: Any) -> object:
    """RLlib's own step fails on the batch of an env runner."""
    from ray.rllib.execution import rollout_ops, train_ops

    algo, group = own.__self__, runner_group(own.__self__)
    batch = rollout_ops.synchronous_parallel_sample(worker_set=group).as_multi_agent()
    for counter, steps in (STEPS, batch.env_steps()), (AGENT_STEPS, batch.agent_steps()):
        algo._counters[counter] += steps
    is_simple = algo.config.simple_optimizer
    learn = train_ops.train_one_step if is_simple else train_ops.multi_gpu_train_one_step
    results = learn(algo, batch)
    group.sync_weights(global_vars={"timestep": algo._counters[STEPS]})
    return results


def _count_steps(algo: Algorithm) -> int:
    plan: Any = getattr(algo, "train_exec_impl", None)
    if hasattr(plan, "shared_metrics"):
        return plan.shared_metrics.get().counters["num_steps_sampled"]
    return getattr(algo, "_counters", {}).get(STEPS, 0)


def _set_clock(steps: int, remote_runners: int, runner: EnvRunner) -> None:
    if runner.worker_index or not remote_runners:
        clock = runner_state(runner).start_clock(steps, max(remote_runners, 1))
        for name in list(runner.policy_map.keys()):
            runner.policy_map[name].rlshim_clock = clock


def _add_missing_mixins(runner: EnvRunner) -> None:
    for policy in [runner.policy_map[name] for name in list(runner.policy_map.keys())]:
        if algorithm_of(type(policy)) and not hasattr(policy, "rlshim_algorithm"):
            from rlshim._stacks.old.policy_mixin import PolicyMixin

            add_mixin(PolicyMixin, policy)
            policy.finish_build()
        elif str(policy.config.get("framework")).startswith("tf"):
            wrap_method(policy, "postprocess_trajectory", tensorflow.postprocess)


def _take_filter_changes(runner: EnvRunner) -> Settings:
    return runner.get_filters(flush_after=True) if runner.worker_index else {}


def _set_filters(filters: Settings, runner: EnvRunner) -> None:
    for policy_id, own in runner.filters.items():
        if policy_id in filters and isinstance(own, type(filters[policy_id])):
            own.sync(filters[policy_id])
            # What evaluation has seen waits there, and RLlib would add it to training's.
            (getattr(own, "reset_buffer", None) or own.clear_buffer)()


def _note_connectors(runner: EnvRunner) -> None:
    """A restore replaces them, which loses the episodes under way and the tie to the filters."""
    for policy_id in list(runner.policy_map.keys()):
        policy = runner.policy_map[policy_id]
        names = ("agent_connectors", "action_connectors")
        runner_state(runner).connectors[policy_id] = {
            n: getattr(policy, n) for n in names if getattr(policy, n, None)
        }


def _take_own_configs(runner: EnvRunner) -> None:
    """A policy's `set_state` replaces its config. Its exploration still has the one of its build."""
    for policy_id in list(runner.policy_map.keys()):
        policy = runner.policy_map[policy_id]
        vars(policy).update(runner_state(runner).connectors.get(policy_id, {}))
        policy.config = (
            getattr(getattr(policy, "exploration", None), "policy_config", None) or policy.config
        )


def _take_own_rate(policy_id: str, optimizer: Any) -> None:
    mend_optimizer(optimizer)
    if len(optimizer.param_groups) == 1:  # further groups have rates that nothing else tells
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"]
