"""One environment and one training script for every RLlib release and both API stacks.

Names are loaded on first use, so that `import rlshim` needs no Ray, gym or NumPy.
"""

import importlib

TYPE_CHECKING = False  # importing typing would take longer than all the rest
if TYPE_CHECKING:
    from rlshim import errors, spaces
    from rlshim.envs.adapt import adapt, register_env
    from rlshim.envs.base import Env, MultiAgentEnv

__version__ = "0.1.0"

_HOMES = {
    "Env": "envs.base",
    "MultiAgentEnv": "envs.base",
    "adapt": "envs.adapt",
    "check_env": "envs.checker.check",
    "register_env": "envs.adapt",
}
_MODULES = ("errors", "spaces")
_WORK_WITHOUT_RAY = ("errors",)

__all__ = ["Env", "MultiAgentEnv", "adapt", "check_env", "errors", "register_env", "spaces"]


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
