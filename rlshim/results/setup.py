"""What a config says about callbacks."""

from __future__ import annotations

from typing import Any

from rlshim.errors import ConfigError
from rlshim.policies.encoding import TrainingViewConfig
from rlshim.results.callbacks import Callbacks
from rlshim.settings.context import BuildContext
from rlshim.settings.names import HOOK_FUNCTIONS


class CallbackSetup:
    """It travels to each sampler. Checkpoints hold it, so a new attribute needs a default."""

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
        self.evaluation_interval = settings.get("evaluation_interval")
        vector_mode = str(settings.get("gym_env_vectorize_mode", "sync")).lower()
        self.sees_envs = not settings.get("remote_worker_envs") and "async" not in vector_mode

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "context": tuple(self.context)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for former, name in (("target", "context"), ("plan", "view_config")):  # of format 1
            if former in state:
                state[name] = state.pop(former)
        vars(self).update(state, context=BuildContext(*state["context"]))

    def uses(self, hook: str) -> bool:
        overridden = any(getattr(cls, hook) is not getattr(Callbacks, hook) for cls in self.classes)
        return overridden or hook in self.functions

    def recorded_hooks(self) -> list[str]:
        if not self.sees_envs:
            if any(map(self.uses, HOOK_FUNCTIONS[:3])):
                raise self.context.ignores(
                    "episode callbacks", "...", "They need envs in the sampler's own process"
                )
            return ["on_train_result"]
        hooks = ["on_episode_start", "on_episode_end", "on_evaluate_start", "on_train_result"]
        return [*hooks, "on_episode_step"] if self.uses("on_episode_step") else hooks
