"""What can be imported from the newest Ray, and where a name of an older one has gone.

`scripts/ray_names.py` writes the table: a line for each module, with its names.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

FILE = Path(__file__).with_suffix(".txt")
PACKAGES = ("ray.rllib", "ray.tune", "ray.air", "ray.train", "ray._common")
IMPORTED = "."  # marks a name that the module does not define itself
_RENAMED = {
    r"\.agents\.ppo\.appo": ".algorithms.appo.appo",
    r"\.agents\.impala\.vtrace_(torch|tf)_policy": r".algorithms.impala.impala_\1_policy",
    r"\.agents\.": ".algorithms.",
    r"\.(torch|tf)_ops\.": r".\1_utils.",
    r"\.suggest\b": ".search",
    r"\.tune\.integration\.": ".air.integrations.",
    r"\.(APPO|PPO|Impala)TFPolicy$": r".\1TF1Policy",
    r"\.SingleAgentRLModuleSpec$": ".RLModuleSpec",
    r"\.marl_module\.MultiAgentRLModule": ".multi_rl_module.MultiRLModule",
    r"\.AsyncPPO(Torch|TF)": r".APPO\1",
    r"\.VTraceTorchPolicy$": ".ImpalaTorchPolicy",
}
# By a class's old name, the keywords of its constructor that have changed since.
RENAMED_KEYWORDS = {"MultiAgentRLModuleSpec": {"module_specs": "rl_module_specs"}}
# A name that has turned up here belongs to the new stack, and means something else.
_OTHER_MEANING = re.compile(
    r"ray\.rllib\.(core|connectors|examples)\.|.*episode|.*\.(lightgbm|xgboost)"
)
_FAMILIES = ("ray.rllib", "ray._common"), ("ray.tune", "ray.air")


@functools.lru_cache(maxsize=None)
def _table() -> dict[str, list[str]]:
    return {module: names for module, *names in map(str.split, FILE.read_text().splitlines())}


def is_covered(path: str) -> bool:
    return f"{path}.".startswith(tuple(f"{package}." for package in PACKAGES))


def is_module(path: str) -> bool:
    return path in _table() or any(module.startswith(f"{path}.") for module in _table())


def exists(path: str) -> bool:
    """Whatever follows a module's name, such as a method, is taken for granted."""
    return missing_part(path) is None


def missing_part(path: str) -> str | None:
    """Return the path up to its first part that the newest Ray lacks."""
    if not is_covered(path):
        return None
    module, *parts = path.split(".")
    for part in parts:
        if not is_module(f"{module}.{part}"):
            names = _table().get(module, ())
            return None if part in names or IMPORTED + part in names else f"{module}.{part}"
        module = f"{module}.{part}"
    return None


def new_home(path: str) -> str | None:
    """Return today's path of a function, class or constant, if there is no doubt about it."""
    for pattern, replacement in _RENAMED.items():
        path = re.sub(pattern, replacement, path)
    module, _, name = path.rpartition(".")
    if module in _table() and exists(path) and not is_module(path):
        return path
    family = next((each for each in _FAMILIES if path.startswith(each)), ())
    homes = [
        home
        for home, names in _table().items()
        if name in names and home.startswith(family) and not _OTHER_MEANING.match(home)
    ]
    is_doubtful = len(homes) != 1 or ".examples." in path or name.startswith("_")
    return None if is_doubtful else f"{homes[0]}.{name}"
