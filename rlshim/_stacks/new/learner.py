"""Reaches into a built algorithm of the new stack, and into its learners."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from collections import defaultdict
from typing import Any, Callable, Collection, Mapping, TypeVar

from rlshim._files.modules import as_arrays, load_network
from rlshim._helpers import replaced
from rlshim._hooks import Order, hook
from rlshim._releases.members import has, owner_named
from rlshim._releases.rllib_names import (
    LAST_TARGET_UPDATE,
    MODULE_SPECS,
    MODULE_STATE,
    algorithm_class,
)
from rlshim._releases.settings import DEFAULT_POLICY, is_stock_buffer
from rlshim._settings.context import PROFILE
from rlshim._stacks.corrections import Correction, missed, require_run
from rlshim._stacks.handle import making_envs
from rlshim._stacks.interface import Inference, LearnerApi
from rlshim._stacks.mixing import add_mixin, algorithm_of, mend_optimizer
from rlshim._stacks.new.agent_ids import prune_metrics
from rlshim._stacks.new.coefficients import coefficients_in
from rlshim._stacks.new.learner_thread import between_updates, raise_error_of_thread, thread_of
from rlshim._stacks.new.q_module import hook_q_module, remembers_by_network
from rlshim._stacks.new.runner import (
    NEW_RUNNER,
    connector_named,
    filter_state,
    modules_in,
    set_filter_state,
    stop_training_mode,
)
from rlshim._stacks.new.shortcuts import copy_weights_directly, leave_connectors_untimed
from rlshim._stacks.new.steps import give_schedules_the_count, mend_rllibs_steps, rllibs_steps
from rlshim._stacks.pacing import pace_of, pace_training_step, round_by_intensity
from rlshim._stacks.progress import checked, figures_of
from rlshim._stacks.runners import (
    local_runner,
    on_all_runners,
    on_runners,
    remote_runner_count,
    runner_group,
)
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._stacks.steps import settled_steps
from rlshim._types import AgentID, Algorithm, EnvRunner, Json, Learner, Module

_Result = TypeVar("_Result")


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
        is_in_step &= not _reads_offline(algo)
        is_gone = not algo.learner_group.is_local and algo.learner_group._is_shut_down
        if not (is_in_step or is_gone):
            weights = each_learner(algo, functools.partial(_weights_of, policy_ids))[0]
            for policy_id in weights.keys() & modules.keys():
                load_network(weights[policy_id], "new", modules[policy_id])
            if algorithm_state(algo).lent_models:
                algorithm_state(algo).lent_models.note_as_they_are()

    def coefficients(self, algo: Algorithm, policy_id: str, **changes: float) -> dict[str, float]:
        return each_learner(algo, functools.partial(coefficients_in, policy_id, changes))[0]

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Module], _Result]
    ) -> list[_Result]:
        return each_learner(algo, lambda learner: function(modules_in(learner.module)[policy_id]))

    def on_trainers(
        self, algo: Algorithm, function: Callable[[str, object], _Result]
    ) -> list[_Result]:
        return each_learner(algo, functools.partial(_with_target_times, function))

    def threads(self, algo: Algorithm) -> list[threading.Thread]:
        learner = algo.learner_group._learner
        if not algo.learner_group.is_local or thread_of(learner) is None:
            return []
        return [thread_of(learner), *vars(learner).get("_gpu_loader_threads", ())]

    def release(self, algo: Algorithm) -> None:
        if not (algo.learner_group.is_local or algo.learner_group._is_shut_down):
            algo.learner_group.shutdown()

    def rllibs_steps(self, algo: Algorithm) -> int:
        return rllibs_steps(algo)

    def steps_arrived(self, algo: Algorithm) -> int:
        buffer = algo.local_replay_buffer
        if algorithm_state(algo).is_paced:  # some releases miscount the samples of one round
            return buffer.get_added_timesteps()
        return rllibs_steps(algo)

    def check_corrections(self, algo: Algorithm, has_losses: bool) -> bool:
        found = each_learner(algo, functools.partial(_missed_corrections, has_losses))
        if all(each is None for each in found):
            return False
        for corrections in filter(None, found):
            raise missed(corrections[0])
        if _has_own_buffer(algo):
            require_run([algo.local_replay_buffer], Correction.TARGETS)
        return True

    def figures(self, algo: Algorithm, reported: Mapping[str, Json]) -> Mapping[str, Json]:
        found, *_ = map(checked, each_learner(algo, _figures))
        if algorithm_of(algo.config.learner_class) == "DQN":
            for name, module in modules_in(local_runner(algo).module).items():
                if name in found and hasattr(module, "epsilon_schedule"):
                    schedule = copy.deepcopy(module.epsilon_schedule)
                    found[name]["epsilon"] = float(schedule.update(settled_steps(algo)))
        return found

    def runner_without_env(self, algo: Algorithm) -> EnvRunner:
        state = algorithm_state(algo)
        if state.own_runner is None:
            with making_envs(None):
                state.own_runner = runner_group(algo).env_runner_cls(
                    config=algo.config, worker_index=0, spaces=algo.spaces
                )
            stop_training_mode(state.own_runner)
        if state.own_runner_iteration != algo.iteration:
            state.own_runner_iteration, weights = algo.iteration, algo.learner_group.get_weights()
            for policy_id, module in modules_in(state.own_runner.module).items():
                module.set_state(weights[policy_id])
            if connector_named(state.own_runner, "MeanStdFilter"):
                set_filter_state(on_runners(algo, filter_state)[-1], True, state.own_runner)
        return state.own_runner

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        each_learner(algo, functools.partial(_on_optimizers, function))

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        """RLlib's own merging misses the filter behind a connector that has no state."""
        own = connector_named(local_runner(algo), "MeanStdFilter")
        if gathers and remote_runner_count(algo.config):
            state = own.merge_states(on_runners(algo, filter_state))
            on_runners(algo, functools.partial(set_filter_state, state, True))
        frozen = functools.partial(set_filter_state, own.get_state(), False)
        on_runners(algo, frozen, evaluation=True)

    def prepare(self, algo: Algorithm) -> None:
        each_learner(algo, add_missing_mixin)
        on_all_runners(algo, _prepare_runner)
        algorithm = algorithm_of(algo.config.learner_class)
        if algorithm == "MARWIL" and not _reads_offline(algo):
            hook(algo, "training_step", _sample_and_learn, Order.STAND_IN)
        if not PROFILE.env_runner_groups:
            hook(algo, "get_module", _get_module, Order.STAND_IN)
        if PROFILE.evaluates_only_async and runner_group(algo, evaluation=True) is not None:
            hook(algo, "evaluate", _evaluate_async, Order.STAND_IN)
        if algorithm and not _reads_offline(algo):
            give_schedules_the_count(algo)
        self._prepare_exploration(algo, settled_steps(algo))

    def _prepare_exploration(self, algo: Algorithm, steps: int) -> None:
        if algo.local_replay_buffer is not None:
            on_all_runners(algo, functools.partial(_hook_q_modules, steps))

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        from rlshim._stacks.new.drawn import learn_from_batches
        from rlshim._stacks.new.replay_buffer import TransitionReplayBuffer

        stock, modules = algo.local_replay_buffer, modules_in(local_runner(algo).module)
        is_users = (x.is_stateful() and not remembers_by_network(x) for x in modules.values())
        if is_stock_buffer(type(stock)) and not any(is_users):
            alpha = getattr(stock, "_alpha", 0.0)
            algo.local_replay_buffer = TransitionReplayBuffer(
                stock.capacity,
                alpha,
                algo.config.seed,
                algo.config.model_config.get("max_seq_len", 1),
            )
            learn_from_batches(algo)
        copy_weights_directly(algo)
        pace = pace_of(algo, intensity)
        if pace:
            pace_training_step(algo, pace, round_by_intensity)

    def trained_policies(self, algo: Algorithm) -> list[str]:
        return each_learner(algo, _trained)[0]

    def settle_learners(
        self, algo: Algorithm, added: dict[str, str], removed: list[str], trained: list[str]
    ) -> None:
        each_learner(algo, functools.partial(_settle, added, removed, trained))
        if _has_own_buffer(algo):
            for policy_id in removed:
                algo.local_replay_buffer.forget(policy_id)

    def forget_old_agents(self, algo: Algorithm, declared: Collection[AgentID]) -> None:
        prune = functools.partial(prune_metrics, set(map(str, declared)))
        if prune(algo):
            on_all_runners(algo, prune)

    def unsaved_buffer(self, algo: Algorithm) -> Any:
        return algo.local_replay_buffer

    def after_restore(self, algo: Algorithm, steps: int) -> None:
        each_learner(algo, functools.partial(_follow_schedules, steps))
        self._prepare_exploration(algo, steps)
        on_all_runners(algo, _take_any_weights)
        if PROFILE.restore_miscounts_steps:
            mend_rllibs_steps(algo)


