"""One environment and one training script for every RLlib release and both API stacks.

Names are loaded on first use, so that `import rlshim` needs no Ray, gym or NumPy. `__init__.pyi`
shows them to type checkers.
"""

import importlib
import sys

# A class is pickled by name only if its module is loaded, and checkpoints name this one.
from rlshim import _stored  # noqa: F401

__version__ = "0.3.0"

_NAMES = {
    "_checkpoints.native": ("from_checkpoint", "restore", "save"),
    "_weights.portable": ("export_weights", "import_weights"),
    "_config.algorithm_config": (
        *("AlgorithmConfig", "APPOConfig", "DQNConfig", "IMPALAConfig", "PPOConfig", "SACConfig"),
        *("BCConfig", "MARWILConfig"),
    ),
    "_env.adapt": ("adapt", "register_env"),
    "_env.base": ("Env", "MultiAgentEnv"),
    "_check.check": ("check_env",),
    "_check.report": ("Report",),
    "_inference.actor": ("Actor",),
    "_evaluation.evaluate": ("evaluate",),
    "_weights.onnx": ("export_onnx",),
    "_inference.prediction": ("Prediction",),
    "_metrics.callbacks": ("Callbacks", "Episode"),
    "_metrics.metrics": ("Metrics", "metrics"),
    "_metrics.trajectory": ("Trajectory",),
    "_models.network": ("Minibatch", "Network"),
    "_evaluation.record": ("record",),
    "_old_scripts.algorithms": (
        *("APPO", "APPOTrainer", "DQN", "DQNTrainer", "PPO", "PPOTrainer", "SAC", "SACTrainer"),
        *("IMPALA", "Impala", "ImpalaConfig", "ImpalaTrainer"),
    ),
    "_old_api.callbacks": ("DefaultCallbacks", "MultiCallbacks"),
    "_league.self_play": ("add_policy", "for_each_env", "remove_policy", "set_mapping"),
    "_releases.support": ("supports",),
    "_tune.run": ("tune",),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
_WORK_WITHOUT_RAY = (
    "Actor errors export_onnx metrics Metrics Minibatch Network nn Prediction".split()
)
__all__ = sorted([*_HOMES, "errors", "nn", "old", "spaces"])


class _FormerModules:
    """Lets any unpickler, RLlib's too, find the modules that older checkpoints name."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if not name.startswith("rlshim."):
            return None
        return importlib.import_module("rlshim._legacy").former_module(name)


sys.meta_path.append(_FormerModules)  # last, so it is asked only for what does not exist


def __dir__() -> "list[str]":
    return [*__all__, "__version__"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'rlshim' has no attribute {name!r}")
    if name not in _WORK_WITHOUT_RAY:
        # First, so that a missing or ancient Ray is reported as that.
        importlib.import_module("rlshim._releases.profile").installed_profile()
    if name not in _HOMES:
        return importlib.import_module(f"rlshim.{name}")
    home = importlib.import_module(f"rlshim.{_HOMES[name]}")
    for each in _NAMES[_HOMES[name]]:
        globals()[each] = getattr(home, each)
        globals()[each].__module__ = __name__  # so that pickles hold the public name
    return globals()[name]
