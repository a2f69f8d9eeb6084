"""Env runners and their groups, with the methods that rollout workers and worker sets had."""

from __future__ import annotations

import functools
from typing import Any, Callable

from rlshim._helpers import Forwarding
from rlshim._hooks import provide
from rlshim._old_api.policy import RunnerPolicy
from rlshim._releases.members import has
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import STACKS, Stack, stack_of
from rlshim._stacks.runners import local_runner, on_runners, runner_group
from rlshim._types import Algorithm, AnyEnv, EnvRunner


class BaseEnv:
    def __init__(self, stack: Stack, runner: EnvRunner) -> None:
        self._stack, self._runner = stack, runner

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        runner = self._runner
        envs = [runner.env] if hasattr(runner, "stands_for") else self._stack.runner.envs_of(runner)
        return dict(enumerate(envs)) if as_dict else envs

    get_unwrapped = get_sub_environments
    envs = property(get_sub_environments)

    @property
    def num_envs(self) -> int:
        return len(self.envs)

    @property
    def vector_env(self) -> BaseEnv:
        return self


class Worker(Forwarding):
    """All else is the env runner's own."""

    def __init__(self, stack: Stack, runner: EnvRunner) -> None:
        self._stack, self._runner, self.async_env = stack, runner, BaseEnv(stack, runner)

    def _forwarded(self, name: str) -> Any:
        return getattr(self._runner, name)

    def _forwards(self, name: str) -> bool:
        return name not in ("_stack", "_runner") and not name.startswith("__")

    def __setattr__(self, name: str, value: object) -> None:
        """What a script keeps on its worker outlasts this stand-in."""
        is_own = name in ("_stack", "_runner", "async_env")
        vars(self if is_own else self._runner)[name] = value

    @property
    def env(self) -> AnyEnv:
        return next(iter(self.async_env.envs), None)

    @property
    def policy_config(self) -> Any:
        return self._runner.config

    @property
    def policy_map(self) -> dict[str, RunnerPolicy]:
        names = self._stack.league.policies_in(self._runner)

        return {name: RunnerPolicy(self._stack, self._runner, name) for name in names}

    def get_policy(self, policy_id: str = DEFAULT_POLICY) -> RunnerPolicy | None:
        policies = self.policy_map
        is_lone = policy_id == DEFAULT_POLICY and len(policies) == 1
        return next(iter(policies.values())) if is_lone else policies.get(policy_id)

    def foreach_env(self, func: Callable[[AnyEnv], object]) -> list[object]:
        return [func(env) for env in self.async_env.envs]

    def foreach_policy(self, func: Callable[..., object], **kwargs: object) -> list[object]:
        return [func(policy, name, **kwargs) for name, policy in self.policy_map.items()]


def worker_of(stack: Stack, runner: EnvRunner) -> Any:
    if not stack.traits.runners_are_workers:
        return Worker(stack, runner)
    if not has("RolloutWorker.policy_config"):
        runner.__dict__.setdefault("policy_config", runner.config)
    return runner


def _on_worker(
    stack: str, function: Callable[[Any], object], with_local: bool, runner: EnvRunner
) -> list[object]:
    is_wanted = with_local or bool(getattr(runner, "worker_index", None))
    return [function(worker_of(STACKS[stack], runner))] if is_wanted else []


class WorkerSet(Forwarding):
    """All else is the group's own."""

    def __init__(self, algo: Algorithm, *, evaluation: bool = False) -> None:
        self._algo, self._evaluation = algo, evaluation

    def _forwarded(self, name: str) -> Any:
        return getattr(runner_group(self._algo, evaluation=self._evaluation), name)

    def local_worker(self) -> Any:
        own = self._forwarded("local_env_runner") if self._evaluation else local_runner(self._algo)
        return worker_of(stack_of(self._algo), own)

    def foreach_worker(
        self, func: Callable[[Any], object], *, local_worker: bool = True
    ) -> list[object]:
        call = functools.partial(_on_worker, stack_of(self._algo).name, func, local_worker)
        return [
            x for each in on_runners(self._algo, call, evaluation=self._evaluation) for x in each
        ]

    def foreach_env(self, func: Callable[[AnyEnv], object]) -> list[object]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))

    def foreach_policy(self, func: Callable[..., object]) -> list[object]:
        return [x for each in self.foreach_worker(lambda w: w.foreach_policy(func)) for x in each]  # type: ignore[attr-defined]

    def sync_weights(self, *args: Any, **kwargs: object) -> None:
        """Without a Policy, setting weights has already reached every runner."""
        if stack_of(self._algo).traits.runners_are_workers:
            self._forwarded("sync_weights")(*args, **kwargs)


def add_worker_methods(stack: str, runner: EnvRunner) -> None:
    """Where `algo.workers` is still RLlib's own group, and holds the new stack's runners."""
    worker = Worker(STACKS[stack], runner)
    for name in ("foreach_env", "foreach_policy", "get_policy"):
        provide(runner, name, getattr(worker, name))