def _prepare_runner(runner: EnvRunner) -> None:
    stop_training_mode(runner)
    leave_connectors_untimed(runner)
    if has(f"core.{MODULE_SPECS}"):
        hook(runner, "get_state", _without_module_specs, Order.GUARD)


def _without_module_specs(
    runner: EnvRunner, get_state: Any, /, *args: object, **kwargs: object
) -> Json:
    """From those, a restarted runner would build an added policy by its catalog's name, and fail."""
    state = get_state(*args, **kwargs)
    state.get(MODULE_STATE, {}).pop(MODULE_SPECS, None)
    return state


def _weights_of(policy_ids: Collection[str], learner: Learner) -> dict[str, Json]:
    modules = modules_in(learner.module)
    return {name: as_arrays(modules[name].state_dict()) for name in policy_ids if name in modules}


def _reads_offline(algo: Algorithm) -> bool:
    """Tell whether it learns from RLlib's own reader, past the env runners."""
    return has("Algorithm.offline_data") and algo.offline_data is not None


def _has_own_buffer(algo: Algorithm) -> bool:
    return hasattr(algo.local_replay_buffer, "forget")


def _get_module(algo: Algorithm, proceed: object, /, module_id: str = DEFAULT_POLICY) -> Module:
    """RLlib's own fails on a single agent's module."""
    return modules_in(local_runner(algo).module)[module_id]


