"""Today's fluent RLlib configs, for every release."""

from __future__ import annotations

import logging
from typing import Any, Mapping, TypeVar

from rlshim.errors import UnsupportedError
from rlshim.releases.algorithms import algorithm_name, default_stack, refusal
from rlshim.stacks.algorithms import algorithm_class
from rlshim.training import names
from rlshim.training.resolution import Resolution
from rlshim.training.target import PROFILE, Target

Self = TypeVar("Self", bound="AlgorithmConfig")
_LOG = logging.getLogger("rlshim")


def _section(doc: str, *positional: str) -> Any:
    """A fluent method. Settings have moved between them over the years, so each takes any."""

    def method(self: Self, *values: Any, **settings: Any) -> Self:
        if len(values) > len(positional) or set(positional[: len(values)]) & set(settings):
            raise TypeError(f"Only {positional or 'nothing'} can be passed by position, and once.")
        return self.update_from_dict({**dict(zip(positional, values)), **settings})

    method.__doc__ = doc
    return method


def _copied(value: Any) -> Any:
    """Fresh containers around the same objects, which may be classes or too large to copy."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, set) else value


class AlgorithmConfig:
    """The config of any algorithm that the installed Ray has, by name.

    Takes today's setting names and all older ones. A setting takes effect or raises.
    """

    algorithm: str
    _settings: dict[str, Any]

    def __init__(self, algorithm: str) -> None:
        name = algorithm_name(algorithm)
        reason = refusal(PROFILE, name, default_stack(PROFILE, name))
        if reason:
            raise UnsupportedError(reason)
        vars(self).update(algorithm=name, _settings={})

    environment = _section("The env: a class, a function, or a registered name.", "env")
    framework = _section('"torch" unless you say otherwise.', "framework")
    api_stack = _section(
        "Both flags True for the new stack, both False for the old.",
        *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
    )
    env_runners = _section("Sampling.")
    learners = _section("Learners and their GPUs.")
    resources = _section("CPUs and GPUs.")
    training = _section("Batch sizes, rates and the algorithm's own settings.")
    rl_module = _section("The model: `model_config` applies on both stacks.")
    multi_agent = _section("Policies, and which agent gets which.")
    evaluation = _section("Evaluation between iterations.")
    callbacks = _section("Subclasses of rlshim.Callbacks or of RLlib's own.", "callbacks_class")
    reporting = _section("How long an iteration lasts, and what is averaged.")
    debugging = _section("The seed and logging.")
    fault_tolerance = _section("What happens when a sampler fails.")
    checkpointing = _section("What checkpoints hold.")
    offline_data = _section("Reading and writing samples.")
    python_environment = _section("Environment variables of the processes.")
    experimental = _section("RLlib's experimental flags.")
    rollouts = _section("The older name of `env_runners`.")
    exploration = _section("An older home of `explore` and `exploration_config`.")

    def native_options(self: Self, **options: Any) -> Self:
        """Hand keys to this release's own config as they are: last, and unchecked."""
        return self.update_from_dict({"native_options": options})

    def update_from_dict(self: Self, config_dict: Mapping[str, Any]) -> Self:
        """Apply settings in any release's spelling. If one is refused, none is applied."""
        changes = _copied(names.read(self.algorithm, config_dict))
        vars(self)["_settings"] = names.merged(self._settings, changes)
        return self

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, under today's names."""
        return _copied(self._settings)

    def copy(self: Self, copy_frozen: bool | None = None) -> Self:
        """An independent copy. rlshim's configs are never frozen."""
        twin = object.__new__(type(self))
        vars(twin).update(algorithm=self.algorithm, _settings=self.to_dict())
        return twin

    @classmethod
    def overrides(cls, **settings: Any) -> dict[str, Any]:
        """Settings for one policy or for evaluation. They are checked when the algorithm is built."""
        return settings

    @property
    def adjustments(self) -> list[str]:
        """The settings and codecs that rlshim adds for this release, each with its reason."""
        return Resolution(self.algorithm, self.to_dict()).adjustments

    @property
    def algo_class(self) -> Any:
        """RLlib's own Algorithm or Trainer class."""
        return algorithm_class(self.algorithm)

    def to_native(self) -> Any:
        """RLlib's own config for `algo_class`: an AlgorithmConfig, or a dict up to Ray 2.1.

        Makes one env in this process to read its spaces, and closes it.
        """
        resolution = Resolution(self.algorithm, self.to_dict())
        for remark in (*resolution.adjustments, *resolution.cautions):
            _LOG.warning("rlshim: %s", remark)
        return resolution.native

    def build_algo(self, env: Any = None) -> Any:
        """RLlib's own Algorithm or Trainer."""
        config = self if env is None else self.copy().environment(env)
        return self.algo_class(config=config.to_native())

    build = build_algo

    def __getitem__(self, spelling: str) -> Any:
        """A setting's value: the one given, or else this release's default."""
        name = names.todays_name(spelling)
        if name not in names.known_names(self.algorithm):
            raise KeyError(spelling)
        settings = {"framework": "torch", **self._settings}
        return settings.get(name, _copied(Target(self.algorithm, "old").default(name)))

    def __setitem__(self, spelling: str, value: Any) -> None:
        self.update_from_dict({spelling: value})

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):  # a property failed: let its own error through
            return object.__getattribute__(self, name)
        if name.startswith("_") or name == "algorithm":  # also reached while unpickling
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            raise AttributeError(
                f"{type(self).__name__} has no method or setting {name!r}"
            ) from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.algorithm}: {self._settings}>"


class PPOConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("PPO")


class APPOConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("APPO")


class IMPALAConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("IMPALA")


class DQNConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("DQN")


class SACConfig(AlgorithmConfig):
    def __init__(self) -> None:
        super().__init__("SAC")
