"""Reaches into a built algorithm of the old stack, whose local worker also learns."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from numbers import Real
from typing import Any, Callable, Mapping, TypeVar

from rlshim._helpers import replaced
from rlshim._hooks import Order, hook
from rlshim._releases.members import has, name_of, names_of
from rlshim._releases.rllib_names import AGENT_STEPS, LEARNING_FIGURES, STEPS
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, missed
from rlshim._stacks.failures import watch_threads
from rlshim._stacks.interface import Inference, LearnerApi
from rlshim._stacks.mixing import add_mixin, algorithm_of, mend_optimizer
from rlshim._stacks.old.appo_kl import show_appo_its_kl
from rlshim._stacks.old.early_pacing import pace_execution_plan, round_by_quotient
from rlshim._stacks.old.other_policies import (
    correct_postprocessing,
    refuse_rewriting,
    refuse_wrong_targets,
)
from rlshim._stacks.old.replay import join_rows_quickly
from rlshim._stacks.old.tensorflow_kl import keep_kl_coefficient
from rlshim._stacks.old.tensorflow_values import normalize_values
from rlshim._stacks.pacing import pace_of, pace_training_step, round_by_intensity
from rlshim._stacks.progress import checked, figures_of, normalizes_values
from rlshim._stacks.runners import (
    local_runner,
    on_all_runners,
    on_runners,
    remote_runner_count,
    runner_group,
)
from rlshim._stacks.state import runner_state
from rlshim._stacks.steps import current_steps, settled_steps
from rlshim._types import Algorithm, EnvRunner, Json, Module, Settings

_Result = TypeVar("_Result")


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
            learning = getattr(thread, "multi_gpu_learner_thread", thread)  # a loader serves one
            return getattr(learning, "local_worker", None)

        return [x for x in threading.enumerate() if worker_of(x) is local_runner(algo)]

    def watch_threads(self, algo: Algorithm) -> None:
        watch_threads(algo, self.threads)

    def rllibs_steps(self, algo: Algorithm) -> int:
        return vars(algo).get("_counters", {}).get(STEPS) or algo._timesteps_total or 0

    def steps_arrived(self, algo: Algorithm) -> int:
        plan: Any = vars(algo).get("train_exec_impl")  # some algorithms have one, up to Ray 2.9
        if hasattr(plan, "shared_metrics"):
            return plan.shared_metrics.get().counters["num_steps_sampled"]
        return algo._counters.get(STEPS, 0)

    def check_corrections(self, algo: Algorithm, has_losses: bool) -> bool:
        policies = map(algo.get_policy, self.trained_policies(algo))
        ours = [policy for policy in policies if hasattr(policy, "rlshim_algorithm")]
        learnt = [x for x in ours if any(p.grad is not None for p in x.model.parameters())]
        if any(policy.has_missed_targets() for policy in learnt):
            raise missed(Correction.TARGETS)
        return bool(learnt) or not ours

    def figures(self, algo: Algorithm, reported: Mapping[str, Json]) -> Mapping[str, Json]:
        found = {}
        for name in self.trained_policies(algo):
            policy = algo.get_policy(name)
            if hasattr(policy, "rlshim_algorithm"):
                own = figures_of(policy.rlshim_updates, policy._optimizers)
                found[name] = own if name in reported else {**_latest_figures(policy), **own}
            else:
                found[name] = {"fault": _fault_in(reported.get(name, {}))}
            schedule = getattr(getattr(policy, "exploration", None), "epsilon_schedule", None)
            if schedule is not None and policy.config["framework"] == "torch":
                found[name]["epsilon"] = float(schedule(settled_steps(algo)))
        return checked(found)

    def before_restore(self, algo: Algorithm) -> None:
        on_all_runners(algo, _note_connectors)

    def prepare(self, algo: Algorithm) -> None:
        on_runners(algo, _add_missing_mixins)
        for name in self.trained_policies(algo):
            if hasattr(algo.get_policy(name), "rlshim_algorithm"):
                algo.get_policy(name).rlshim_policy_id = name
            else:
                refuse_wrong_targets(name, algo.get_policy(name))
                refuse_rewriting(name, algo.get_policy(name), local_runner(algo))
        policies = [algo.get_policy(name) for name in self.policy_ids(algo)]
        if algo.config["framework"] != "torch":
            _prepare_tensorflow(algo, policies)
        is_cloning = any(algorithm_of(type(policy)) == "MARWIL" for policy in policies)
        if is_cloning and algo.config["input"] == "sampler":
            for name in names_of("MARWIL._training_step_old_api_stack"):
                hook(algo, name, _learn_from_one_sample, Order.STAND_IN)
        if PROFILE.evaluates_in_each_step:
            hook(algo, "step", _evaluating_once, Order.CORRECTION)
        if PROFILE.appo_misses_kl:
            show_appo_its_kl(self.threads(algo))
        self.before_restore(algo)  # in case RLlib's own restore() is called
        self._set_clocks(algo, settled_steps(algo))
        by_env_steps = functools.partial(_by_env_steps, algo)
        for policy in policies:
            for schedule in _schedules_of(policy):
                hook(schedule, "value", by_env_steps, Order.CORRECTION)

    def _set_clocks(self, algo: Algorithm, steps: int) -> None:
        if not algo.config["remote_worker_envs"]:  # whose steps no env runner sees
            on_runners(algo, functools.partial(_set_clock, steps, remote_runner_count(algo.config)))

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        hook(algo, "log_result", _after_iteration, Order.CORRECTION)
        pace = pace_of(algo, intensity)
        if pace is None:
            return
        if PROFILE.replays_in_execution_plan:
            pace_execution_plan(algo, pace)
        elif PROFILE.intensity_sets_samples:
            pace_training_step(algo, pace, round_by_intensity)
        else:
            pace_training_step(algo, pace, round_by_quotient)

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        for policy_id in self.policy_ids(algo):
            for optimizer in getattr(algo.get_policy(policy_id), "_optimizers", ()):
                if hasattr(optimizer, "param_groups"):
                    function(policy_id, optimizer)

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        if runner_group(algo, evaluation=True) is None:
            return
        local = local_runner(algo)
        if gathers and remote_runner_count(algo.config):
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
            if _schedules_of(policy):
                policy.on_global_var_update({"timestep": policy.global_timestep or steps})

    def trained_policies(self, algo: Algorithm) -> list[str]:
        runner = local_runner(algo)
        if not has("RolloutWorker.is_policy_to_train"):
            return list(runner.policies_to_train)
        trains = runner.is_policy_to_train or (lambda *_: True)
        return [name for name in self.policy_ids(algo) if trains(name, None)]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        getattr(local_runner(algo), name_of("RolloutWorker.set_is_policy_to_train"))(trained)
        buffers = getattr(getattr(algo, "local_replay_buffer", None), "replay_buffers", {})
        for policy_id in removed:
            buffers.pop(policy_id, None)
        classes = (type(algo.get_policy(name)) for name in trained)
        if PROFILE.ppo_selects_policies_once and "PPO" in map(algorithm_of, classes):
            _plan_anew(algo)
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


def _after_iteration(algo: Algorithm, log_result: Callable[[Json], None], /, result: Json) -> None:
    join_rows_quickly(algo)
    log_result(result)


def _latest_figures(policy: Any) -> Json:
    """Ray 1.x files the figures of all of APPO's and IMPALA's policies under one name."""
    stats = policy.model_gpu_towers[0].tower_stats
    return {
        figure: float(stats[name].detach())
        for figure, names in LEARNING_FIGURES.items()
        for name in reversed(names)
        if getattr(stats.get(name), "ndim", None) == 0
    }


def _fault_in(stats: Json) -> str | None:
    losses = (x for name, x in stats.items() if name.endswith("loss") and isinstance(x, Real))
    return next((f"its loss is {loss}" for loss in losses if not math.isfinite(loss)), None)


def _schedules_of(policy: object) -> list[Any]:
    found = getattr(policy, "_lr_schedule", None), getattr(policy, "_entropy_coeff_schedule", None)
    return [schedule for schedule in found if schedule is not None]


def _by_env_steps(
    algo: Algorithm, schedule: object, value: Callable[[int], float], t: int
) -> float:
    """Several algorithms would read a policy's schedule by agent steps."""
    return value(current_steps(algo))


