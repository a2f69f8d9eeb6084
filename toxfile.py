"""Loads the tox plugin from this checkout, so that edits to it apply at once."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from tox.config.loader.memory import MemoryLoader
from tox.config.types import Command
from tox.plugin import impl
from tox.plugin.manager import MANAGER

from rlshim._cli import tox_plugin
from rlshim._releases.table import BOUNDARIES, RELEASES

if not MANAGER.manager.is_registered(tox_plugin):
    MANAGER.manager.register(tox_plugin)


@impl
def tox_extend_envs():
    return [f"audit-ray{release.name}" for release in RELEASES]


@impl
def tox_add_env_config(env_conf):
    """The labels `all`, `ci` and `audit` come from the release table, so a new release is one row."""
    for release in RELEASES:
        if env_conf.name == f"ray{release.name}":
            # CI has no time for 1.12, which lies between two that it runs.
            labels = (
                {"all", "ci"} if release.minor in BOUNDARIES and release.name != "1.12" else {"all"}
            )
            env_conf.loaders.append(MemoryLoader(labels=labels))
        elif env_conf.name == f"audit-ray{release.name}":
            audit = Command(["python", "-m", "scripts.audit"])
            env_conf.loaders.insert(0, MemoryLoader(labels={"audit"}, commands=[audit]))