def _sample_and_learn(algo: Algorithm, proceed: object) -> object:
    """RLlib's own step of BC and MARWIL cannot learn from env runners, and PPO's can."""
    return algorithm_class("PPO").training_step(algo)


def _evaluate_async(algo: Algorithm, proceed: object, /, *args: object, **kwargs: object) -> Json:
    return algo._evaluate_async_with_env_runner(*args, **kwargs)


def _missed_corrections(has_losses: bool, learner: Learner) -> list[Correction] | None:
    """Return None if it has not learnt yet."""
    modules = modules_in(learner.module).values()
    has_gradients = any(x.grad is not None for module in modules for x in module.parameters())
    return learner.missed_corrections() if has_losses or has_gradients else None


def _figures(learner: Learner) -> dict[str, Json]:
    raise_error_of_thread(learner)
    found = {}
    for name in _trained(learner):
        optimizers = dict(learner.get_optimizers_for_module(name))
        actors = [optimizers["policy"]] if "policy" in optimizers else []
        found[name] = figures_of(learner.rlshim_updates.of(name), [*actors, *optimizers.values()])
    return found


def _with_target_times(function: Callable[[str, object], _Result], learner: Learner) -> _Result:
    """Some releases keep the time of the last target update in their metrics, and never save those."""
    before = {}
    if has("Learner.metrics"):
        for name in modules_in(learner.module):
            before[name] = learner.metrics.peek((name, LAST_TARGET_UPDATE), default=0)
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


def _hook_q_modules(steps: int, runner: EnvRunner) -> None:
    config = runner.config
    clock = runner_state(runner).clock.start(steps, max(remote_runner_count(config), 1))
    has_modes = has("AlgorithmConfig.gym_env_vectorize_mode")
    is_async = has_modes and "async" in str(config.gym_env_vectorize_mode).lower()
    for module in modules_in(runner.module).values():
        if hook_q_module(module):
            module.rlshim_clock = None if is_async or config.in_evaluation else clock


def _take_any_weights(runner: EnvRunner) -> None:
    """It drops weights with a lower number than its own, and the learner's may have gone back."""
    runner._weights_seq_no = 0


def _on_optimizers(function: Callable[[str, Any], None], learner: Learner) -> None:
    for policy_id, names in learner._module_optimizers.items():
        for name in names:
            function(policy_id, learner._named_optimizers[name])


def _follow_schedules(steps: int, learner: Learner) -> None:
    has_torch_schedulers = has("Learner._lr_schedulers") and learner._lr_schedulers
    for optimizer in learner._named_optimizers.values():
        mend_optimizer(optimizer)
        schedule = learner._optimizer_lr_schedules.get(optimizer)
        if schedule is not None and not has_torch_schedulers:
            learner._set_optimizer_lr(optimizer, schedule.update(timestep=steps))
    for schedule in getattr(learner, "entropy_coeff_schedulers_per_module", {}).values():
        schedule.update(timestep=steps)


def each_learner(algo: Algorithm, function: Callable[[Module], _Result]) -> list[_Result]:
    if algorithm_state(algo).lent_models:
        algorithm_state(algo).lent_models.pass_on_writes()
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
            spec = owner_named("RLModuleSpec").from_module(modules_in(learner.module)[template])
            learner.add_module(module_id=policy_id, module_spec=spec)
    for policy_id in modules_in(learner.module).keys() & set(removed):
        learner.remove_module(policy_id)
    learner.keep_frozen_modules_still()
