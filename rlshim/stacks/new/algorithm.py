"""A built algorithm of the new stack, with its learners."""

from __future__ import annotations

import functools
from typing import Any, Callable, TypeVar

from rlshim.errors import UnsupportedError
from rlshim.releases.classes import member_name
from rlshim.releases.results import LIFETIME_STEPS, SAMPLING, STEPS
from rlshim.releases.settings import is_stock_buffer
from rlshim.settings.context import PROFILE
from rlshim.stacks.interface import Algorithm, Inference, Sampler, Stack
from rlshim.stacks.journal import journal_of
from rlshim.stacks.mixing import add_mixin
from rlshim.stacks.new.connectors import ConnectorFactory
from rlshim.stacks.new.learner_thread import between_updates
from rlshim.stacks.new.q_module_mixin import QModuleMixin
from rlshim.stacks.new.sampler import connector_named, modules_in
from rlshim.stacks.optimizers import unwrap_scalars
from rlshim.stacks.pacing import pace_updates

_Result = TypeVar("_Result")
_OWN_RUNNER = "rlshim_runner"
_STEPS_KEY = SAMPLING[0], LIFETIME_STEPS


class NewAlgorithm(Stack):
    def policy_ids(self, algo: Algorithm) -> list[str]:
        return list(modules_in(self.local_sampler(algo).module))

    def policy(self, algo: Algorithm, policy_id: str) -> object:
        return modules_in(self.local_sampler(algo).module)[policy_id]

    def inference(self, algo: Algorithm, policy_id: str) -> Inference:
        from rlshim.stacks.new.inference import ModuleInference

        sampler = self.local_sampler(algo)
        return ModuleInference(
            modules_in(sampler.module)[policy_id],
            self.spaces(sampler, policy_id)[:2],
            (sampler._env_to_module.connectors, sampler._module_to_env.connectors),
            functools.partial(self.filters, sampler, policy_id),
            functools.partial(self.local_sampler, algo) if _OWN_RUNNER in vars(algo) else None,
        )

    def detached_inference(self, policy: Any, config: Any, filters: dict[Any, Any]) -> Inference:
        from rlshim.stacks.new.inference import ModuleInference

        described = policy if getattr(policy, "action_space", None) is not None else policy.config
        stated = config if isinstance(config, dict) else vars(config) if config else {}
        before, after = (
            ConnectorFactory(False, stated.get(f"_{way}_connector"), filters=False)()
            for way in ("env_to_module", "module_to_env")
        )
        if filters and not any(type(each).__name__ == "MeanStdFilter" for each in before):
            before += ConnectorFactory(False, None)()
        if any(type(each).__name__ == "FlattenObservations" for each in before):
            raise UnsupportedError(
                "A policy that was loaded alone does not tell the space that FlattenObservations "
                "flattens. Load the algorithm with from_checkpoint(path), and give Actor that."
            )
        spaces = described.observation_space, described.action_space
        return ModuleInference(policy, spaces, (before, after), lambda: filters)

    def local_sampler(self, algo: Algorithm) -> Sampler:
        """Under `create_local_env_runner=False`, one without an env that follows the learner."""
        sampler = super().local_sampler(algo)
        if sampler is not None:
            return sampler
        sampler, iteration = vars(algo).get(_OWN_RUNNER, (None, None))
        if sampler is None:
            sampler = self.group(algo).env_runner_cls(
                config=algo.config, worker_index=0, spaces=algo.spaces
            )
        if iteration != algo.iteration:
            weights = algo.learner_group.get_weights()
            for policy_id, module in modules_in(sampler.module).items():
                module.set_state(weights[policy_id])
            if connector_named(sampler, "MeanStdFilter"):
                _set_filter_state(super().on_samplers(algo, _filter_state)[0], True, sampler)
            setattr(algo, _OWN_RUNNER, (sampler, algo.iteration))
        return sampler

    def on_samplers(
        self, algo: Algorithm, function: Callable[[Sampler], _Result], *, evaluation: bool = False
    ) -> list[_Result]:
        own = [] if evaluation else vars(algo).get(_OWN_RUNNER, ())[:1]
        return [*map(function, own), *super().on_samplers(algo, function, evaluation=evaluation)]

    def on_learners(
        self, algo: Algorithm, policy_id: str, function: Callable[[Any], _Result]
    ) -> list[_Result]:
        return each_learner(algo, lambda learner: function(modules_in(learner.module)[policy_id]))

    def steps_sampled(self, algo: Algorithm) -> int | None:
        counted = getattr(algo, "metrics", None) and algo.metrics.peek(_STEPS_KEY, default=0)
        return int(counted or 0) or None

    def lifetime_steps(self, reported: int, counted: int) -> int:
        return counted  # several releases miscount

    def on_optimizers(self, algo: Algorithm, function: Callable[[str, Any], None]) -> None:
        each_learner(algo, functools.partial(_on_optimizers, function))

    def share_filters(self, algo: Algorithm, *, gathers: bool) -> None:
        """RLlib's own merging misses the filter behind a connector that has no state."""
        own = connector_named(self.local_sampler(algo), "MeanStdFilter")
        if gathers and algo.config["num_workers"]:
            state = own.merge_states(self.on_samplers(algo, _filter_state))
            self.on_samplers(algo, functools.partial(_set_filter_state, state, True))
        frozen = functools.partial(_set_filter_state, own.get_state(), False)
        self.on_samplers(algo, frozen, evaluation=True)

    def prepare(self, algo: Algorithm) -> None:
        each_learner(algo, add_missing_mixin)
        self._prepare_exploration(algo, self.steps_sampled(algo) or 0)
        if PROFILE.schedules_get_agent_steps:
            algo.learner_group.additional_update = functools.partial(_update_schedules, algo)

    def _prepare_exploration(self, algo: Algorithm, steps: int) -> None:
        for evaluation in (False, True) if algo.local_replay_buffer is not None else ():
            self.on_samplers(algo, functools.partial(_add_q_mixins, steps), evaluation=evaluation)

    def prepare_replay(self, algo: Algorithm, intensity: float | None) -> None:
        from rlshim.stacks.new.replay_buffer import TransitionReplayBuffer

        stock, modules = algo.local_replay_buffer, modules_in(self.local_sampler(algo).module)
        if is_stock_buffer(type(stock)) and not any(x.is_stateful() for x in modules.values()):
            alpha = getattr(stock, "_alpha", 0.0)
            algo.local_replay_buffer = TransitionReplayBuffer(
                stock.capacity, alpha, algo.config.seed
            )
        pace_updates(algo, lambda algo: algo.local_replay_buffer.get_added_timesteps(), intensity)

    def follow_own_config(self, algo: Algorithm, steps: int) -> None:
        each_learner(algo, functools.partial(_follow_schedules, steps))
        self._prepare_exploration(algo, steps)

    def resume(self, algo: Algorithm, iteration: int | None, steps: int | None) -> None:
        super().resume(algo, iteration, steps)
        if PROFILE.restore_miscounts_steps:
            self._settle_step_count(algo)

    def _settle_step_count(self, algo: Algorithm) -> None:
        """Schedules read this count. Let the samplers report theirs now, and then undo the sum."""
        log, key = algo.metrics, _STEPS_KEY
        saved = log.peek(key, default=0)
        if saved:
            self.group(algo).sync_env_runner_states(config=algo.config, env_steps_sampled=saved)
            reports = self.on_samplers(algo, lambda sampler: sampler.get_metrics())
            counts = [{LIFETIME_STEPS: r[LIFETIME_STEPS]} for r in reports if LIFETIME_STEPS in r]
            getattr(log, member_name(PROFILE, "aggregate_metrics"))(counts, key=key[0])
            log.log_value(key, saved - log.peek(key), reduce="sum")


