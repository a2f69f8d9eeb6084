"""What a built algorithm knows of the rlshim config that built it."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable

from rlshim._metrics.callbacks import Callbacks, Episode, own_hooks
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._releases.rllib_names import REWRITING, SEEING_BATCHES, default_callbacks
from rlshim._releases.settings import FILTER_SHARING, OWN_DEFAULTS, RUNNER_RECOVERY
from rlshim._releases.support import CLONING, MAIN_ALGORITHMS
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.defaults import can_normalize
from rlshim._settings.names import HOOK_FUNCTIONS
from rlshim._stacks.choice import stack_of
from rlshim._stacks.mixing import set_options
from rlshim._stacks.progress import spec_in
from rlshim._stacks.state import algorithm_state
from rlshim._storing import StoredRecord, stored
from rlshim._types import Algorithm, AnyEnv, RLlibConfig, Settings
from rlshim.errors import ConfigError

NEVER = 10**9  # as an interval


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class AlgorithmSpec(StoredRecord):
    """It travels to each env runner, inside the class of the callbacks."""

    context: BuildContext
    adapter_config: TrainingAdapterConfig
    classes: list[type] = dataclasses.field(default_factory=list)  # of rlshim.Callbacks
    natives: list[Any] = dataclasses.field(default_factory=list)  # of RLlib's callbacks
    functions: Settings = dataclasses.field(default_factory=dict)  # by hook
    optimizer_options: dict[str, Settings] = dataclasses.field(default_factory=dict)  # by policy
    evaluation_env: tuple[Callable[..., AnyEnv], Settings] | None = None  # creator and config
    evaluation_interval: int | None = None
    window: int | None = None  # of episodes
    training_intensity: float | None = None
    sees_envs: bool = True  # they run in the env runner's own process
    shares_filters: bool = False
    evaluates_in_parallel: bool = False
    loses_runners: bool = False
    hides_failures: bool = False
    raises_runner_errors: bool = False  # the user has not asked to go on after them
    clips_rewards: bool = False  # RLlib itself
    must_learn: bool = False
    normalizes_values: bool = False
    changes_rewards: bool = False  # a hook of the user's may

    @staticmethod
    def _upgraded(fields: Settings) -> Settings:
        return {**fields, "context": BuildContext(*fields["context"])}

    def users_hooks(self) -> list[str]:
        return sorted({*self.functions, *(name for cls in self.classes for name in own_hooks(cls))})

    def keywords_for_users(self, keywords: Settings, whole: Episode | None) -> Settings:
        """A class of callbacks may add to what the user's hooks get."""
        for cls in self.classes:
            keywords = getattr(cls, "_complete_keywords", lambda given, _: given)(keywords, whole)
        return keywords

    def recorded_hooks(self) -> list[str]:
        """Today's names of the events that the recorder must hear of."""
        users = self.users_hooks()
        hooks = [
            "on_algorithm_init",
            "on_checkpoint_loaded",
            "on_train_result",
            "on_sample_end",
            *users,
        ]
        if self.sees_envs:
            hooks += ["on_episode_start", "on_episode_end"]
            if self.clips_rewards:
                hooks.append("on_episode_step")
            if self.context.multi_agent:
                hooks.append("on_episode_created")
        elif any(name.startswith(("on_episode", "on_environment")) for name in users):
            raise self.context.ignores(
                "episode callbacks", "...", "They need envs in the env runner's own process"
            )
        return [*hooks, "on_evaluate_start", "on_evaluate_end", "on_env_runners_recreated"]


def callback_classes(settings: Settings) -> list[Any]:
    given = settings.get("callbacks_class") or []
    return list(given) if isinstance(given, (list, tuple)) else [given]


def has_episode_hooks(settings: Settings) -> bool:
    hooks = list(settings)
    for cls in callback_classes(settings):
        is_ours = isinstance(cls, type) and issubclass(cls, Callbacks)
        hooks += own_hooks(cls) if is_ours else ["on_episode"]
    return any(name.startswith("on_episode") for name in hooks)


def sees_envs(settings: Settings) -> bool:
    """Tell whether the envs run in their env runner's own process."""
    is_async = "async" in str(settings.get("gym_env_vectorize_mode")).lower()
    return not (is_async or settings.get("remote_worker_envs"))