def _learn_from_one_sample(algo: Algorithm, proceed: object) -> object:
    """RLlib's own step fails on the batch of an env runner."""
    from ray.rllib.execution import rollout_ops, train_ops

    group = runner_group(algo)
    batch = rollout_ops.synchronous_parallel_sample(worker_set=group).as_multi_agent()
    for counter, steps in (STEPS, batch.env_steps()), (AGENT_STEPS, batch.agent_steps()):
        algo._counters[counter] += steps
    is_simple = algo.config.simple_optimizer
    learn = train_ops.train_one_step if is_simple else train_ops.multi_gpu_train_one_step
    results = learn(algo, batch)
    group.sync_weights(global_vars={"timestep": algo._counters[STEPS]})
    return results


def _set_clock(steps: int, remote_runners: int, runner: EnvRunner) -> None:
    if runner.worker_index or not remote_runners:
        clock = runner_state(runner).clock.start(steps, max(remote_runners, 1))
        for name in list(runner.policy_map.keys()):
            runner.policy_map[name].rlshim_clock = clock


def _add_missing_mixins(runner: EnvRunner) -> None:
    for policy in [runner.policy_map[name] for name in list(runner.policy_map.keys())]:
        if algorithm_of(type(policy)) and not hasattr(policy, "rlshim_algorithm"):
            from rlshim._stacks.old.policy_mixin import PolicyMixin

            add_mixin(PolicyMixin, policy)
            policy.finish_build()
        elif not hasattr(policy, "rlshim_algorithm"):
            correct_postprocessing(policy)


