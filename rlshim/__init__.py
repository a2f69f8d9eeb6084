"""One environment and one training script for every RLlib release and both API stacks.

Names are loaded on first use, so that `import rlshim` needs no Ray, gym or NumPy.
"""

import importlib
import sys

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from rlshim import errors, spaces
    from rlshim.acting.actor import Actor
    from rlshim.algo.evaluation import evaluate
    from rlshim.algo.league import add_policy, for_each_env, remove_policy, set_mapping
    from rlshim.algo.tuning import tune
    from rlshim.checkpoints.native import from_checkpoint, restore, save
    from rlshim.checkpoints.portable import export_weights, import_weights
    from rlshim.config.algorithm_config import (
        AlgorithmConfig,
        APPOConfig,
        DQNConfig,
        IMPALAConfig,
        PPOConfig,
        SACConfig,
    )
    from rlshim.envs.adapt import adapt, register_env
    from rlshim.envs.base import Env, MultiAgentEnv
    from rlshim.envs.checker.check import check_env
    from rlshim.envs.checker.report import Report
    from rlshim.networks.network import Network
    from rlshim.releases.features import supports
    from rlshim.results.callbacks import Callbacks, Episode
    from rlshim.results.metrics import Metrics, metrics

__version__ = "0.1.0"

_HOMES = {
    "Env": "envs.base",
    "MultiAgentEnv": "envs.base",
    "adapt": "envs.adapt",
    "register_env": "envs.adapt",
    "check_env": "envs.checker.check",
    "Network": "networks.network",
    "Report": "envs.checker.report",
    "Episode": "results.callbacks",
    "Metrics": "results.metrics",
    "supports": "releases.features",
    "AlgorithmConfig": "config.algorithm_config",
    "APPOConfig": "config.algorithm_config",
    "DQNConfig": "config.algorithm_config",
    "IMPALAConfig": "config.algorithm_config",
    "PPOConfig": "config.algorithm_config",
    "SACConfig": "config.algorithm_config",
    "Actor": "acting.actor",
    "Callbacks": "results.callbacks",
    "metrics": "results.metrics",
    "tune": "algo.tuning",
    "evaluate": "algo.evaluation",
    **dict.fromkeys(("add_policy", "for_each_env", "remove_policy", "set_mapping"), "algo.league"),
    "from_checkpoint": "checkpoints.native",
    "restore": "checkpoints.native",
    "save": "checkpoints.native",
    "export_weights": "checkpoints.portable",
    "import_weights": "checkpoints.portable",
}
_MODULES = ("errors", "spaces")
_WORK_WITHOUT_RAY = ("errors", "metrics", "Metrics", "Network", "Actor")

__all__ = [
    "APPOConfig",
    "Actor",
    "AlgorithmConfig",
    "Callbacks",
    "DQNConfig",
    "Env",
    "Episode",
    "IMPALAConfig",
    "Metrics",
    "MultiAgentEnv",
    "Network",
    "PPOConfig",
    "Report",
    "SACConfig",
    "adapt",
    "add_policy",
    "check_env",
    "errors",
    "evaluate",
    "export_weights",
    "for_each_env",
    "from_checkpoint",
    "import_weights",
    "metrics",
    "register_env",
    "remove_policy",
    "restore",
    "save",
    "set_mapping",
    "spaces",
    "supports",
    "tune",
]


class _FormerModules:
    """Lets any unpickler, RLlib's too, find the modules that older checkpoints name."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if not name.startswith("rlshim."):
            return None
        return importlib.import_module("rlshim.checkpoints.pickled_names").former_module(name)


sys.meta_path.append(_FormerModules)  # last, so it is asked only for what does not exist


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
