"""A built algorithm of the new stack, with its learners."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import defaultdict, deque
from typing import Any, Callable, Collection, TypeVar

from rlshim._checkpoints.modules import as_arrays, load_network
from rlshim._helpers import replaced, wrap_method
from rlshim._releases.rllib_names import (
    LAST_TARGET_UPDATE,
    LIFETIME_STEPS,
    MODULE_SPECS,
    MODULE_STATE,
    SAMPLING,
    STEPS,
    algorithm_class,
    member_name,
    rllib_class,
)
from rlshim._releases.settings import is_stock_buffer
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import Inference, LearnerApi
from rlshim._stacks.mixing import add_mixin, algorithm_of, mend_optimizer
from rlshim._stacks.new.agent_ids import prune_metrics
from rlshim._stacks.new.learner_thread import between_updates
from rlshim._stacks.new.q_module import RecurrentQMixin, add_q_mixin
from rlshim._stacks.new.runner import (
    NEW_RUNNER,
    connector_named,
    filter_state,
    modules_in,
    set_filter_state,
    stop_training_mode,
)
from rlshim._stacks.pacing import pace_updates
from rlshim._stacks.runners import local_runner, on_all_runners, on_runners, runner_group
from rlshim._stacks.state import runner_state
from rlshim._types import AgentID, Algorithm, EnvRunner, Json, Learner, Module

_Result = TypeVar("_Result")
_STEPS_KEY = SAMPLING[0], LIFETIME_STEPS


class NewLearner(LearnerApi):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(modules_in(local_runner(algo).module))

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return modules_in(local_runner(algo).module)[policy_id]

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim._stacks.new.inference import ModuleInference

        runner = local_runner(algo)
        self.catch_up(algo, [policy_id])
        weak, iteration = weakref.ref(algo), algo.iteration

        def follow_training() -> None:
            nonlocal iteration
            live = weak()
            if live is not None and iteration != live.iteration:
                iteration = live.iteration
                self.catch_up(live, [policy_id])

        return ModuleInference(
            modules_in(runner.module)[policy_id],
            NEW_RUNNER.spaces(runner, policy_id)[:2],
            (runner._env_to_module.connectors, runner._module_to_env.connectors),
            functools.partial(NEW_RUNNER.filters, runner, policy_id),
            follow_training,
        )

    def catch_up(self, algo: Algorithm, policy_ids: Collection[str]) -> None:
        """APPO, IMPALA and RLlib's offline algorithms send it weights late, or never."""
        modules = modules_in(local_runner(algo).module)
        is_in_step = algorithm_of(algo.config.learner_class) in ("PPO", "DQN", "SAC")
        is_in_step &= getattr(algo, "offline_data", None) is None
        is_gone = not algo.learner_group.is_local and algo.learner_group._is_shut_down
        if not (is_in_step or is_gone):
            weights = each_learner(algo, functools.partial(_weights_of, policy_ids))[0]
            for policy_id in weights.keys() & modules.keys():
                load_network(weights[policy_id], "new", modules[policy_id])

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Module], _Result]
    ) -> list[_Result]:
        return each_learner(algo, lambda learner: function(modules_in(learner.module)[policy_id]))

    def on_trainers(
        self, algo: Algorithm, function: Callable[[str, object], _Result]
    ) -> list[_Result]:
        return each_learner(algo, functools.partial(_with_target_times, function))

    def threads(self, algo: Algorithm) -> list[threading.Thread]:
        held = vars(algo.learner_group._learner) if algo.learner_group.is_local else {}
        return list(
            filter(None, [held.get("_learner_thread"), *held.get("_gpu_loader_threads", ())])
        )

    def release(self, algo: Algorithm) -> None:
        if not (algo.learner_group.is_local or algo.learner_group._is_shut_down):
            algo.learner_group.shutdown()

    def steps_sampled(self, algo: Algorithm) -> int | None:
        counted = getattr(algo, "metrics", None) and algo.metrics.peek(_STEPS_KEY, default=0)
        return int(counted or 0) or None

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return counted  # several releases miscount

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        each_learner(algo, functools.partial(_on_optimizers, function))

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        """RLlib's own merging misses the filter behind a connector that has no state."""
        own = connector_named(local_runner(algo), "MeanStdFilter")
        if gathers and algo.config["num_workers"]:
            state = own.merge_states(on_runners(algo, filter_state))
            on_runners(algo, functools.partial(set_filter_state, state, True))
        frozen = functools.partial(set_filter_state, own.get_state(), False)
        on_runners(algo, frozen, evaluation=True)

    def prepare(self, algo: Algorithm) -> None:
        each_learner(algo, add_missing_mixin)
        on_all_runners(algo, _prepare_runner)
        if algorithm_of(algo.config.learner_class) == "MARWIL" and algo.offline_data is None:
            wrap_method(algo, "training_step", _sample_and_learn)
        self._prepare_exploration(algo, self.steps_sampled(algo) or 0)
        if PROFILE.schedules_get_agent_steps:
            algo.learner_group.additional_update = functools.partial(_update_schedules, algo)

    def _prepare_exploration(self, algo: Algorithm, steps: int) -> None:
        if algo.local_replay_buffer is not None:
            on_all_runners(algo, functools.partial(_add_q_mixins, steps))

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        from rlshim._stacks.new.replay_buffer import TransitionReplayBuffer

        stock, modules = algo.local_replay_buffer, modules_in(local_runner(algo).module)
        is_users = (
            x.is_stateful() and not isinstance(x, RecurrentQMixin) for x in modules.values()
        )
        if is_stock_buffer(type(stock)) and not any(is_users):
            alpha = getattr(stock, "_alpha", 0.0)
            algo.local_replay_buffer = TransitionReplayBuffer(
                stock.capacity,
                alpha,
                algo.config.seed,
                algo.config.model_config.get("max_seq_len", 1),
            )
        pace_updates(algo, lambda algo: algo.local_replay_buffer.get_added_timesteps(), intensity)

    def trained_policies(self, algo: Algorithm) -> list[str]:
        return each_learner(algo, _trained)[0]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        each_learner(algo, functools.partial(_settle, added, removed, trained))
        for policy_id in removed if hasattr(algo.local_replay_buffer, "forget") else ():
            algo.local_replay_buffer.forget(policy_id)

    def forget_old_agents(self, algo: Algorithm, declared: Collection[AgentID]) -> None:
        prune = functools.partial(prune_metrics, set(map(str, declared)))
        if prune(algo):
            on_all_runners(algo, prune)

    def evaluator(self, algo: Algorithm) -> Callable[..., Json]:
        if PROFILE.evaluates_only_async and runner_group(algo, evaluation=True) is not None:
            return algo._evaluate_async_with_env_runner
        return super().evaluator(algo)

    def unsaved_buffer(self, algo: Algorithm) -> Any:
        return algo.local_replay_buffer

    def after_restore(self, algo: Algorithm, steps: int) -> None:
        each_learner(algo, functools.partial(_follow_schedules, steps))
        self._prepare_exploration(algo, steps)
        on_all_runners(algo, _take_any_weights)
        if PROFILE.restore_miscounts_steps:
            self._settle_step_count(algo)

    def _settle_step_count(self, algo: Algorithm) -> None:
        """Schedules read this count. Let the env runners report theirs now, and then undo the sum."""
        log, key = algo.metrics, _STEPS_KEY
        saved = log.peek(key, default=0)
        on_all_runners(algo, _forget_reported_counts)
        if saved:
            runner_group(algo).sync_env_runner_states(config=algo.config, env_steps_sampled=saved)
            reports = on_runners(algo, lambda runner: runner.get_metrics())
            counts = [{LIFETIME_STEPS: r[LIFETIME_STEPS]} for r in reports if LIFETIME_STEPS in r]
            getattr(log, member_name(PROFILE, "aggregate_metrics"))(counts, key=key[0])
            log.log_value(key, saved - log.peek(key), reduce="sum")


