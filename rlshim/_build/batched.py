"""What a config needs, and cannot have, if its env is a batched simulator."""

from __future__ import annotations

import re
from typing import Any

from rlshim._algorithm.spec import callback_classes
from rlshim._helpers import Refusals
from rlshim._metrics.callbacks import Callbacks, derived_from_ours, own_hooks, users_hooks
from rlshim._releases.rllib_names import default_callbacks
from rlshim._settings.context import BuildContext
from rlshim._stacks.choice import STACKS
from rlshim._types import Settings
from rlshim.errors import ConfigError

# These act inside RLlib's own loop over single envs.
_SETTINGS = """env_to_module_connector module_to_env_connector remote_worker_envs observation_fn
    env_runner_cls sample_async restart_failed_sub_environments render_env soft_horizon""".split()
_EXPLORATIONS = ("ParameterNoise", "Curiosity", "RE3")


def with_copies(settings: Settings, context: BuildContext, copies: int) -> Settings:
    stated = settings.get("num_envs_per_env_runner")
    if stated not in (None, 1, copies):
        raise ConfigError(
            f"The env steps {copies} copies at once, and num_envs_per_env_runner is {stated}. "
            "Each env runner has one simulator. Remove the setting, and size the simulator."
        )
    refuse_sampler_settings(settings, context, "a VectorEnv")
    if STACKS[context.stack].traits.runners_are_workers:
        callbacks = list(map(_hearing_episodes, callback_classes(settings)))
        settings = {**settings, "callbacks_class": callbacks}
    _refuse_silent_hooks(settings)
    return {**settings, "num_envs_per_env_runner": copies}


def refuse_sampler_settings(settings: Settings, context: BuildContext, source: str) -> None:
    found = {name: settings[name] for name in _SETTINGS if settings.get(name)}
    if str((settings.get("exploration_config") or {}).get("type")).endswith(_EXPLORATIONS):
        found["exploration_config"] = settings["exploration_config"]
    if re.search("async|entry", str(settings.get("gym_env_vectorize_mode")), re.IGNORECASE):
        found["gym_env_vectorize_mode"] = settings["gym_env_vectorize_mode"]
    refusals = Refusals()
    for name, value in found.items():
        with refusals.of(name):
            raise context.ignores(name, value, f"It is not for {source}; do that in the env")
    refusals.raise_all()


def _hearing_episodes(given: Any) -> Any:
    """rlshim's hooks can stand in for the old stack's, whose episode they also give."""
    is_rllibs = isinstance(given, type) and not issubclass(given, Callbacks)
    needs_episodes = is_rllibs and any(x.startswith("on_episode") for x in users_hooks(given))
    return derived_from_ours(given) if needs_episodes else given


def _refuse_silent_hooks(settings: Settings) -> None:
    refusals = Refusals()
    for cls in filter(lambda given: isinstance(given, type), callback_classes(settings)):
        is_ours = issubclass(cls, Callbacks)
        silent = ("on_postprocess",) if is_ours else ("on_postprocess", "on_episode")
        for hook in own_hooks(cls, Callbacks if is_ours else default_callbacks()):
            if hook.startswith(silent):
                with refusals.of(hook):
                    raise ConfigError(
                        f"With a VectorEnv, {cls.__name__}.{hook} never fires. Use the episode "
                        "hooks of rlshim.Callbacks or rlshim.DefaultCallbacks."
                    )
    refusals.raise_all()
