"""Env runners as the workers that old scripts knew. They show the user's own envs."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable

from ray.actor import ActorHandle
from ray.rllib.env.env_context import EnvContext

from rlshim._codecs.conversions import Codec
from rlshim._env.adapter import Adapter
from rlshim._env.declarations import SpacesOnlyEnv
from rlshim._helpers import Forwarding
from rlshim._old_api.policy import ModulePolicy
from rlshim._old_api.remote_env import RemoteEnv
from rlshim._old_api.results import ByPolicy
from rlshim._policies.mapping import PolicyMapping
from rlshim._releases.old_members import OLD_STACK, member_of, members, refusal
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.choice import Stack
from rlshim._stacks.runners import remote_runner_count
from rlshim._stacks.state import runner_state
from rlshim._types import AnyEnv, EnvRunner, Json, Space
from rlshim.errors import UnsupportedError


def users_env(env: AnyEnv) -> AnyEnv:
    if isinstance(env, ActorHandle):
        return RemoteEnv(env)
    return env.env if isinstance(env, Adapter) else env


class Samples(list):  # type: ignore[type-arg]
    """The episodes of the new stack, which also tell their size as a batch did."""

    def env_steps(self) -> int:
        return sum(map(len, self))

    def agent_steps(self) -> int:
        return sum(episode.agent_steps() for episode in self)

    count = property(env_steps)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise UnsupportedError(
                f"On this API stack a sample is a list of episodes, with no column {key!r}. {OLD_STACK}."
            )
        return super().__getitem__(key)


class BaseEnv(Forwarding):
    """All else is that of RLlib's own, where there is one."""

    def __init__(self, stack: Stack, runner: EnvRunner, native: Any = None) -> None:
        self._stack, self._runner, self._native = stack, runner, native

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return BaseEnv if self._native is None else type(self._native)

    def _forwards(self, name: str) -> bool:
        return name != "_native" and not name.startswith("__")

    def _forwarded(self, name: str) -> Any:
        return member_of(self._native, "base_env", name)

    def get_sub_environments(self, as_dict: bool = False) -> Any:
        runner = self._runner
        held = [runner.env] if hasattr(runner, "stands_for") else self._stack.runner.envs_of(runner)
        envs = [env for env in map(users_env, held) if not isinstance(env, SpacesOnlyEnv)]
        return dict(enumerate(envs)) if as_dict else envs

    get_unwrapped = get_sub_environments
    envs = property(get_sub_environments)

    @property
    def num_envs(self) -> int:
        return len(self.envs)

    @property
    def vector_env(self) -> BaseEnv:
        return BaseEnv(self._stack, self._runner, getattr(self._native, "vector_env", None))


class Worker(Forwarding):
    """A rollout worker. All else is its own."""

    _stack: Stack
    _runner: EnvRunner

    def __init__(self, stack: Stack, runner: EnvRunner) -> None:
        vars(self).update(_stack=stack, _runner=runner)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._runner)

    def _forwarded(self, name: str) -> Any:
        return member_of(self._runner, "worker", name)

    def _forwards(self, name: str) -> bool:
        return name not in ("_stack", "_runner") and not name.startswith("__")

    def __setattr__(self, name: str, value: object) -> None:
        """What a script keeps on its worker outlasts this stand-in."""
        setattr(self._runner, name, value)

    @property
    def policy_map(self) -> Any:
        return self._runner.policy_map

    @property
    def policy_mapping_fn(self) -> Any:
        return self._stack.league.mapping_in(self._runner)

    @property
    def async_env(self) -> BaseEnv:
        return BaseEnv(self._stack, self._runner, vars(self._runner).get("async_env"))

    @property
    def env(self) -> AnyEnv:
        return next(iter(self.async_env.envs), None)

    @property
    def config(self) -> Any:
        return self._stack.runner.config_of(self._runner)

    policy_config = config

    @property
    def num_workers(self) -> int:
        return remote_runner_count(self.config)

    @property
    def worker_index(self) -> int:
        return getattr(self._runner, "worker_index", None) or 0

    @property
    def env_context(self) -> EnvContext:
        given = self.config["env_config"]
        return EnvContext(given, self.worker_index, num_workers=self.num_workers)

    @property
    def preprocessors(self) -> dict[str, Any]:
        """Each leads from the env's observation to the one that its Policy takes."""
        config = self._stack.runner.recorder_in(self._runner).spec.adapter_config
        templates = getattr(self.policy_mapping_fn, "templates", {})
        codecs = {name: config.codecs_of(templates.get(name, name))[0] for name in self.policy_map}
        rllibs = vars(self._runner).get("preprocessors") or {}
        spaces = {name: policy.observation_space for name, policy in self.policy_map.items()}
        return ByPolicy({x: _preprocessor(codecs[x], spaces[x], rllibs.get(x)) for x in codecs})

    @property
    def filters(self) -> dict[str, Callable[..., Any]]:
        """RLlib's own dict grows when it is read, and a restore then fails."""
        found = {x: self._stack.runner.filters(self._runner, x) for x in self.policy_map}
        return ByPolicy({name: own.get(None, _unchanged) for name, own in found.items()})

    def apply(self, func: Callable[..., object], *args: Any, **kwargs: object) -> object:
        return func(self, *args, **kwargs)

    def foreach_env(self, func: Callable[[AnyEnv], object]) -> list[object]:
        return [func(env) for env in self.async_env.envs]

    def foreach_env_with_context(self, func: Callable[..., object]) -> list[object]:
        with_index = self.env_context.copy_with_overrides
        return [func(env, with_index(vector_index=i)) for i, env in enumerate(self.async_env.envs)]

    def foreach_trainable_policy(
        self, func: Callable[..., object], **kwargs: object
    ) -> list[object]:
        trained = self._stack.runner.setting(self._runner, "policies_to_train")
        learns = trained if callable(trained) else lambda name, _: not trained or name in trained
        policies = self.policy_map.items()
        return [func(policy, name, **kwargs) for name, policy in policies if learns(name, None)]

    foreach_policy_to_train = foreach_trainable_policy