def _prepare_runner(runner: EnvRunner) -> None:
    stop_training_mode(runner)
    wrap_method(runner, "get_state", _without_module_specs)


def _without_module_specs(own: Any, *args: object, **kwargs: object) -> Json:
    """From those, a restarted runner would build an added policy by its catalog's name, and fail."""
    state = own(*args, **kwargs)
    state.get(MODULE_STATE, {}).pop(MODULE_SPECS, None)
    return state


def _weights_of(policy_ids: Collection[str], learner: Learner) -> dict[str, Json]:
    modules = modules_in(learner.module)
    return {name: as_arrays(modules[name].state_dict()) for name in policy_ids if name in modules}


def _sample_and_learn(own: Any) -> object:
    return algorithm_class("PPO").training_step(own.__self__)


def _with_target_times(function: Callable[[str, object], _Result], learner: Learner) -> _Result:
    """Some releases keep the time of the last target update in their metrics, and never save those."""
    log = getattr(learner, "metrics", None)
    names = modules_in(learner.module) if log else ()
    before = {name: log.peek((name, LAST_TARGET_UPDATE), default=0) for name in names}  # type: ignore[union-attr]
    with replaced(learner.__dict__, rlshim_target_times=defaultdict(int, before)):
        result = function("learner", learner)
        for name, time in learner.rlshim_target_times.items():
            if time != before.get(name, time):
                learner.metrics.log_value((name, LAST_TARGET_UPDATE), time, window=1)
    return result


