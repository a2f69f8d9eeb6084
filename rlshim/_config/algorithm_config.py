"""Today's fluent RLlib configs, for every release."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, TypeVar

from rlshim._build.base import ConfigBase, total_batch_size
from rlshim._build.explanation import explanation_of, explanation_text
from rlshim._build.files import Experiment, choose_experiment
from rlshim._build.inheritance import without
from rlshim._build.translation import translate
from rlshim._config.attributes import SettingAttributes
from rlshim._config.built import BuiltAlgorithm
from rlshim._config.sections import Sections
from rlshim._lifecycle.callback import finish_build
from rlshim._old_api.settings import with_old_api
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.support import algorithm_name, default_stack, refusal
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.saved import is_whole, likeliest_algorithm
from rlshim._stacks.choice import choose_stack
from rlshim._trials.settings_dict import SettingsDict
from rlshim._trials.trial import Search, register_with_tune, trial_class
from rlshim._types import Algorithm, AnyEnv, Settings
from rlshim.errors import ConfigError, UnsupportedError

Self = TypeVar("Self", bound="AlgorithmConfig")


class AlgorithmConfig(ConfigBase, Sections, SettingAttributes):
    """The config of any algorithm that the installed Ray has, by name.

    Takes today's setting names and all older ones. A setting takes effect, warns or raises.
    """

    def __init__(self, algorithm: str) -> None:
        name = algorithm_name(algorithm)
        reason = refusal(PROFILE, name, default_stack(PROFILE, name))
        if reason:
            raise UnsupportedError(reason)
        vars(self).update(algorithm=name, _settings={})

    @classmethod
    def from_dict(cls: type[Self], config_dict: Mapping[str, Any]) -> Self:
        """On `AlgorithmConfig` itself, it takes a whole config, which tells its algorithm."""
        given: Any = config_dict
        given = given if isinstance(given, Mapping) else given.to_dict()
        return cls._for(getattr(given, "algorithm", None), given).update_from_dict(given)

    @classmethod
    def from_file(
        cls: type[Self],
        path: str | os.PathLike[str],
        experiment: str | None = None,
        **settings: Any,
    ) -> Self:
        """Read a trial's `params.json`, or a file of `rllib train`. `settings` replace the file's."""
        return cls._from_experiment(choose_experiment(path, experiment), settings)

    @classmethod
    def _from_experiment(cls: type[Self], found: Experiment, settings: Mapping[str, Any]) -> Self:
        try:
            config = cls._for(found.algorithm, found.config, found.likely_algorithm)
            config.update_from_dict(settings)  # first too, to stand in for code that became text
            return config.update_from_dict(found.config).update_from_dict(settings)
        except ConfigError as error:
            raise ConfigError(f"{found.file}: {error}") from None

    @classmethod
    def _for(
        cls: type[Self], named: str | None, given: Mapping[str, Any], likely: str | None = None
    ) -> Self:
        if cls is not AlgorithmConfig:
            config = cls()  # type: ignore[call-arg]
            if named and algorithm_name(named) != config.algorithm:
                raise ConfigError(
                    f"It is for {named}, not {config.algorithm}. Call AlgorithmConfig's method."
                )
            return config
        name = named or likely or (likeliest_algorithm(given) if is_whole(given) else None)
        if name is None:
            raise ConfigError(
                "It does not say which algorithm it is for. Call the method of that algorithm's "
                "class, such as PPOConfig, or add `run: PPO` to a file."
            )
        own = globals().get(f"{algorithm_name(name)}Config")
        return own() if own else cls(name)

    def _for_build(self) -> Settings:
        return with_old_api(self.algorithm, super()._for_build())

    def to_dict(self) -> Settings:
        """The settings that were given, under today's names."""
        return SettingsDict.of(self)

    @classmethod
    def overrides(cls, **settings: Any) -> Settings:
        """Settings for one policy or for evaluation. They are checked when the algorithm is built."""
        return settings

    @property
    def adjustments(self) -> list[str]:
        """The settings and codecs that rlshim adds for this release, each with its reason."""
        return self._build().plan.adjustments

    @property
    def total_train_batch_size(self) -> int:
        """The batch size of all learners together."""
        return total_batch_size(self.algorithm, self._current())

    def explain(self) -> Settings:
        """Print what will really run here, and return the same as plain data."""
        report = explanation_of(self._build(), self._current(), self._inherited)
        print(explanation_text(report))
        return report

    def validate(self) -> None:
        """Raise what building would raise about the settings. It needs no env."""
        if self._current().get("env") is None:
            self._on_a_stack_that_serves(_translate_without_env)
        else:
            config = self.to_native()
            if not isinstance(config, dict):
                config.validate()

    @property
    def algo_class(self) -> type[Algorithm]:
        """A subclass of RLlib's Algorithm or Trainer, for Tune. It also takes a dict of settings."""
        return trial_class(Search(self.copy()))

    def build_algo(
        self,
        env: AnyEnv = None,
        logger_creator: Callable[..., object] | None = None,
        use_copy: bool = True,
    ) -> BuiltAlgorithm:
        """RLlib's own Algorithm or Trainer, from a copy of the config. `build` is its older name."""
        config = self.copy() if env is None else self.copy().environment(env)
        keywords = {"logger_creator": logger_creator} if logger_creator else {}
        if not PROFILE.writes_logs:
            config.update_from_dict(keywords)
            keywords = {}
        searched = list(Search(config).spaces())
        if searched:
            raise ConfigError(
                f"The config has search spaces in {searched}. Run it with rlshim.tune, or give values."
            )
        return finish_build(algorithm_class(self.algorithm)(config=config.to_native(), **keywords))

    build = build_algo


def _translate_without_env(config: ConfigBase) -> None:
    settings = {"framework": "torch", **config._for_build()}
    stack = choose_stack(config.algorithm, settings).name
    context = BuildContext(config.algorithm, stack, bool(settings.get("policies")))
    translate(without(settings, config._inherited), context)


register_with_tune(AlgorithmConfig)


class PPOConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of PPO."""

    def __init__(self) -> None:
        super().__init__("PPO")


class APPOConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of APPO."""

    def __init__(self) -> None:
        super().__init__("APPO")


class IMPALAConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of IMPALA."""

    def __init__(self) -> None:
        super().__init__("IMPALA")


class DQNConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of DQN."""

    def __init__(self) -> None:
        super().__init__("DQN")


class SACConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of SAC."""

    def __init__(self) -> None:
        super().__init__("SAC")


class BCConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of behaviour cloning."""

    def __init__(self) -> None:
        super().__init__("BC")


class MARWILConfig(AlgorithmConfig):
    """The `AlgorithmConfig` of MARWIL."""

    def __init__(self) -> None:
        super().__init__("MARWIL")
