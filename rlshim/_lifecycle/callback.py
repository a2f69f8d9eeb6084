"""The one native callback of rlshim's configs. It keeps a built algorithm true to its config."""

from __future__ import annotations

import contextlib
import functools
import re
import weakref
from typing import Any, ContextManager

from rlshim._algorithm.episodes import runner_in, with_todays_keywords
from rlshim._algorithm.results import ResultRecorder
from rlshim._algorithm.spec import AlgorithmSpec, lifecycle_of, set_optimizer_options
from rlshim._checkpoints.extras import resume_counts
from rlshim._env.scope import UNDER_CONFIG
from rlshim._helpers import Parameters, did_you_mean, warn
from rlshim._league.league import keep_league_up
from rlshim._lifecycle.guards import guard_methods
from rlshim._metrics.callbacks import own_hooks
from rlshim._metrics.metrics import native_losses
from rlshim._releases.member_table import Need
from rlshim._releases.members import names_of, require_members
from rlshim._releases.rllib_names import (
    HOOKS,
    REWRITING,
    SEEING_BATCHES,
    SILENT_HOOKS,
    default_callbacks,
)
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._stacks.corrections import Correction, require_run
from rlshim._stacks.evaluation import wait_for_each_round
from rlshim._stacks.failures import watch_runners
from rlshim._stacks.handle import expect_envs, expect_no_envs
from rlshim._stacks.state import algorithm_state, runner_state
from rlshim._stacks.steps import settle_steps, settled_steps
from rlshim._storing import stored
from rlshim._types import Algorithm, Json, Settings
from rlshim.errors import RlshimError, UnsupportedError

# Where RLlib lacks these hooks, rlshim fires them.
FIRED_HERE = (
    "on_algorithm_init",
    "on_checkpoint_loaded",
    "on_evaluate_start",
    "on_evaluate_end",
    "on_episode_created",
    REWRITING,
)
_TODAY = {older: name for name, names in HOOKS.items() for older in names}


@stored
class Lifecycle(ResultRecorder):
    _algorithm: weakref.ref[Algorithm] | None = None  # once it is prepared
    _has_checked_learning = False

    def __reduce__(self) -> tuple[object, ...]:
        return Lifecycle, (self.spec,)

    @property
    def steps_before(self) -> int:
        """The trial's class in a checkpoint of format 1 reads the count of env steps here."""
        return settled_steps(self._algorithm()) if self._algorithm else 0

    def hear(self, name: str, keywords: Settings) -> None:
        if hasattr(self, name):
            getattr(self, name)(**keywords)
        else:
            self._pass_on(name, keywords)

    def on_algorithm_init(self, *, algorithm: Algorithm, **keywords: object) -> None:
        """It is called again wherever a release may have had no such hook."""
        if self._algorithm is not None:
            return
        self._algorithm = weakref.ref(algorithm)
        require_members(Need.TRAINING, self._stack.name, self.spec.context.algorithm)
        expect_no_envs()
        settle_steps(algorithm, 0)
        if self.spec.raises_runner_errors:
            watch_runners(algorithm)
        self._stack.learner.watch_threads(algorithm)
        self._stack.learner.prepare(algorithm)
        if self.spec.context.algorithm in ("DQN", "SAC"):
            self._stack.learner.prepare_replay(algorithm, self.spec.training_intensity)
        set_optimizer_options(algorithm)
        if self._channel:
            self._collect(algorithm)
        guard_methods(algorithm)
        wait_for_each_round(algorithm)
        self.hook_results(algorithm)
        self._pass_on("on_algorithm_init", {"algorithm": algorithm, **keywords})

    def on_train_result(self, *, result: Json, **keywords: Any) -> None:
        algorithm = keywords.get("algorithm") or keywords["trainer"]
        was_prepared = self._algorithm is not None  # not if it was built with no hook for that
        self.on_algorithm_init(algorithm=algorithm)
        if was_prepared:
            has_losses = any(loss is not None for loss in native_losses(result).values())
            self._check_corrections(algorithm, has_losses=has_losses)
        super().on_train_result(result=result, **keywords)

    def _check_corrections(self, algorithm: Algorithm, *, has_losses: bool) -> None:
        """The env runners check their own, after each sample."""
        if algorithm_state(algorithm).is_paced:
            require_run([algorithm], Correction.PACE)
        if not self._has_checked_learning:
            learner = self._stack.learner
            self._has_checked_learning = learner.check_corrections(algorithm, has_losses)

    def _keep_up(self, algorithm: Algorithm) -> None:
        keep_league_up(algorithm)
        learner = self._stack.learner
        if self.spec.context.algorithm in ("APPO", "IMPALA"):  # for `algo.get_module()`
            learner.catch_up(algorithm, learner.policy_ids(algorithm))
        learner.forget_old_agents(algorithm, self.spec.adapter_config.agents)

    def on_checkpoint_loaded(self, *, algorithm: Algorithm, **keywords: object) -> None:
        if not algorithm_state(algorithm).is_in_checkpoint:  # it is one that RLlib alone reads
            steps = self._stack.learner.rllibs_steps(algorithm)
            resume_counts(algorithm, None, steps)
            set_optimizer_options(algorithm)
            self._pass_on("on_checkpoint_loaded", {"algorithm": algorithm, **keywords})

    def resume(self, algorithm: Algorithm, steps: int, iteration: int) -> None:
        set_optimizer_options(algorithm)
        super().resume(algorithm, steps, iteration)
        self._pass_on("on_checkpoint_loaded", {"algorithm": algorithm})

    def on_env_runners_recreated(self, *, algorithm: Algorithm, **keywords: object) -> None:
        self.raise_failure()
        self._stack.learner.prepare(algorithm)
        keep_league_up(algorithm)
        self._pass_on("on_env_runners_recreated", {"algorithm": algorithm, **keywords})


