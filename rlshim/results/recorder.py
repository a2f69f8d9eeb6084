"""Keeps a built algorithm true to its config, and adds rlshim's section to each result."""

from __future__ import annotations

import contextlib
import functools
import sys
import uuid
import warnings
import weakref
from types import SimpleNamespace
from typing import Any, Callable, Iterator

from rlshim.errors import DataLossWarning, RlshimWarning
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.policies.league import stored_league
from rlshim.releases.rllib import default_callbacks
from rlshim.results import news
from rlshim.results.columns import add_columns
from rlshim.results.episodes import EpisodeRecorder, sampler_in
from rlshim.results.logger import Entry, Logger, reduced
from rlshim.results.metrics import lifetime_steps, metrics, native_losses
from rlshim.results.setup import CallbackSetup
from rlshim.results.summaries import SECTION, Summary, summarise
from rlshim.stacks import Algorithm, stack_of
from rlshim.stacks.optimizers import set_options
from rlshim.stacks.records import DEFAULT_POLICY

# Where RLlib lacks these hooks, the recorder fires them.
FIRED_HERE = ("on_algorithm_init", "on_checkpoint_loaded", "on_evaluate_start", "on_evaluate_end")


class Recorder(EpisodeRecorder):
    """One for each native callback object: in each sampler, and in the algorithm."""

    def __init__(self, setup: CallbackSetup) -> None:
        super().__init__(setup)
        self._channel = f"rlshim/{uuid.uuid4().hex}" if setup.loses_runners else None
        self._window: list[Summary] = []
        self._held: list[news.News] = []  # of training, from before an evaluation on its envs
        self._logged: list[Entry] = []  # by hooks in the main process
        self._warned: set[str] = set()
        self._evaluation: dict[str, Any] | None = None  # the latest
        self._is_prepared = False
        self.upkeep: Callable[[Algorithm], None] | None = None  # once a league has changed
        self.is_restoring = False  # rlshim's restore is under way, and will call `resume`
        self._iteration = self._reported = 0
        self.steps_before = 0  # lifetime steps at the last result

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, (self._setup,)

    def hear(self, hook: str, keywords: dict[str, Any]) -> None:
        if hasattr(self, hook):
            getattr(self, hook)(**keywords)
        else:
            self._pass_on(hook, keywords)

    def logger(self, keywords: dict[str, Any]) -> Logger:
        if sampler_in(keywords) is not None:
            return super().logger(keywords)
        return Logger(self._logged, keywords.get("metrics_logger"))

    def on_algorithm_init(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        """Called again wherever a release may have had no such hook."""
        if self._is_prepared:
            return
        self._is_prepared = True
        self._stack.prepare(algorithm)
        if self._setup.context.algorithm in ("DQN", "SAC"):
            self._stack.prepare_replay(algorithm, self._setup.training_intensity)
        self.set_optimizer_options(algorithm)
        if self._channel:
            self._collect(algorithm)
        algorithm.evaluate = functools.partial(self._evaluate, weakref.ref(algorithm))
        self._pass_on("on_algorithm_init", {"algorithm": algorithm, **keywords})

    def set_optimizer_options(self, algorithm: Algorithm) -> None:
        options = self._setup.optimizer_options
        if options:
            likes = getattr(stored_league(algorithm), "likes", {})
            options = {**options, **{name: options.get(like, {}) for name, like in likes.items()}}
            self._stack.on_optimizers(algorithm, functools.partial(set_options, options))

    def on_checkpoint_loaded(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        if not self.is_restoring:  # RLlib's own restore() was called
            self._stack.follow_own_config(algorithm, self._stack.steps_sampled(algorithm) or 0)
            self.set_optimizer_options(algorithm)
            self._pass_on("on_checkpoint_loaded", {"algorithm": algorithm, **keywords})

    def resume(self, algorithm: Algorithm, steps: int, iteration: int) -> None:
        """After a restore: count on from the checkpoint, and forget what came before."""
        self.on_algorithm_init(algorithm=algorithm)
        self.set_optimizer_options(algorithm)
        self._collect(algorithm)
        self.steps_before, self._iteration, self._window = steps, iteration, []
        self._reported, self._held = 0, []
        self._pass_on("on_checkpoint_loaded", {"algorithm": algorithm})

    def on_env_runners_recreated(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        self._stack.prepare(algorithm)
        if self.upkeep:
            self.upkeep(algorithm)
        self._pass_on("on_env_runners_recreated", {"algorithm": algorithm, **keywords})

    def _evaluate(self, reference: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in the algorithm for its `evaluate`."""
        algorithm, caller = reference(), sys._getframe(1).f_globals.get("__name__", "")
        has_hooks = hasattr(default_callbacks(), "on_evaluate_start")
        borrows = self._stack.group(algorithm, evaluation=True) is None  # it plays training's envs
        if borrows:
            self._held.append(self._collect(algorithm))
        if not has_hooks:
            self.on_evaluate_start(algorithm=algorithm)
        self._evaluation = None
        result = type(algorithm).evaluate(algorithm, *args, **kwargs)
        self._note_evaluation(self._collect(algorithm, evaluation=not borrows))
        if not has_hooks:
            self.on_evaluate_end(algorithm=algorithm, evaluation_metrics=result)
        if self._evaluation and not caller.startswith(("ray.rllib", "concurrent")):
            inner = result["evaluation"] if list(result) == ["evaluation"] else result
            whole = {**inner, SECTION: self._evaluation}
            result, self._evaluation = whole if inner is result else {"evaluation": whole}, None
        return result

    def on_evaluate_start(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        self._collect(algorithm, evaluation=True)
        if self._setup.shares_filters:
            self._stack.share_filters(algorithm, gathers=not self._setup.evaluates_in_parallel)
        self._pass_on("on_evaluate_start", {"algorithm": algorithm, **keywords})

    def on_evaluate_end(self, *, algorithm: Algorithm, **keywords: Any) -> None:
        self._pass_on("on_evaluate_end", {"algorithm": algorithm, **keywords})

    def _note_evaluation(self, fresh: news.News) -> None:
        if fresh.episodes:
            self._evaluation = summarise(fresh.episodes, len(fresh.episodes), reduced(fresh.logged))
        self._warn_of_losses(fresh)

    def on_train_result(self, *, result: dict[str, Any], **keywords: Any) -> None:
        algorithm = keywords.get("algorithm") or keywords["trainer"]
        self.on_algorithm_init(algorithm=algorithm)
        if self._setup.shares_filters:
            self._stack.share_filters(algorithm, gathers=True)
        fresh, self._held = news.joined([*self._held, self._collect(algorithm)]), []
        if self.upkeep:
            self.upkeep(algorithm)
        section = {**self._steps(result, fresh.steps), "losses": self._losses(algorithm, result)}
        if self._setup.sees_envs:
            window, count = self._setup.window, len(fresh.episodes)
            self._window = (self._window + fresh.episodes)[-max(window or 0, count) :]
            self._window = self._window if window else fresh.episodes
            section.update(summarise(self._window, count, reduced(fresh.logged)))
            self._note_evaluation(
                self._collect(algorithm, evaluation=True)
            )  # of an asynchronous one
            interval, evaluation = self._setup.evaluation_interval, self._evaluation
            if evaluation and interval and result["training_iteration"] % interval == 0:
                section["evaluation"] = evaluation
        result[SECTION], self._evaluation = section, None
        self._warn_if_idle(result, section["losses"])
        self._warn_of_losses(fresh)
        if self._users.has("on_train_result"):
            own = {"algorithm": algorithm, "result": result, "metrics": metrics(result)}
            self._pass_on("on_train_result", {**keywords, **own})
        self.finish_result(result=result)

    def finish_result(self, *, result: dict[str, Any], **_: Any) -> None:
        result[SECTION].get("custom", {}).update(reduced(self._logged))
        self._logged.clear()
        if result.get("trial_id", "default") != "default":  # Tune is running it
            view_config = self._setup.view_config
            policies = [*view_config.needs, *view_config.scripts]
            add_columns(result, policies, evaluates=bool(self._setup.evaluation_interval))

    def _steps(self, result: dict[str, Any], counted: int) -> dict[str, Any]:
        steps = int(lifetime_steps(result) or 0)
        if result["training_iteration"] != self._iteration + 1:  # RLlib's own restore() was called
            self.steps_before = max(steps - counted, 0)
        self._iteration = result["training_iteration"]
        if self._setup.sees_envs:
            steps = self._stack.lifetime_steps(steps, self.steps_before + counted)
        before, self.steps_before = self.steps_before, steps
        return {"env_steps_lifetime": steps, "env_steps_this_iter": steps - before}

    def _losses(self, algorithm: Algorithm, result: dict[str, Any]) -> dict[str, float | None]:
        losses = native_losses(result)
        if list(losses) == [DEFAULT_POLICY]:  # Ray 1.x files all of APPO's and IMPALA's there
            losses = {name: losses.get(name) for name in self._setup.view_config.needs}
        missing = self._stack.missing_losses(algorithm) if None in losses.values() else {}
        return {name: missing.get(name) if x is None else x for name, x in losses.items()}

    def _warn_if_idle(self, result: dict[str, Any], losses: dict[str, float | None]) -> None:
        before, self._reported = self._reported, int(lifetime_steps(result) or 0)
        if self._setup.must_learn and (self._reported == before or not losses):
            warnings.warn(
                f"Iteration {result['training_iteration']} trained on nothing: no batch reached "
                "the learner. If the env is slow, raise sample_timeout_s or shorten "
                "rollout_fragment_length. If not, check that an agent uses a policy that trains.",
                RlshimWarning,
                stacklevel=2,
            )

    def _warn_of_losses(self, fresh: news.News) -> None:
        for kind in sorted(fresh.warnings.keys() - self._warned):
            self._warned.add(kind)
            warnings.warn(DataLossWarning(fresh.warnings[kind], kind), stacklevel=2)

    def _collect(self, algorithm: Algorithm, *, evaluation: bool = False) -> news.News:
        if not self._setup.sees_envs:
            return news.News(0, [], [], {})
        channel = None if evaluation else self._channel
        return news.collect(self._stack, algorithm, channel, evaluation=evaluation)


def recorder_of(algo: Algorithm) -> Recorder | None:
    """None for an algorithm that RLlib's own config built."""
    callbacks = algo.callbacks if isinstance(algo.callbacks, list) else [algo.callbacks]
    return next((c.rlshim_recorder for c in callbacks if hasattr(c, "rlshim_recorder")), None)


def view_config_of(algo: Algorithm) -> TrainingViewConfig | None:
    recorder = recorder_of(algo)
    return None if recorder is None else recorder._setup.view_config


def view_config_in(config: Any) -> TrainingViewConfig | None:
    """In RLlib's own config, as a checkpoint holds it."""
    keys = config if isinstance(config, dict) else vars(config)
    callbacks = keys.get("callbacks_class") or keys.get("callbacks")
    return getattr(getattr(callbacks, "rlshim_setup", None), "view_config", None)


def configured_like(algo: Algorithm, policy_id: str) -> str | None:
    """The policy of rlshim's config whose spaces and codecs this one has."""
    config = view_config_of(algo)
    like = getattr(stored_league(algo), "likes", {}).get(policy_id, policy_id)
    if config is None or like in config.own_spaces:
        return like if config else None
    first, *others = config.own_spaces  # RLlib's own call has added it
    is_plain = not config.has_groups and all(
        config.own_spaces[x] == config.own_spaces[first] for x in others
    )
    return first if is_plain else None


def finish_build(algo: Algorithm) -> Algorithm:
    recorder = recorder_of(algo)
    if recorder:
        recorder.on_algorithm_init(algorithm=algo)
    return algo


@contextlib.contextmanager
def restoring(algo: Algorithm) -> Iterator[None]:
    """Around RLlib's restore, if `resume` is to follow."""
    recorder = recorder_of(algo) or SimpleNamespace()
    stack_of(algo).before_restore(algo)
    recorder.is_restoring = True
    try:
        yield
    finally:
        recorder.is_restoring = False
