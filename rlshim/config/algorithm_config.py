"""Today's fluent RLlib configs, for every release."""

from __future__ import annotations

import copy
import os
import sys
from typing import Any, Mapping, TypeVar

from rlshim.config import explanation, for_tune, inheritance
from rlshim.config.base import ConfigBase
from rlshim.config.experiments import Experiment, choose_experiment
from rlshim.config.search import Search
from rlshim.config.sections import Sections
from rlshim.config.translation import translate
from rlshim.config.trial import trial_class
from rlshim.config.values_read import total_batch_size
from rlshim.errors import ConfigError, UnsupportedError
from rlshim.releases.algorithms import algorithm_name, default_stack, refusal
from rlshim.releases.rllib import algorithm_class
from rlshim.results.recorder import finish_build
from rlshim.settings import saved
from rlshim.settings.context import PROFILE, BuildContext
from rlshim.stacks import Algorithm, choose_stack

Self = TypeVar("Self", bound="AlgorithmConfig")


class AlgorithmConfig(ConfigBase, Sections):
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
        """Read a trial's `params.json`, or YAML or JSON in the form of `rllib train`.

        `experiment` chooses among several. `settings` replace those of the file.
        """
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
        name = (
            named or likely or (saved.likeliest_algorithm(given) if saved.is_whole(given) else None)
        )
        if name is None:
            raise ConfigError(
                "It does not say which algorithm it is for. Call the method of that algorithm's "
                "class, such as PPOConfig, or add `run: PPO` to a file."
            )
        own = next(
            (
                c
                for c in cls.__subclasses__()
                if c.__name__ == f"{algorithm_name(name)}Config" and c.__module__ == __name__
            ),
            None,
        )
        return own() if own else cls(name)  # type: ignore[call-arg]

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, under today's names."""
        if for_tune.is_tunes(sys._getframe(1)):  # it was given this config as its param_space
            return for_tune.param_space(self)
        return for_tune.settings_of(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if for_tune.is_tuners(sys._getframe(2)):  # how the first Tuners take their param_space
            return for_tune.param_space(self)
        twin = self.copy()
        vars(twin)["_settings"] = copy.deepcopy(twin._settings, memo)
        return twin

    @classmethod
    def overrides(cls, **settings: Any) -> dict[str, Any]:
        """Settings for one policy or for evaluation. They are checked when the algorithm is built."""
        return settings

    @property
    def adjustments(self) -> list[str]:
        """The settings and codecs that rlshim adds for this release, each with its reason."""
        return self._resolved().adjustments

    @property
    def total_train_batch_size(self) -> int:
        return total_batch_size(self.algorithm, self._current())

    def explain(self) -> dict[str, Any]:
        """Print what will really run here, and return the same as plain data."""
        report = explanation.explain(self._resolved(), self._current(), self._inherited)
        print(explanation.as_text(report))
        return report

    def validate(self) -> None:
        """Raise what building would raise about the settings. It needs no env."""
        settings = {"framework": "torch", **self._current()}
        if settings.get("env") is None:
            stack = choose_stack(self.algorithm, settings).name
            context = BuildContext(self.algorithm, stack, bool(settings.get("policies")))
            translate(inheritance.without(settings, self._inherited), context)
        else:
            native = self.to_native()
            if not isinstance(native, dict):
                native.validate()

    @property
    def algo_class(self) -> type[Algorithm]:
        """RLlib's own Algorithm or Trainer class. With search spaces, a subclass for Tune."""
        search = Search(self.copy())
        return trial_class(search) if search.spaces() else algorithm_class(self.algorithm)

    def build_algo(self, env: Any = None) -> Algorithm:
        """RLlib's own Algorithm or Trainer."""
        config = self if env is None else self.copy().environment(env)
        searched = list(Search(config).spaces())
        if searched:
            raise ConfigError(
                f"The config has search spaces in {searched}. Run it with rlshim.tune, or give values."
            )
        return finish_build(algorithm_class(self.algorithm)(config=config.to_native()))

    build = build_algo


for_tune.register(AlgorithmConfig)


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