def finish_build(algo: Algorithm) -> Algorithm:
    lifecycle = lifecycle_of(algo)
    if lifecycle:
        lifecycle.on_algorithm_init(algorithm=algo)
    return algo


def _native_name(hook: str, context: BuildContext) -> str | None:
    """Return the name under which this release and stack fire the hook, if they do."""
    if hook in HOOKS:
        names = names_of(*(f"Callbacks.{name}" for name in HOOKS[hook]))
    else:  # rlshim knows nothing of it, and only passes it on
        names = [hook] if hook in dir(default_callbacks()) else []
    silent = STACKS[context.stack].traits.silent_hooks
    return next((name for name in names if name not in silent), None)


def _check_silent_hooks(hooks: dict[str, str], context: BuildContext) -> None:
    """`hooks` has by name the owner of each that would never fire. Some may be plain methods."""
    known = {*_TODAY, *(name for names in SILENT_HOOKS.values() for name in names)}
    # A release without these hooks never does what they report.
    hooks = {
        k: x for k, x in hooks.items() if not (k in known and re.search("recreated|offline", k))
    }
    refused = [f"{owner}{hook}" for hook, owner in hooks.items() if hook in known]
    if refused:
        raise UnsupportedError(
            f"{context} never fires {', '.join(refused)}. Move that work to a hook of "
            "rlshim.Callbacks, or choose the other API stack."
        )
    for hook, owner in hooks.items():
        warn(f"{owner}{hook} is no hook, and never fires.{did_you_mean(hook, list(HOOKS))}")


def _native_hooks(cls: Any, context: BuildContext, silent: dict[str, str]) -> list[str]:
    """Return the hooks that a native callback class defines itself. It adds to those that cannot fire."""
    base = default_callbacks()
    if not isinstance(cls, type):
        return [name for name in dir(base) if name.startswith("on_")]
    hooks = own_hooks(cls, base)
    for name in hooks:
        is_rllibs = getattr(getattr(cls, name), "__module__", "").startswith("ray.")
        if not is_rllibs and (
            name in STACKS[context.stack].traits.silent_hooks or not hasattr(base, name)
        ):
            silent[name] = f"{cls.__name__}."
    return [name for name in hooks if hasattr(base, name)]


def _heard_hooks(spec: AlgorithmSpec) -> dict[str, str]:
    """Return today's name by RLlib's, for each hook that the recorder is to hear."""
    names = {hook: _native_name(hook, spec.context) for hook in spec.recorded_hooks()}
    return {native: hook for hook, native in names.items() if native}