def algorithm_spec(
    settings: Settings, context: BuildContext, adapter_config: TrainingAdapterConfig
) -> AlgorithmSpec:
    given = callback_classes(settings)
    for cls in given:
        if not callable(cls):
            raise ConfigError(
                f"callbacks() got {cls!r}. Pass a class, not an instance: each env runner makes its own."
            )
    classes = [cls for cls in given if isinstance(cls, type) and issubclass(cls, Callbacks)]
    interval = settings.get("evaluation_interval")
    is_filtered = settings.get("observation_filter", "NoFilter") != "NoFilter"
    runners, *recovery = (
        settings.get(x, context.default(x)) for x in ("num_env_runners", *RUNNER_RECOVERY)
    )
    return AlgorithmSpec(
        context,
        adapter_config,
        classes,
        natives=[cls for cls in given if cls not in classes],
        functions={name: settings[name] for name in HOOK_FUNCTIONS if settings.get(name)},
        evaluation_interval=None if interval == NEVER else interval,
        window=settings.get("metrics_num_episodes_for_smoothing"),
        training_intensity=settings.get("training_intensity"),
        sees_envs=sees_envs(settings),
        shares_filters=is_filtered and all(settings.get(name, True) for name in FILTER_SHARING),
        evaluates_in_parallel=bool(settings.get("evaluation_parallel_to_training")),
        loses_runners=bool(runners) and any(recovery),
        hides_failures=bool(runners or settings.get("evaluation_num_env_runners"))
        and any(recovery)
        and not settings.get("restart_failed_sub_environments"),
        raises_runner_errors=not any(map(settings.get, RUNNER_RECOVERY)),
        clips_rewards=bool(settings.get("clip_rewards") and not adapter_config.clip_rewards)
        and PROFILE.five_value_step,
        normalizes_values=_normalizes_values(settings, context),
        changes_rewards=_changes_rewards(settings, context),
        must_learn=context.algorithm == "PPO" and settings.get("policies_to_train") != [],
    )


def _changes_rewards(settings: Settings, context: BuildContext) -> bool:
    hooks = {name for name in HOOK_FUNCTIONS if settings.get(name)}
    for cls in callback_classes(settings):
        if not isinstance(cls, type):
            hooks.update(SEEING_BATCHES)
        else:
            hooks.update(
                own_hooks(cls, Callbacks if issubclass(cls, Callbacks) else default_callbacks())
            )
    has_mixin = (
        context.algorithm in (*MAIN_ALGORITHMS, *CLONING) and settings["framework"] == "torch"
    )
    if REWRITING in hooks and not has_mixin:
        raise context.ignores(
            REWRITING, "...", "It is for PPO, APPO, IMPALA, DQN and SAC with torch"
        )
    return bool(hooks & {REWRITING, *SEEING_BATCHES})


def _normalizes_values(settings: Settings, context: BuildContext) -> bool:
    is_wanted = bool(settings.get("normalize_values"))
    has_critic = "normalize_values" in OWN_DEFAULTS.get(context.algorithm, {})
    if is_wanted and not has_critic:
        raise context.ignores("normalize_values", True, "It is for PPO, APPO and IMPALA")
    if is_wanted and not can_normalize(settings):
        remedy = "With TensorFlow, remove vf_clip_param and simple_optimizer, or this setting"
        raise context.ignores("normalize_values", True, remedy)
    return is_wanted


def lifecycle_of(algo: Algorithm) -> Any:
    """None for an algorithm that RLlib's own config built."""
    callbacks = algo.callbacks if isinstance(algo.callbacks, list) else [algo.callbacks]
    return next((c.rlshim_recorder for c in callbacks if hasattr(c, "rlshim_recorder")), None)


def spec_of_algorithm(algo: Algorithm) -> AlgorithmSpec | None:
    return getattr(lifecycle_of(algo), "spec", None)


def adapter_config_of(algo: Algorithm) -> TrainingAdapterConfig | None:
    return getattr(spec_of_algorithm(algo), "adapter_config", None)


def adapter_config_in(config: RLlibConfig) -> TrainingAdapterConfig | None:
    """Return it from RLlib's own config, as a checkpoint holds that."""
    return getattr(spec_in(config), "adapter_config", None)


def template_of(algo: Algorithm, policy_id: str) -> str | None:
    """The policy of rlshim's config whose spaces and codecs this one has."""
    config = adapter_config_of(algo)
    template = _templates(algo).get(policy_id, policy_id)
    if config is None or template in config.own_spaces:
        return template if config else None
    first, *others = config.own_spaces  # RLlib's own call has added it
    is_plain = not config.has_groups and all(
        config.own_spaces[x] == config.own_spaces[first] for x in others
    )
    return first if is_plain else None


def _templates(algo: Algorithm) -> dict[str, str]:
    league = algorithm_state(algo).league
    return league.templates if league else {}


def set_optimizer_options(algo: Algorithm) -> None:
    spec = spec_of_algorithm(algo)
    if spec and spec.optimizer_options:
        added = {name: spec.optimizer_options.get(x, {}) for name, x in _templates(algo).items()}
        stack_of(algo).learner.on_optimizers(
            algo, functools.partial(set_options, {**spec.optimizer_options, **added})
        )
