"""One environment and one training script for every RLlib release and both API stacks.

Names are loaded on first use, so that `import rlshim` needs no Ray, gym or NumPy.
"""

import importlib

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from rlshim import errors, spaces
    from rlshim.checkpoints.native import from_checkpoint, restore, save
    from rlshim.checkpoints.portable import export_weights, import_weights
    from rlshim.envs.adapt import adapt, register_env
    from rlshim.envs.base import Env, MultiAgentEnv
    from rlshim.envs.checker.check import check_env
    from rlshim.releases.features import supports
    from rlshim.training.actor import Actor
    from rlshim.training.callbacks import Callbacks
    from rlshim.training.config import (
        AlgorithmConfig,
        APPOConfig,
        DQNConfig,
        IMPALAConfig,
        PPOConfig,
        SACConfig,
    )
    from rlshim.training.metrics import metrics
    from rlshim.training.tuning import tune

__version__ = "0.1.0"

_HOMES = {
    "Env": "envs.base",
    "MultiAgentEnv": "envs.base",
    "adapt": "envs.adapt",
    "register_env": "envs.adapt",
    "check_env": "envs.checker.check",
    "supports": "releases.features",
    "AlgorithmConfig": "training.config",
    "APPOConfig": "training.config",
    "DQNConfig": "training.config",
    "IMPALAConfig": "training.config",
    "PPOConfig": "training.config",
    "SACConfig": "training.config",
    "Actor": "training.actor",
    "Callbacks": "training.callbacks",
    "metrics": "training.metrics",
    "tune": "training.tuning",
    "from_checkpoint": "checkpoints.native",
    "restore": "checkpoints.native",
    "save": "checkpoints.native",
    "export_weights": "checkpoints.portable",
    "import_weights": "checkpoints.portable",
}
_MODULES = ("errors", "spaces")
_WORK_WITHOUT_RAY = ("errors", "metrics")

__all__ = [
    "APPOConfig",
    "Actor",
    "AlgorithmConfig",
    "Callbacks",
    "DQNConfig",
    "Env",
    "IMPALAConfig",
    "MultiAgentEnv",
    "PPOConfig",
    "SACConfig",
    "adapt",
    "check_env",
    "errors",
    "export_weights",
    "from_checkpoint",
    "import_weights",
    "metrics",
    "register_env",
    "restore",
    "save",
    "spaces",
    "supports",
    "tune",
]


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'rlshim' has no attribute {name!r}")
        if name not in _WORK_WITHOUT_RAY:
            # First, so that a missing or ancient Ray is reported as that.
            importlib.import_module("rlshim.releases.installed").installed_profile()
        if name in _MODULES:
            return importlib.import_module(f"rlshim.{name}")
        globals()[name] = getattr(importlib.import_module(f"rlshim.{_HOMES[name]}"), name)
        return globals()[name]