@stored
class Dispatcher:
    """The first base of a class that also derives from the user's first native callback."""

    rlshim_setup: AlgorithmSpec

    def __init__(self, *args: Any, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        natives = self.rlshim_setup.natives
        self.rlshim_recorder = Lifecycle(self.rlshim_setup)
        self.rlshim_heard = _heard_hooks(self.rlshim_setup)
        self.rlshim_others = [cls() for cls in natives if cls not in type(self).__bases__]
        self.rlshim_handle = expect_envs(self.rlshim_setup.context.stack)

    def on_environment_created(self, **keywords: Any) -> None:
        """The new stack first names its runner here, so every config hears this hook."""
        self.dispatch("on_environment_created", **keywords)

    def dispatch(self, name: str, /, **keywords: Any) -> None:
        runner = runner_in(keywords)
        if runner is None:
            self._dispatch(name, keywords)
            return
        if name == "on_environment_created" and self.rlshim_handle.runner is None:
            held = runner.env
            expect_no_envs()
            self.rlshim_handle.meet(runner)
            if runner.env is not held:  # its envs were made anew, and this hook has fired for those
                return
        try:
            with UNDER_CONFIG, self._following_rewards(name, runner, keywords):
                self._dispatch(name, keywords)
        except RlshimError as error:
            runner_state(runner).note_failure(error)
            raise

    def _following_rewards(
        self, name: str, runner: Any, keywords: Settings
    ) -> ContextManager[None]:
        if name in SEEING_BATCHES and self.rlshim_setup.changes_rewards:
            return self.rlshim_handle.stack.runner.following_rewards(runner, keywords)
        return contextlib.nullcontext()

    def _dispatch(self, name: str, keywords: Settings) -> None:
        recorder, hook = self.rlshim_recorder, self.rlshim_heard.get(name)
        if hook:
            recorder.hear(hook, with_todays_keywords(keywords))
        if self.rlshim_setup.natives:
            for owner in (super(), *self.rlshim_others):
                method = getattr(owner, name, None)
                if method is not None and not _is_stock(method):
                    method(**self._for_native(method, keywords))
        if self.rlshim_setup.natives and hook == "on_episode_end":
            recorder.note_custom_metrics(**keywords)
        elif hook == "on_train_result":
            recorder.finish_result(**keywords)

    def _for_native(self, method: Any, keywords: Settings) -> Settings:
        """Return its keywords with rlshim's logger, and with each keyword under all its names."""
        today = with_todays_keywords(keywords)
        today["metrics_logger"] = self.rlshim_recorder.logger(keywords)
        whole = self.rlshim_recorder.episode_at(keywords.get("env_index"))
        today = self.rlshim_setup.keywords_for_users(today, whole)
        return _parameters(getattr(method, "__func__", method)).accepted(today)


def _is_stock(method: Any) -> bool:
    """RLlib's own hooks do nothing, or pass their keywords on to an older hook."""
    return getattr(method, "__func__", None) is getattr(
        default_callbacks(), getattr(method, "__name__", ""), False
    )


_parameters = functools.lru_cache(maxsize=256)(Parameters)


@stored
class DispatchedHook:
    """A method of such a class. Unlike a function, it puts no bytecode into checkpoints."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, dispatcher: Dispatcher | None, owner: type) -> object:
        return self if dispatcher is None else functools.partial(dispatcher.dispatch, self._name)


def dispatcher_class(spec: AlgorithmSpec) -> type:
    """Return a subclass of the user's first native callback, so that `algo.callbacks` is still one."""
    context, heard = spec.context, _heard_hooks(spec)
    unheard = {*spec.users_hooks()} - {*heard.values(), *FIRED_HERE}
    silent = dict.fromkeys(sorted(unheard), "the callback ")
    inherits = bool(spec.natives) and isinstance(spec.natives[0], type)
    base = spec.natives[0] if inherits else default_callbacks()
    names = {
        *heard,
        *(name for cls in spec.natives for name in _native_hooks(cls, context, silent)),
    }
    _check_silent_hooks(silent, context)
    body = {"rlshim_setup": spec, **{name: DispatchedHook(name) for name in sorted(names)}}
    return type("Callbacks", (Dispatcher, base), body)