class RunnerAsWorker(Worker):
    """An env runner. Where a member of its own has an old name, that means something else."""

    def _forwarded(self, name: str) -> Any:
        if name in members("worker") and name not in ("get_metrics", "ping", "stop"):
            raise refusal("worker", name)
        return getattr(self._runner, name)

    @property
    def policy_map(self) -> dict[str, ModulePolicy]:
        return ByPolicy({x: self._policy(x) for x in self._stack.league.policies_in(self._runner)})

    def sample(self, **options: Any) -> Samples:
        return Samples(self._runner.sample(**options))

    def _policy(self, policy_id: str) -> ModulePolicy:
        of_algorithm = runner_state(self._runner).get_policy
        if of_algorithm:
            return of_algorithm(policy_id)
        runners = self._stack.runner
        module = runners.runner_networks(self._runner, policy_id)[0]
        return ModulePolicy(
            module, runners.spaces(self._runner, policy_id), self.config, _no_acting
        )

    def get_policy(self, policy_id: str = DEFAULT_POLICY) -> ModulePolicy | None:
        known = self._stack.league.policies_in(self._runner)
        is_lone = policy_id == DEFAULT_POLICY and len(known) == 1
        return (
            self._policy(known[0] if is_lone else policy_id)
            if is_lone or policy_id in known
            else None
        )

    def for_policy(
        self, func: Callable[..., object], policy_id: str = DEFAULT_POLICY, **kwargs: object
    ) -> object:
        return func(self.policy_map[policy_id], **kwargs)

    def foreach_policy(self, func: Callable[..., object], **kwargs: object) -> list[object]:
        return [func(policy, name, **kwargs) for name, policy in self.policy_map.items()]

    def get_weights(self, policies: list[str] | None = None) -> dict[str, Json]:
        return {name: self.policy_map[name].get_weights() for name in policies or self.policy_map}

    def set_weights(self, weights: dict[str, Json], global_vars: object = None) -> None:
        for name, own in weights.items():
            self.policy_map[name].set_weights(own)

    def set_policy_mapping_fn(self, policy_mapping_fn: Callable[..., str] | None = None) -> None:
        if policy_mapping_fn is not None:
            before = self.policy_mapping_fn
            mapping = PolicyMapping(policy_mapping_fn, before.policies, before.templates)
            self._stack.league.set_mapping(self._runner, mapping)


def _preprocessor(codec: Codec, space: Space, rllibs: Any) -> Any:
    if rllibs is None and codec.space != space:  # RLlib keeps it among the Policy's connectors
        from ray.rllib.models import ModelCatalog

        rllibs = ModelCatalog.get_preprocessor_for_space(codec.space)

    def transform(observation: Any) -> Any:
        encoded = codec.convert(observation)
        return encoded if rllibs is None else rllibs.transform(encoded)

    return SimpleNamespace(transform=transform, observation_space=space, shape=space.shape)


def _unchanged(observation: Any, update: bool = True) -> Any:
    return observation


def _no_acting() -> Any:
    raise UnsupportedError(
        'On this API stack only the algorithm\'s own Policy acts on request. Choose api_stack("old").'
    )


def worker_of(stack: Stack, runner: EnvRunner) -> Worker:
    return (Worker if stack.traits.runners_are_workers else RunnerAsWorker)(stack, runner)
