"""What a config says about callbacks."""

from __future__ import annotations

from typing import Any

from rlshim.errors import ConfigError
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.releases.settings import FILTER_SHARING, RUNNER_RECOVERY
from rlshim.results.callbacks import Callbacks, own_hooks
from rlshim.settings.context import BuildContext
from rlshim.settings.names import HOOK_FUNCTIONS

NEVER = 10**9  # as an interval


class CallbackSetup:
    """It travels to each sampler. Checkpoints hold it, so a new attribute needs a default."""

    optimizer_options: dict[str, dict[str, Any]] = {}  # by policy
    evaluation_env: tuple[Any, dict[str, Any]] | None = None  # its creator and its config
    training_intensity: float | None = None
    shares_filters = evaluates_in_parallel = loses_runners = must_learn = False

    def __init__(
        self, settings: dict[str, Any], context: BuildContext, view_config: TrainingViewConfig
    ) -> None:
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
        self.context, self.view_config = context, view_config
        self.window = settings.get("metrics_num_episodes_for_smoothing")
        self.training_intensity = settings.get("training_intensity")
        interval = settings.get("evaluation_interval")
        self.evaluation_interval = None if interval == NEVER else interval
        vector_mode = str(settings.get("gym_env_vectorize_mode", "sync")).lower()
        self.sees_envs = not settings.get("remote_worker_envs") and "async" not in vector_mode
        is_filtered = settings.get("observation_filter", "NoFilter") != "NoFilter"
        self.shares_filters = is_filtered and all(
            settings.get(name, True) for name in FILTER_SHARING
        )
        self.evaluates_in_parallel = bool(settings.get("evaluation_parallel_to_training"))

        def stated(name: str) -> Any:
            return settings.get(name, context.default(name))

        self.loses_runners = bool(stated("num_env_runners")) and any(map(stated, RUNNER_RECOVERY))
        self.must_learn = context.algorithm == "PPO" and settings.get("policies_to_train") != []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "context": tuple(self.context)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for former, name in (("target", "context"), ("plan", "view_config")):  # of format 1
            if former in state:
                state[name] = state.pop(former)
        vars(self).update(state, context=BuildContext(*state["context"]))

    def users_hooks(self) -> list[str]:
        return sorted({*self.functions, *(name for cls in self.classes for name in own_hooks(cls))})

    def recorded_hooks(self) -> list[str]:
        """Today's names of the events that the recorder must hear of."""
        users = self.users_hooks()
        hooks = ["on_algorithm_init", "on_checkpoint_loaded", "on_train_result", *users]
        if self.sees_envs:
            hooks += ["on_episode_start", "on_episode_end", "on_sample_end"]
            hooks += ["on_episode_created"] * self.context.multi_agent
        elif any(name.startswith(("on_episode", "on_environment")) for name in users):
            raise self.context.ignores(
                "episode callbacks", "...", "They need envs in the sampler's own process"
            )
        return [*hooks, "on_evaluate_start", "on_evaluate_end", "on_env_runners_recreated"]
