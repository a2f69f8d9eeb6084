"""Names that old scripts import from Ray, for every release. `rlshim migrate` points imports here."""

from __future__ import annotations

import importlib
import os
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Dict

import ray as _ray
from ray.tune import logger as _ray_loggers

from rlshim._config import algorithm_config as _configs
from rlshim._env.base import Env as _Env
from rlshim._helpers import Parameters as _Parameters
from rlshim._helpers import warn as _warn
from rlshim._old_api import logs as _logs
from rlshim._old_api.policy import policy_from_checkpoint
from rlshim._old_scripts import algorithms as _algorithms
from rlshim._old_scripts.tuning import get_trainable_cls
from rlshim._old_scripts.tuning import modules_of_tune as _modules_of_tune
from rlshim._releases import past_names as _past
from rlshim._releases.members import has as _has
from rlshim._releases.rllib_names import algorithm_class as _algorithm_class
from rlshim._settings.context import PROFILE as _PROFILE

__all__ = ["air", "get_trainable_cls", "policy_from_checkpoint", "train", "tune"]
__path__: list[str] = []  # for `rlshim.old.ray`, which `_old_scripts/ray_paths.py` serves

tune, air, train = _modules_of_tune(__name__)
TrainerConfigDict = PartialTrainerConfigDict = Dict[str, Any]
TaskType = Any
DEFAULT_RESULTS_DIR = os.path.expanduser(os.environ.get("TUNE_RESULT_DIR", "~/ray_results"))
Trainer = next(x for x in _algorithm_class("PPO").__mro__ if x.__name__ in ("Algorithm", "Trainer"))
get_trainer_class = get_algorithm_class = get_trainable_cls
_loggers: Any = _ray_loggers if _has("tune_loggers.UnifiedLogger") else _logs
Logger, NoopLogger, UnifiedLogger = _loggers.Logger, _loggers.NoopLogger, _loggers.UnifiedLogger
LegacyLoggerCallback = _loggers.LegacyLoggerCallback
_deprecation = importlib.import_module(next(filter(find_spec, _past.DEPRECATION_HOMES)))
Deprecated, DEPRECATED_VALUE, deprecation_warning = (
    getattr(_deprecation, x) for x in _past.DEPRECATION_NAMES
)


class TaskSettableEnv(_Env):
    """An env with `get_task` and `set_task`, for `env_task_fn`."""

    def sample_tasks(self, n_tasks: int) -> list[TaskType]:
        raise NotImplementedError

    def set_task(self, task: TaskType) -> None:
        raise NotImplementedError

    def get_task(self) -> TaskType:
        raise NotImplementedError


class _Package(SimpleNamespace):
    """One algorithm's module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (importlib.import_module(__name__), self.name.lower())


def _package(name: str, *others: str) -> _Package:
    classes = {x: getattr(_algorithms, x) for x in (name, *others)}
    config = {f"{name}Config": getattr(_configs, f"{name}Config")}
    return _Package(name=name, **classes, **config, DEFAULT_CONFIG=_algorithms.DefaultConfig(name))


appo, dqn, sac = (_package(name, f"{name}Trainer") for name in ("APPO", "DQN", "SAC"))
ppo = _package("PPO", "PPOTrainer", "APPOTrainer")
impala = _package("IMPALA", "Impala", "ImpalaTrainer", "ImpalaConfig")
APPO_DEFAULT_CONFIG, DQN_DEFAULT_CONFIG = appo.DEFAULT_CONFIG, dqn.DEFAULT_CONFIG
PPO_DEFAULT_CONFIG, SAC_DEFAULT_CONFIG = ppo.DEFAULT_CONFIG, sac.DEFAULT_CONFIG
IMPALA_DEFAULT_CONFIG = impala.DEFAULT_CONFIG


def __getattr__(name: str) -> Any:
    """`tune_run` is `tune.run`, for a script that has imported that name alone."""
    module, _, member = name.partition("_")
    if module not in ("tune", "air", "train") or not member:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(globals()[module], member)


def init(*args: Any, **options: Any) -> Any:
    """`ray.init`, without the arguments that this Ray has dropped. None of them changes a result."""
    known = _Parameters(_ray.init).names
    for name in options.keys() & {"local_mode", *_past.INIT_GONE}:
        is_gone = not _PROFILE.local_mode if name == "local_mode" else name not in known
        if is_gone and options.pop(name):
            _warn(f"This Ray has no {name}, so it starts without that.")
    return _ray.init(*args, **options)
