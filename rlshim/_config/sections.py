"""The fluent methods. Settings have moved between them over the years, so each takes any."""

from __future__ import annotations

from typing import (
    Any,
    Callable,
    Collection,
    Iterable,
    Literal,
    Mapping,
    Protocol,
    Sequence,
    TypeVar,
    Union,
)

from rlshim._stacks.choice import names_a_stack, stack_flags
from rlshim._types import Settings


class _Samples(Protocol):
    def sample(self) -> Any: ...


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


Self = TypeVar("Self", bound="Sections")
_T = TypeVar("_T")
Value = Union[_T, _Samples, Mapping[str, Iterable[Any]]]  # or one of Tune's search spaces
Schedule = Union[float, Sequence[Sequence[float]]]  # or [[env step, value], ...]
Options = Mapping[str, Any]
Hook = Callable[..., object]
UNSET: Any = _Unset()


class Sections:
    def update_from_dict(self: Self, config_dict: Options) -> Self:
        raise NotImplementedError

    def _set(self: Self, arguments: Settings) -> Self:
        """`arguments` are a method's `locals()`."""
        named = {
            name: value for name, value in arguments.items() if name not in ("self", "settings")
        }
        given = {name: value for name, value in named.items() if value is not UNSET}
        return self.update_from_dict({**arguments["settings"], **given})

    def environment(
        self: Self,
        env: str | Callable[..., object] | None = UNSET,
        *,
        env_config: Options = UNSET,
        observation_space: object = UNSET,
        action_space: object = UNSET,
        horizon: Value[int | None] = UNSET,
        clip_rewards: Value[bool | float | None] = UNSET,
        normalize_actions: Value[bool] = UNSET,
        render_env: bool = UNSET,
        action_mask_key: str | None = UNSET,
        flatten_observations: bool = UNSET,
        max_sizes: int | Sequence[int] | Options | None = UNSET,
        **settings: Any,
    ) -> Self:
        """The env, and what stands between it and the model."""
        return self._set(locals())

    def framework(self: Self, framework: str = UNSET, **settings: Any) -> Self:
        """The framework is "torch" unless you say otherwise."""
        return self._set(locals())

    def api_stack(
        self: Self,
        enable_rl_module_and_learner: bool | Literal["old", "new"] | None = UNSET,
        enable_env_runner_and_connector_v2: bool | None = UNSET,
        **settings: Any,
    ) -> Self:
        """`api_stack("old")` or `api_stack("new")`, or RLlib's two flags with the same value."""
        if names_a_stack(enable_rl_module_and_learner):
            flags = stack_flags(str(enable_rl_module_and_learner).strip().lower())
            return self.update_from_dict({**settings, **flags})
        return self._set(locals())

    def env_runners(
        self: Self,
        *,
        num_env_runners: Value[int] = UNSET,
        num_envs_per_env_runner: Value[int] = UNSET,
        num_cpus_per_env_runner: float = UNSET,
        rollout_fragment_length: Value[int | Literal["auto"]] = UNSET,
        batch_mode: Value[str] = UNSET,
        observation_filter: Value[str] = UNSET,
        explore: Value[bool] = UNSET,
        sample_timeout_s: float | None = UNSET,
        env_to_module_connector: Hook | None = UNSET,
        **settings: Any,
    ) -> Self:
        """How many env runners sample, and where batches cut episodes. `rollouts` is its older name."""
        return self._set(locals())

    def learners(
        self: Self,
        *,
        num_learners: int = UNSET,
        num_gpus_per_learner: float = UNSET,
        **settings: Any,
    ) -> Self:
        """Remote learners, and their GPUs."""
        return self._set(locals())

    def resources(
        self: Self,
        *,
        num_gpus: float = UNSET,
        num_cpus_for_main_process: float = UNSET,
        **settings: Any,
    ) -> Self:
        """CPUs and GPUs of the main process."""
        return self._set(locals())

    def training(
        self: Self,
        *,
        lr: Value[Schedule | None] = UNSET,
        gamma: Value[float] = UNSET,
        train_batch_size: Value[int] = UNSET,
        train_batch_size_per_learner: Value[int | None] = UNSET,
        minibatch_size: Value[int | None] = UNSET,
        num_epochs: Value[int] = UNSET,
        grad_clip: Value[float | None] = UNSET,
        lambda_: Value[float] = UNSET,
        clip_param: Value[float] = UNSET,
        entropy_coeff: Value[Schedule] = UNSET,
        vf_loss_coeff: Value[float] = UNSET,
        replay_buffer_config: Options = UNSET,
        centralized_critic: Value[bool] = UNSET,
        normalize_values: Value[bool] = UNSET,
        **settings: Any,
    ) -> Self:
        """Batch sizes, rates and the algorithm's own settings."""
        return self._set(locals())

    def rl_module(
        self: Self,
        *,
        model_config: object = UNSET,
        rl_module_spec: object = UNSET,
        network: Value[type | None] = UNSET,
        network_config: Options = UNSET,
        **settings: Any,
    ) -> Self:
        """The model, on both API stacks."""
        return self._set(locals())

    def multi_agent(
        self: Self,
        *,
        policies: Collection[str] | Mapping[str, object] = UNSET,
        policy_mapping_fn: Callable[..., Any] | None = UNSET,
        policies_to_train: Collection[str] | Callable[..., bool] | None = UNSET,
        count_steps_by: str = UNSET,
        algorithm_config_overrides_per_module: Mapping[str, Options] = UNSET,
        **settings: Any,
    ) -> Self:
        """Policies, and which agent gets which."""
        return self._set(locals())

    def evaluation(
        self: Self,
        *,
        evaluation_interval: int | None = UNSET,
        evaluation_duration: int | Literal["auto"] = UNSET,
        evaluation_duration_unit: str = UNSET,
        evaluation_num_env_runners: int = UNSET,
        evaluation_config: Options | None = UNSET,
        **settings: Any,
    ) -> Self:
        """Evaluation between iterations."""
        return self._set(locals())

    def callbacks(
        self: Self,
        callbacks_class: Hook | Sequence[Hook] | None = UNSET,
        *,
        on_episode_start: Hook | Sequence[Hook] | None = UNSET,
        on_episode_step: Hook | Sequence[Hook] | None = UNSET,
        on_episode_end: Hook | Sequence[Hook] | None = UNSET,
        on_trajectory: Hook | Sequence[Hook] | None = UNSET,
        on_train_result: Hook | Sequence[Hook] | None = UNSET,
        **settings: Any,
    ) -> Self:
        """Subclasses of rlshim.Callbacks or of RLlib's own, and functions for single hooks."""
        return self._set(locals())

    def reporting(
        self: Self,
        *,
        min_time_s_per_iteration: float | None = UNSET,
        min_sample_timesteps_per_iteration: int = UNSET,
        metrics_num_episodes_for_smoothing: int = UNSET,
        **settings: Any,
    ) -> Self:
        """How long an iteration lasts, and what is averaged."""
        return self._set(locals())

    def debugging(
        self: Self, *, seed: Value[int | None] = UNSET, log_level: str = UNSET, **settings: Any
    ) -> Self:
        """The seed and logging."""
        return self._set(locals())

    def fault_tolerance(
        self: Self,
        *,
        restart_failed_env_runners: bool = UNSET,
        ignore_env_runner_failures: bool = UNSET,
        restart_failed_sub_environments: bool = UNSET,
        **settings: Any,
    ) -> Self:
        """What happens when a runner or an env fails."""
        return self._set(locals())

    def checkpointing(
        self: Self, *, checkpoint_trainable_policies_only: bool = UNSET, **settings: Any
    ) -> Self:
        """What checkpoints hold."""
        return self._set(locals())

    def offline_data(
        self: Self, *, input_: object = UNSET, output: str | None = UNSET, **settings: Any
    ) -> Self:
        """Recording transitions, and training from them."""
        return self._set(locals())

    def python_environment(
        self: Self,
        *,
        extra_python_environs_for_driver: Mapping[str, str] = UNSET,
        extra_python_environs_for_worker: Mapping[str, str] = UNSET,
        **settings: Any,
    ) -> Self:
        """Environment variables of the processes."""
        return self._set(locals())

    def experimental(
        self: Self, *, _disable_preprocessor_api: bool = UNSET, **settings: Any
    ) -> Self:
        """RLlib's experimental flags."""
        return self._set(locals())

    def exploration(
        self: Self,
        *,
        explore: Value[bool] = UNSET,
        exploration_config: Options = UNSET,
        **settings: Any,
    ) -> Self:
        """An older home of `explore` and `exploration_config`."""
        return self._set(locals())

    rollouts = env_runners  # its older name

    def native_options(self: Self, **options: Any) -> Self:
        """Hand keys to this release's own config as they are: last, and unchecked."""
        return self.update_from_dict({"native_options": options})
