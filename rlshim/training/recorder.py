"""Runs the hooks of `rlshim.Callbacks`, and counts episodes and steps for `metrics`."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any, Callable

from rlshim.errors import ConfigError
from rlshim.stacks import STACKS
from rlshim.stacks.base import DEFAULT_POLICY
from rlshim.training.callbacks import Callbacks, Episode
from rlshim.training.encoding import TrainingPlan
from rlshim.training.metrics import lifetime_steps, metrics, native_losses
from rlshim.training.names import HOOK_FUNCTIONS
from rlshim.training.summaries import SECTION, Summary, summarise
from rlshim.training.target import Target

_finished: weakref.WeakKeyDictionary[Any, list[Summary]] = weakref.WeakKeyDictionary()  # by sampler


def _take_news(stack: str, sampler: Any) -> tuple[list[Summary], int]:
    """The episodes that a sampler finished since the last call, and the steps that it took."""
    views = STACKS[stack].envs_of(sampler)
    return _finished.pop(sampler, []), sum(view.take_step_count() for view in views)


def _with_own_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function
    return lambda **given: function(**{k: v for k, v in given.items() if k in parameters})


class Setup:
    """What a config says about callbacks. It travels to each sampler."""

    def __init__(self, settings: dict[str, Any], target: Target, plan: TrainingPlan) -> None:
        given = settings.get("callbacks_class") or []
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        for cls in given:
            if not callable(cls):
                raise ConfigError(
                    f"callbacks() got {cls!r}. Pass a class, not an instance: each sampler makes "
                    "its own."
                )
        self.classes = [
            cls for cls in given if isinstance(cls, type) and issubclass(cls, Callbacks)
        ]
        self.natives = [cls for cls in given if cls not in self.classes]
        self.functions = {name: settings[name] for name in HOOK_FUNCTIONS if settings.get(name)}
        self.target, self.plan = target, plan
        self.window = settings.get("metrics_num_episodes_for_smoothing")
        self.evaluation_interval = settings.get("evaluation_interval")
        vector_mode = str(settings.get("gym_env_vectorize_mode", "sync")).lower()
        self.sees_envs = not settings.get("remote_worker_envs") and "async" not in vector_mode

    def uses(self, hook: str) -> bool:
        overridden = any(getattr(cls, hook) is not getattr(Callbacks, hook) for cls in self.classes)
        return overridden or hook in self.functions

    def recorded_hooks(self) -> list[str]:
        if not self.sees_envs:
            if any(map(self.uses, HOOK_FUNCTIONS[:3])):
                raise self.target.ignores(
                    "episode callbacks", "...", "They need envs in the sampler's own process"
                )
            return ["on_train_result"]
        hooks = ["on_episode_start", "on_episode_end", "on_evaluate_start", "on_train_result"]
        return [*hooks, "on_episode_step"] if self.uses("on_episode_step") else hooks


class Recorder:
    """One for each native callback object: in each sampler, and in the algorithm."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._stack = setup, STACKS[setup.target.stack]
        owners = [cls() for cls in setup.classes]
        self._hooks = {
            name: [
                _with_own_keywords(hook)
                for hook in (*(getattr(owner, name) for owner in owners), setup.functions.get(name))
                if hook is not None
            ]
            for name in HOOK_FUNCTIONS
        }
        self._episodes: dict[int, Episode] = {}  # by the env's index
        self._window: list[Summary] = []
        self._iteration = 0
        self.steps_before = 0  # lifetime steps at the last result

    def __reduce__(self) -> tuple[Any, ...]:
        return Recorder, (self._setup,)

    def on_episode_start(self, *, episode: Any, env_index: int = 0, **kwargs: Any) -> None:
        view = self._stack.envs_of(_sampler_in(kwargs))[env_index or 0]
        self._episodes[env_index or 0] = Episode(str(self._stack.episode_id(episode)), view)
        self._call("on_episode_start", env_index)

    def on_episode_step(self, *, env_index: int = 0, **kwargs: Any) -> None:
        self._call("on_episode_step", env_index)

    def on_episode_end(self, *, episode: Any, env_index: int = 0, **kwargs: Any) -> None:
        if isinstance(episode, Exception):  # the env crashed and is restarted
            return
        self._call("on_episode_end", env_index)
        whole, plan = self._episodes[env_index or 0], self._setup.plan
        policy_returns: dict[str, tuple[float, int]] = {}
        for agent in whole._tally.acted:
            if not self._setup.target.multi_agent:
                policy_id = DEFAULT_POLICY
            elif plan.script_for(agent):
                policy_id = plan.mapping(agent)
            else:
                policy_id = self._stack.policy_of(_sampler_in(kwargs), episode, agent)
            total, count = policy_returns.get(policy_id, (0.0, 0))
            policy_returns[policy_id] = total + whole._tally.returns.get(agent, 0.0), count + 1
        summary = Summary(whole.length, whole.get_return(), policy_returns, whole._logged)
        _finished.setdefault(_sampler_in(kwargs), []).append(summary)

    def _call(self, hook: str, env_index: int | None) -> None:
        episode = self._episodes[env_index or 0]
        for function in self._hooks[hook]:
            function(episode=episode, env=episode.env, env_index=env_index or 0)

    def on_evaluate_start(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._collect(algorithm, evaluation=True)  # drops those of an evaluate() made by hand

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        algorithm = kwargs.get("algorithm") or kwargs["trainer"]
        fresh, counted = self._collect(algorithm)
        if result["training_iteration"] != self._iteration + 1:  # RLlib's own restore() was called
            self.steps_before = max(int(lifetime_steps(result) or 0) - counted, 0)
        self._iteration = result["training_iteration"]
        if self._setup.target.is_new and self._setup.sees_envs:  # several releases miscount
            steps = self.steps_before + counted
        else:  # the old stack steps the env ahead of its own count, which is right
            steps = int(lifetime_steps(result) or 0)
        losses = native_losses(result)
        if list(losses) == [DEFAULT_POLICY]:  # Ray 1.x files all of APPO's and IMPALA's there
            losses = {name: losses.get(name) for name in self._setup.plan.needs}
        missing = self._stack.missing_losses(algorithm) if None in losses.values() else {}
        section: dict[str, Any] = {
            "env_steps_lifetime": steps,
            "env_steps_this_iter": steps - self.steps_before,
            "losses": {name: missing.get(name) if x is None else x for name, x in losses.items()},
        }
        self.steps_before = steps
        if self._setup.sees_envs:
            window = self._setup.window
            self._window = (self._window + fresh)[-max(window, len(fresh)) :] if window else fresh
            section.update(summarise(self._window, len(fresh)))
            evaluated, _ = self._collect(algorithm, evaluation=True)
            interval = self._setup.evaluation_interval
            if evaluated and interval and result["training_iteration"] % interval == 0:
                section["evaluation"] = summarise(evaluated, len(evaluated))
        result[SECTION] = section
        for function in self._hooks["on_train_result"]:
            function(algorithm=algorithm, result=result, metrics=metrics(result))

    def resume(self, algorithm: Any, steps: int, iteration: int) -> None:
        """After a restore: count on from the checkpoint, and forget what came before."""
        self._collect(algorithm)
        self.steps_before, self._iteration, self._window = steps, iteration, []

    def _collect(self, algorithm: Any, evaluation: bool = False) -> tuple[list[Summary], int]:
        take = functools.partial(_take_news, self._stack.name)
        parts = (
            self._stack.on_samplers(algorithm, take, evaluation=evaluation)
            if self._setup.sees_envs
            else []
        )
        return [summary for part, _ in parts for summary in part], sum(steps for _, steps in parts)


def _sampler_in(kwargs: dict[str, Any]) -> Any:
    return kwargs.get("env_runner") or kwargs["worker"]


def recorder_of(algo: Any) -> Recorder | None:
    """None for an algorithm that RLlib's own config built."""
    callbacks = algo.callbacks if isinstance(algo.callbacks, list) else [algo.callbacks]
    return next((c.rlshim_recorder for c in callbacks if hasattr(c, "rlshim_recorder")), None)


def plan_of(algo: Any) -> TrainingPlan | None:
    recorder = recorder_of(algo)
    return None if recorder is None else recorder._setup.plan
