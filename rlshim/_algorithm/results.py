"""Adds rlshim's section to each result of training and of evaluation."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections import defaultdict
from typing import Any

from ray.experimental import internal_kv as store

from rlshim._algorithm.episodes import EpisodeRecorder, runner_in
from rlshim._algorithm.evaluation_function import keeping_its_figures
from rlshim._algorithm.spec import AlgorithmSpec
from rlshim._helpers import warn
from rlshim._hooks import Order, hook
from rlshim._metrics.callbacks import Logger
from rlshim._metrics.metrics import (
    LIFETIME_SUM,
    SECTION,
    add_columns,
    custom_metrics,
    figures_beside_episodes,
    learner_stats,
    lifetime_steps,
    metrics,
    native_figures,
    native_losses,
    summarise,
)
from rlshim._releases.members import has
from rlshim._releases.rllib_names import EVALUATION
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.corrections import Correction, note_run, require_run
from rlshim._stacks.runners import on_runners, runner_group
from rlshim._stacks.state import (
    EpisodeSummary,
    LoggedValue,
    RunnerStats,
    runner_state,
)
from rlshim._stacks.steps import settle_steps, settled_steps
from rlshim._types import Algorithm, EnvRunner, Json, Settings
from rlshim.errors import DataLossWarning


class ResultRecorder(EpisodeRecorder):
    """Each native callback object has one. These hooks run in the algorithm's."""

    def __init__(self, spec: AlgorithmSpec) -> None:
        super().__init__(spec)
        self._channel = f"rlshim/{uuid.uuid4().hex}" if spec.loses_runners else None
        is_blind = spec.hides_failures and not spec.raises_runner_errors
        self._failure_key = f"rlshim-failure/{uuid.uuid4().hex}" if is_blind else None
        self._window: list[EpisodeSummary] = []
        self._held = RunnerStats()  # of training, from before an evaluation on its envs
        self._logged: list[LoggedValue] = []  # by hooks in the main process
        self._warned: set[str] = set()
        self._evaluation: Json | None = None  # the latest
        self.users_figures: Json = {}  # of that, from a function of the user's
        self._iteration = self._reported = 0
        self.lifetime_sums: dict[str, float] = defaultdict(float)
        self.ended: list[EpisodeSummary] = []  # in the latest iteration
        self.agent_steps = 0  # likewise
        self.evaluated: list[EpisodeSummary] = []  # in the latest evaluation

    def logger(self, keywords: Settings) -> Logger:
        if runner_in(keywords) is not None:
            return super().logger(keywords)
        return Logger(self._logged, keywords.get("metrics_logger"))

    def resume(self, algorithm: Algorithm, steps: int, iteration: int) -> None:
        """After a restore, count on from the checkpoint, and forget what came before."""
        self._collect(algorithm)
        settle_steps(algorithm, steps)
        self._iteration, self._window = iteration, []
        self._reported, self._held = 0, RunnerStats()

    def hook_results(self, algorithm: Algorithm) -> None:
        hook(algorithm, "evaluate", self._evaluate, Order.RESULTS)
        hook(algorithm, "log_result", _require_result_hook, Order.GUARD)

    def _evaluate(
        self, algorithm: Algorithm, evaluate: Any, /, *args: object, **kwargs: object
    ) -> Json:
        """This hook adds rlshim's section to what the algorithm's own method returns."""
        has_hooks = has("Callbacks.on_evaluate_start")
        borrows = runner_group(algorithm, evaluation=True) is None  # it plays training's envs
        if borrows:
            self._held += self._collect(algorithm)
        if not has_hooks:
            self.on_evaluate_start(algorithm=algorithm)
        self._evaluation, self.evaluated = None, []
        with keeping_its_figures(algorithm) as self.users_figures:
            result = evaluate(*args, **kwargs)
        self._note_evaluation(self._collect(algorithm, evaluation=not borrows))
        inner = result["evaluation"] if list(result) == ["evaluation"] else result
        inner.update(self.users_figures)
        self._evaluation = figures_beside_episodes(self._evaluation, self.users_figures, inner)
        if not has_hooks:
            self._pass_on("on_evaluate_end", {"algorithm": algorithm, "evaluation_metrics": result})
        if not self._evaluation:
            return result
        whole = {**inner, SECTION: self._evaluation}
        return whole if inner is result else {"evaluation": whole}

    def on_evaluate_start(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        self._collect(algorithm, evaluation=True)
        if self.spec.shares_filters:
            self._stack.learner.share_filters(
                algorithm, gathers=not self.spec.evaluates_in_parallel
            )
        self._pass_on("on_evaluate_start", {"algorithm": algorithm, **keywords})

    def _note_evaluation(self, fresh: RunnerStats) -> None:
        if fresh.episodes:
            self.evaluated = fresh.episodes
            self._evaluation = summarise(fresh.episodes, len(fresh.episodes), fresh.logged)
        self._warn_of_losses(fresh)

    def on_train_result(self, *, result: Json, **keywords: Any) -> None:
        algorithm = keywords.get("algorithm") or keywords["trainer"]
        if self.spec.shares_filters:
            self._stack.learner.share_filters(algorithm, gathers=True)
        note_run(algorithm, Correction.RESULTS)
        fresh = self._held + self._collect(algorithm, settled=settled_steps(algorithm))
        self._held = RunnerStats()
        self.ended = fresh.episodes
        self._keep_up(algorithm)
        for name in result.keys() & set(EVALUATION):  # its section is part of this result's
            result[name] = {key: x for key, x in (result[name] or {}).items() if key != SECTION}
        section = self._steps(algorithm, result, fresh.steps)
        section["losses"] = self._losses(algorithm, result)
        section.update(self._figures(algorithm, result, section["losses"]))
        self.agent_steps = fresh.agent_steps or section["env_steps_this_iter"]
        if self.spec.sees_envs:
            window, count = self.spec.window, len(fresh.episodes)
            if window:
                self._window = (self._window + fresh.episodes)[-max(window, count) :]
            else:
                self._window = fresh.episodes
            section.update(summarise(self._window, count, self._with_lifetimes(fresh.logged)))
            self._note_evaluation(self._collect(algorithm, evaluation=True))  # if asynchronous
            interval, evaluation = self.spec.evaluation_interval, self._evaluation
            if evaluation and interval and result["training_iteration"] % interval == 0:
                section["evaluation"] = evaluation
                result[EVALUATION[0]] = {**result.get(EVALUATION[0], {}), **self.users_figures}
        result[SECTION], self._evaluation = section, None
        self._warn_if_idle(result, section["losses"])
        self._warn_of_losses(fresh)
        if self._users.has("on_train_result"):
            own = {"algorithm": algorithm, "result": result, "metrics": metrics(result)}
            self._pass_on("on_train_result", {**keywords, **own})
        self.finish_result(result=result)

    def finish_result(self, *, result: Json, **_: Any) -> None:
        logged = self._with_lifetimes(self._logged)
        result[SECTION].get("custom", {}).update(custom_metrics([], logged))
        self._logged.clear()
        if result.get("trial_id", "default") != "default":  # Tune is running it
            adapter_config = self.spec.adapter_config
            policies = [*adapter_config.needs, *adapter_config.scripted_policies]
            add_columns(result, policies, evaluates=bool(self.spec.evaluation_interval))

    def _with_lifetimes(self, logged: list[LoggedValue]) -> list[LoggedValue]:
        """Return them with the sums of all iterations in place of this one's."""
        for name, reduction, value in logged:
            if reduction == LIFETIME_SUM:
                self.lifetime_sums[name] += value
        sums = [(name, LIFETIME_SUM, x) for name, x in self.lifetime_sums.items()]
        return [entry for entry in logged if entry[1] != LIFETIME_SUM] + sums

    def _steps(self, algorithm: Algorithm, result: Json, counted: int) -> Json:
        before, reported = settled_steps(algorithm), int(lifetime_steps(result) or 0)
        if result["training_iteration"] != self._iteration + 1:  # RLlib's own restore() was called
            before = max(reported - counted, 0)
        self._iteration = result["training_iteration"]
        if not self.spec.sees_envs:  # no env runner of ours has counted them
            counted = max(reported - before, 0)
        settle_steps(algorithm, before + counted)
        return {"env_steps_lifetime": before + counted, "env_steps_this_iter": counted}

    def _losses(self, algorithm: Algorithm, result: Json) -> dict[str, float | None]:
        losses = native_losses(result)
        if list(losses) == [DEFAULT_POLICY]:  # Ray 1.x files all of APPO's and IMPALA's there
            losses = {name: losses.get(name) for name in self.spec.adapter_config.needs}
        missing = self._stack.learner.missing_losses(algorithm) if None in losses.values() else {}
        return {name: missing.get(name) if x is None else x for name, x in losses.items()}

    def _figures(self, algorithm: Algorithm, result: Json, losses: Json) -> Json:
        """All but the rates are left out for a policy that has not learnt in this iteration."""
        figures, reported = native_figures(result), learner_stats(result)
        for policy_id, own in self._stack.learner.figures(algorithm, reported).items():
            prefix = f"{policy_id}/" if self.spec.context.multi_agent else ""
            self._logged += [(f"{prefix}{k}", "mean", x) for k, x in own.pop("own", {}).items()]
            for name, number in own.items():
                if policy_id in losses or name in ("learning_rate", "epsilon"):
                    figures[name][policy_id] = number
        if self.spec.context.algorithm == "DQN":  # it has no other loss
            figures["value_loss"] = dict(losses)
        for name in reported.keys() - losses.keys():
            for by_policy in figures.values():
                by_policy.pop(name, None)
        return figures

    def _warn_if_idle(self, result: Json, losses: dict[str, float | None]) -> None:
        before, self._reported = self._reported, int(lifetime_steps(result) or 0)
        if self.spec.must_learn and (self._reported == before or not losses):
            warn(
                f"Iteration {result['training_iteration']} trained on nothing: no batch reached "
                "the learner. If the env is slow, raise sample_timeout_s or shorten "
                "rollout_fragment_length. If not, check that an agent uses a policy that trains."
            )

    def _warn_of_losses(self, fresh: RunnerStats) -> None:
        for kind in sorted(fresh.warnings.keys() - self._warned):
            self._warned.add(kind)
            warn(DataLossWarning(fresh.warnings[kind], kind))

    def raise_failure(self) -> None:
        """RLlib restarts or drops an env runner that has failed, and tells nobody why."""
        found = self._failure_key and store._internal_kv_get(self._failure_key)
        if found:
            store._internal_kv_del(self._failure_key)
            raise pickle.loads(found)

    def _keep_up(self, algorithm: Algorithm) -> None:
        """It runs once the runners' stats are in, and before the user's hooks."""

    def _collect(
        self, algorithm: Algorithm, *, evaluation: bool = False, settled: int | None = None
    ) -> RunnerStats:
        """Take the runners' stats. At the end of an iteration, their clocks get the `settled` count.

        With a channel, remote runners from now on leave each fragment's stats in Ray's store.
        """
        if not self.spec.sees_envs:
            return RunnerStats()
        self.raise_failure()
        channel = None if evaluation else self._channel
        take = functools.partial(_take_stats, channel, self._failure_key, algorithm.logdir, settled)
        parts = on_runners(algorithm, take, evaluation=evaluation)
        left = _take_from_store(channel) if channel else []
        return sum([*left, *parts], RunnerStats())


def _require_result_hook(algorithm: Algorithm, log_result: Any, /, result: Json) -> None:
    log_result(result)
    require_run([algorithm], Correction.RESULTS)


def _take_from_store(channel: str) -> list[RunnerStats]:
    found = []
    for key in sorted(store._internal_kv_list(channel)):
        found.append(pickle.loads(store._internal_kv_get(key)))
        store._internal_kv_del(key)
    return found


def _take_stats(
    channel: str | None,
    failure_key: str | None,
    log_folder: str,
    settled: int | None,
    runner: EnvRunner,
) -> RunnerStats:
    state = runner_state(runner)
    if getattr(runner, "worker_index", None):
        state.channel, state.failure_key = channel, failure_key
    if settled is not None:
        state.clock.follow(settled)
    if state.writer:
        state.writer.log_folder = log_folder
        state.writer.write()
    return state.take_stats()
