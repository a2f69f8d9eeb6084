"""Runs the hooks of `rlshim.Callbacks`, and counts episodes and steps for `metrics`."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

from rlshim.helpers.signatures import Parameters
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.results.callbacks import Episode
from rlshim.results.metrics import lifetime_steps, metrics, native_losses
from rlshim.results.setup import CallbackSetup
from rlshim.results.summaries import SECTION, Summary, summarise
from rlshim.settings.names import HOOK_FUNCTIONS
from rlshim.stacks import STACKS, Algorithm
from rlshim.stacks.interface import Sampler
from rlshim.stacks.records import DEFAULT_POLICY

_finished: weakref.WeakKeyDictionary[Any, list[Summary]] = weakref.WeakKeyDictionary()  # by sampler


def _take_news(stack: str, sampler: Sampler) -> tuple[list[Summary], int]:
    """The episodes that a sampler finished since the last call, and the steps that it took."""
    views = STACKS[stack].envs_of(sampler)
    return _finished.pop(sampler, []), sum(view.take_step_count() for view in views)


def _with_own_keywords(function: Callable[..., object]) -> Callable[..., object]:
    accepted = Parameters(function).accepted
    return lambda **given: function(**accepted(given))


class Recorder:
    """One for each native callback object: in each sampler, and in the algorithm."""

    def __init__(self, setup: CallbackSetup) -> None:
        self._setup, self._stack = setup, STACKS[setup.context.stack]
        self.hooks = frozenset(setup.recorded_hooks())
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
        self._episodes[env_index or 0] = Episode(self._stack.episode_id(episode), view)
        self._call("on_episode_start", env_index)

    def on_episode_step(self, *, env_index: int = 0, **kwargs: Any) -> None:
        self._call("on_episode_step", env_index)

    def on_episode_end(self, *, episode: Any, env_index: int = 0, **kwargs: Any) -> None:
        if isinstance(episode, Exception):  # the env crashed and is restarted
            return
        self._call("on_episode_end", env_index)
        whole, view_config = self._episodes[env_index or 0], self._setup.view_config
        policy_returns: dict[str, tuple[float, int]] = {}
        for agent in whole._totals.acted:
            if not self._setup.context.multi_agent:
                policy_id = DEFAULT_POLICY
            elif view_config.script_for(agent):
                policy_id = view_config.mapping(agent)
            else:
                policy_id = self._stack.policy_of(_sampler_in(kwargs), episode, agent)
            total, count = policy_returns.get(policy_id, (0.0, 0))
            policy_returns[policy_id] = total + whole._totals.returns.get(agent, 0.0), count + 1
        summary = Summary(whole.length, whole.get_return(), policy_returns, whole._logged)
        _finished.setdefault(_sampler_in(kwargs), []).append(summary)

    def _call(self, hook: str, env_index: int | None) -> None:
        episode = self._episodes[env_index or 0]
        for function in self._hooks[hook]:
            function(episode=episode, env=episode.env, env_index=env_index or 0)

    def on_evaluate_start(self, *, algorithm: Algorithm, **kwargs: Any) -> None:
        self._collect(algorithm, evaluation=True)  # drops those of an evaluate() made by hand

    def on_train_result(self, *, result: dict[str, Any], **kwargs: Any) -> None:
        algorithm = kwargs.get("algorithm") or kwargs["trainer"]
        fresh, counted = self._collect(algorithm)
        if result["training_iteration"] != self._iteration + 1:  # RLlib's own restore() was called
            self.steps_before = max(int(lifetime_steps(result) or 0) - counted, 0)
        self._iteration = result["training_iteration"]
        steps = int(lifetime_steps(result) or 0)
        if self._setup.sees_envs:
            steps = self._stack.lifetime_steps(steps, self.steps_before + counted)
        losses = native_losses(result)
        if list(losses) == [DEFAULT_POLICY]:  # Ray 1.x files all of APPO's and IMPALA's there
            losses = {name: losses.get(name) for name in self._setup.view_config.needs}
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

    def resume(self, algorithm: Algorithm, steps: int, iteration: int) -> None:
        """After a restore: count on from the checkpoint, and forget what came before."""
        self._collect(algorithm)
        self.steps_before, self._iteration, self._window = steps, iteration, []

    def _collect(self, algorithm: Algorithm, evaluation: bool = False) -> tuple[list[Summary], int]:
        take = functools.partial(_take_news, self._stack.name)
        parts = (
            self._stack.on_samplers(algorithm, take, evaluation=evaluation)
            if self._setup.sees_envs
            else []
        )
        return [summary for part, _ in parts for summary in part], sum(steps for _, steps in parts)


def _sampler_in(kwargs: dict[str, Any]) -> Any:
    return kwargs.get("env_runner") or kwargs["worker"]


def recorder_of(algo: Algorithm) -> Recorder | None:
    """None for an algorithm that RLlib's own config built."""
    callbacks = algo.callbacks if isinstance(algo.callbacks, list) else [algo.callbacks]
    return next((c.rlshim_recorder for c in callbacks if hasattr(c, "rlshim_recorder")), None)


def view_config_of(algo: Any) -> TrainingViewConfig | None:
    recorder = recorder_of(algo)
    return None if recorder is None else recorder._setup.view_config