def _prepare_tensorflow(algo: Algorithm, policies: list[Any]) -> None:
    if normalizes_values(algo.config):
        on_runners(algo, normalize_values)
    for policy in policies:
        keep_kl_coefficient(policy)


def _take_filter_changes(runner: EnvRunner) -> Settings:
    return runner.get_filters(flush_after=True) if runner.worker_index else {}


def _set_filters(filters: Settings, runner: EnvRunner) -> None:
    for policy_id, own in runner.filters.items():
        if policy_id in filters and isinstance(own, type(filters[policy_id])):
            own.sync(filters[policy_id])
            # What evaluation has seen waits there, and RLlib would add it to training's.
            own.reset_buffer()


def _note_connectors(runner: EnvRunner) -> None:
    """A restore replaces them, which loses the episodes under way and the tie to the filters."""
    for policy_id in list(runner.policy_map.keys()):
        policy = runner.policy_map[policy_id]
        names = names_of("Policy.agent_connectors", "Policy.action_connectors")
        found = {name: getattr(policy, name, None) for name in names}
        runner_state(runner).connectors[policy_id] = {k: x for k, x in found.items() if x}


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


def _evaluating_once(algo: Algorithm, step: Callable[[], Json]) -> Json:
    config, interval = algo.config, algo.config["evaluation_interval"]
    is_due = interval and (algo.iteration + 1) % interval == 0
    if not is_due or config["evaluation_parallel_to_training"]:
        return step()
    with replaced(config, evaluation_interval=None, always_attach_evaluation_results=False):
        result = step()
    return {**result, "evaluation": algo.evaluate()["evaluation"]}


def _plan_anew(algo: Algorithm) -> None:
    counts = algo.train_exec_impl.shared_metrics.get().save()
    options = algo._kwargs_for_execution_plan()
    algo.train_exec_impl = algo.execution_plan(algo.workers, algo.config, **options)
    algo.train_exec_impl.shared_metrics.get().restore(counts)
