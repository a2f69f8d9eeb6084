"""The classes that old scripts build, hand to Tune, and derive from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rlshim._build.base import ConfigBase, copied
from rlshim._build.chain import rllib_config
from rlshim._build.translation import translate
from rlshim._checkpoints.native import from_checkpoint
from rlshim._config import algorithm_config as configs
from rlshim._env.autowrap.callers import is_called_by_user
from rlshim._policies.requests import request_of
from rlshim._releases.members import has
from rlshim._releases.rllib_names import algorithm_class
from rlshim._releases.settings import DEFAULT_POLICY, MULTI_AGENT_KEYS, RESOURCE_SETTINGS
from rlshim._settings import names
from rlshim._settings.context import PROFILE, BuildContext
from rlshim._settings.defaults import common_defaults
from rlshim._stacks.choice import choose_stack, second_choice
from rlshim._trials.trial import Search, Trial, is_native_config
from rlshim._types import AnyEnv, RLlibConfig, Settings
from rlshim.errors import UnsupportedError


class _DefaultConfig:
    """Scripts ask the class, and get rlshim's config. RLlib gets its own."""

    def __get__(self, instance: object, owner: Any) -> Any:
        config = owner.search.config
        if instance is None and is_called_by_user():
            return config.copy
        return algorithm_class(config.algorithm).get_default_config


class _OldAlgorithm(Trial):
    get_default_config = _DefaultConfig()

    def __init__(
        self, config: Any = None, env: AnyEnv = None, logger_creator: Any = None, **kwargs: Any
    ) -> None:
        if logger_creator and PROFILE.writes_logs:
            kwargs["logger_creator"] = logger_creator
        if is_native_config(config):
            super().__init__(config, **kwargs)  # it has the env's adapters, which `env` would undo
            return
        own, tunes = self._own_config(config)
        own.update_from_dict({"env": env} if env is not None else {})
        own.update_from_dict(
            {"logger_creator": logger_creator} if logger_creator and not PROFILE.writes_logs else {}
        )
        self._use_own_policy_class(own)
        super().__init__(Search(own).native(tunes), **kwargs)
        config = self.config  # type: ignore[attr-defined]
        if not isinstance(config, dict) and "multiagent" not in dir(config):  # scripts read it
            vars(config)["multiagent"] = {x: config[x] for x in MULTI_AGENT_KEYS if x in config}

    def save(self, *args: Any, **kwargs: Any) -> Any:
        """Old scripts take the number of a trial's checkpoint for its iteration."""
        storage = self._storage if has("Algorithm._storage") else None  # type: ignore[attr-defined]
        if storage:
            before = self.iteration - 1  # type: ignore[attr-defined]
            storage.current_checkpoint_index = max(storage.current_checkpoint_index, before)
        return super().save(*args, **kwargs)  # type: ignore[misc]

    @classmethod
    def from_checkpoint(cls, checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """It also takes what a config has built, whose class is RLlib's own."""
        checkpoint = options.pop("path", checkpoint)
        if not (args or options):
            return from_checkpoint(checkpoint)
        stock = algorithm_class(cls.search.config.algorithm)
        return stock.from_checkpoint(checkpoint, *args, **options)

    @classmethod
    def _own_config(cls, given: Any) -> tuple[Any, Settings]:
        """And what Tune has added for its own use."""
        if isinstance(given, ConfigBase):
            return given.copy(), {}
        given = names.without_mark(given or {})
        tunes = {name: x for name, x in given.items() if name.startswith("__")}
        own = {name: x for name, x in given.items() if name not in tunes}
        return cls.search.config.copy().update_from_dict(own), tunes

    def _use_own_policy_class(self, config: Any) -> None:
        stock, choose = algorithm_class(config.algorithm), self.get_default_policy_class  # type: ignore[attr-defined]
        if choose.__func__ is getattr(
            stock.get_default_policy_class, "__func__", stock.get_default_policy_class
        ):
            return
        config.update_from_dict(second_choice(config.algorithm, config._current()) or {})
        if not choose_stack(config.algorithm, config._current()).traits.takes_policy_classes:
            raise UnsupportedError(
                f"This API stack would not call {type(self).__name__}.get_default_policy_class. "
                'Choose api_stack("old").'
            )
        cls, given = choose(config), config.policies or [DEFAULT_POLICY]
        requests = {
            x: request_of(
                x, given[x] if isinstance(given, Mapping) else None, None, config.algorithm
            )
            for x in given
        }
        config.policies = {
            name: x._replace(policy_class=x.policy_class or cls).as_tuple()
            for name, x in requests.items()
        }

    @classmethod
    def default_resource_request(cls, config: RLlibConfig) -> object:
        """It needs no env, and passes over the keys that a script keeps for itself."""
        stock, algorithm = algorithm_class(cls.search.config.algorithm), cls.search.config.algorithm
        if is_native_config(config):
            return stock.default_resource_request(config)
        given = config._current() if isinstance(config, ConfigBase) else config or {}
        wanted = {k: x for k, x in given.items() if names.todays_name(k) in RESOURCE_SETTINGS}
        settings = {"framework": "torch", **names.read(algorithm, wanted)}
        context = BuildContext(algorithm, choose_stack(algorithm, settings).name)
        settings = names.merged(common_defaults(settings, context), settings)
        return stock.default_resource_request(
            rllib_config(context, translate(settings, context).keys, {})
        )


class PPO(_OldAlgorithm, algorithm_class("PPO")):  # type: ignore[misc]
    """RLlib's PPO, built as `PPO(config=a_dict, env=...)`. `PPOTrainer` is its older name."""

    search = Search(configs.PPOConfig())


class APPO(_OldAlgorithm, algorithm_class("APPO")):  # type: ignore[misc]
    """As `PPO`. `APPOTrainer` is its older name."""

    search = Search(configs.APPOConfig())


class IMPALA(_OldAlgorithm, algorithm_class("IMPALA")):  # type: ignore[misc]
    """As `PPO`. `Impala` and `ImpalaTrainer` are its older names, and `ImpalaConfig` its config's."""

    search = Search(configs.IMPALAConfig())


class DQN(_OldAlgorithm, algorithm_class("DQN")):  # type: ignore[misc]
    """As `PPO`. `DQNTrainer` is its older name."""

    search = Search(configs.DQNConfig())


class SAC(_OldAlgorithm, algorithm_class("SAC")):  # type: ignore[misc]
    """As `PPO`. `SACTrainer` is its older name."""

    search = Search(configs.SACConfig())


PPOTrainer, APPOTrainer, DQNTrainer, SACTrainer = PPO, APPO, DQN, SAC
Impala = ImpalaTrainer = IMPALA
ImpalaConfig = configs.IMPALAConfig
CLASSES = {cls.__name__: cls for cls in (PPO, APPO, IMPALA, DQN, SAC)}


class DefaultConfig(dict):  # type: ignore[type-arg]
    """`DEFAULT_CONFIG`: it holds what was set, and any other key can be read and edited in place."""

    def __init__(self, algorithm: str, given: Mapping[str, Any] | None = None) -> None:
        super().__init__(given or {})
        self._algorithm = algorithm

    def __missing__(self, name: str) -> Any:
        value = configs.AlgorithmConfig(self._algorithm)[name]
        return self.setdefault(name, value) if isinstance(value, dict) else value

    def get(self, name: str, default: Any = None) -> Any:
        is_known = name in self or name in configs.AlgorithmConfig(self._algorithm)
        return self[name] if is_known else default

    def copy(self) -> DefaultConfig:
        return DefaultConfig(self._algorithm, copied(dict(self)))