def add_missing_mixin(learner: Any) -> None:
    if not hasattr(learner, "rlshim_algorithm"):
        from rlshim.stacks.new.learner_mixin import LearnerMixin

        add_mixin(LearnerMixin, learner)
        learner.finish_build()


def _add_q_mixins(steps: int, sampler: Sampler) -> None:
    config, journal = sampler.config, journal_of(sampler)
    journal.set_clock(steps, max(config["num_workers"], 1))
    is_async = "async" in str(getattr(config, "gym_env_vectorize_mode", "")).lower()
    for module in modules_in(sampler.module).values():
        if hasattr(module, "_qf_forward_helper"):
            add_mixin(QModuleMixin, module)
            module.rlshim_clock = None if is_async or config.in_evaluation else journal.clock


def _update_schedules(algo: Algorithm, **arguments: Any) -> Any:
    group, steps = algo.learner_group, algo._counters[STEPS]
    return type(group).additional_update(group, **{**arguments, "timestep": steps})


def _filter_state(sampler: Sampler) -> Any:
    return connector_named(sampler, "MeanStdFilter").get_state()


def _set_filter_state(state: Any, updates: bool, sampler: Sampler) -> None:
    connector = connector_named(sampler, "MeanStdFilter")
    if connector is not None:  # evaluation may have been told to have none
        connector.set_state(state)
        connector._update_stats = updates


def _on_optimizers(function: Callable[[str, Any], None], learner: Any) -> None:
    for policy_id, names in learner._module_optimizers.items():
        for name in names:
            function(policy_id, learner._named_optimizers[name])


def _follow_schedules(steps: int, learner: Any) -> None:
    for optimizer in learner._named_optimizers.values():
        unwrap_scalars(optimizer)
        schedule = learner._optimizer_lr_schedules.get(optimizer)
        if schedule is not None and not getattr(learner, "_lr_schedulers", None):
            learner._set_optimizer_lr(optimizer, schedule.update(timestep=steps))
    for schedule in getattr(learner, "entropy_coeff_schedulers_per_module", {}).values():
        schedule.update(timestep=steps)


def each_learner(algo: Algorithm, function: Callable[[Any], _Result]) -> list[_Result]:
    group, call = algo.learner_group, functools.partial(between_updates, function)
    if group.is_local:
        return [call(group._learner)]
    results = [answer.get() for answer in group.foreach_learner(call)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