def add_missing_mixin(learner: Learner) -> None:
    if not hasattr(learner, "rlshim_algorithm"):
        from rlshim._stacks.new.learner_mixin import LearnerMixin

        add_mixin(LearnerMixin, learner)
        learner.finish_build()


def _add_q_mixins(steps: int, runner: EnvRunner) -> None:
    config = runner.config
    clock = runner_state(runner).start_clock(steps, max(config["num_workers"], 1))
    is_async = "async" in str(getattr(config, "gym_env_vectorize_mode", "")).lower()
    for module in modules_in(runner.module).values():
        if add_q_mixin(module):
            module.rlshim_clock = None if is_async or config.in_evaluation else clock


def _forget_reported_counts(runner: EnvRunner) -> None:
    """As in a new runner. One release asserts that the count never falls below them."""
    reported = getattr(runner.metrics.stats.get(LIFETIME_STEPS), "_hist", None)
    if isinstance(reported, deque):
        reported.extend([0] * len(reported))


def _take_any_weights(runner: EnvRunner) -> None:
    """It drops weights with a lower number than its own, and the learner's may have gone back."""
    runner._weights_seq_no = 0


def _update_schedules(algo: Algorithm, **arguments: Any) -> object:
    group, steps = algo.learner_group, algo._counters[STEPS]
    return type(group).additional_update(group, **{**arguments, "timestep": steps})


def _on_optimizers(function: Callable[[str, Any], None], learner: Learner) -> None:
    for policy_id, names in learner._module_optimizers.items():
        for name in names:
            function(policy_id, learner._named_optimizers[name])


def _follow_schedules(steps: int, learner: Learner) -> None:
    for optimizer in learner._named_optimizers.values():
        mend_optimizer(optimizer)
        schedule = learner._optimizer_lr_schedules.get(optimizer)
        if schedule is not None and not getattr(learner, "_lr_schedulers", None):
            learner._set_optimizer_lr(optimizer, schedule.update(timestep=steps))
    for schedule in getattr(learner, "entropy_coeff_schedulers_per_module", {}).values():
        schedule.update(timestep=steps)


def each_learner(algo: Algorithm, function: Callable[[Module], _Result]) -> list[_Result]:
    group, call = algo.learner_group, functools.partial(between_updates, function)
    if group.is_local:
        return [call(group._learner)]
    results = [answer.get() for answer in group.foreach_learner(call)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _trained(learner: Learner) -> list[str]:
    return [name for name in modules_in(learner.module) if learner.should_module_be_updated(name)]


def _settle(
    added: dict[str, str], removed: list[str], trained: list[str], learner: Learner
) -> None:
    add_missing_mixin(learner)
    overrides = learner.config.algorithm_config_overrides_per_module
    vars(learner.config)["policies_to_train"] = trained
    for policy_id, template in added.items():
        if policy_id not in modules_in(learner.module):
            if template in overrides:
                overrides[policy_id] = overrides[template]
            spec = rllib_class("module_spec").from_module(modules_in(learner.module)[template])
            learner.add_module(module_id=policy_id, module_spec=spec)
    for policy_id in modules_in(learner.module).keys() & set(removed):
        learner.remove_module(policy_id)
    learner.keep_frozen_modules_still()
