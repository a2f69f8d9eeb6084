"""This checkout's own tox plugin: the environments of each release, and a record of each run."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from tox.config.loader.memory import MemoryLoader
from tox.config.types import Command
from tox.plugin import impl
from tox.plugin.manager import MANAGER

from rlshim._cli import tox_plugin
from rlshim._releases.table import BOUNDARIES, NEWEST, RELEASES
from scripts import runs

# The plugin that users get is loaded from this checkout, so that edits to it apply at once.
if not MANAGER.manager.is_registered(tox_plugin):
    MANAGER.manager.register(tox_plugin)

WHOLE_IN_CI = "1.13"  # and the newest
BETWEEN = os.environ.get("RLSHIM_BETWEEN")  # the tests that .ci/run has time for on the others
RELEASE_OF = {f"ray{release.name}": release for release in RELEASES}


@impl
def tox_extend_envs():
    return [f"{kind}-{name}" for kind in ("short", "audit") for name in RELEASE_OF]


@impl
def tox_add_env_config(env_conf, state):
    """These environments come from the table of releases, so a new release is one row."""
    kind, _, factor = env_conf.name.rpartition("-")
    if factor not in RELEASE_OF:
        return
    release, posargs = RELEASE_OF[factor], state.conf.pos_args(None) or ()
    settings = {}
    if kind == "audit":
        settings = {"labels": {"audit"}, "commands": [Command(["python", "-m", "scripts.audit"])]}
    elif kind == "short":
        command = Command(["pytest", "tests/releases", *posargs])
        settings = {"labels": {"short"}, "commands": [command]}
    elif not kind:
        settings = suite_settings(release, posargs)
    env_conf.loaders.insert(0, MemoryLoader(**settings))


def suite_settings(release, posargs):
    if release == NEWEST:  # CI runs it as `raynewest`
        return {"labels": {"all"}, "dependency_groups": {"newest"}}
    is_in_ci = release.minor in BOUNDARIES and release.name != "1.12"  # it runs 1.11 and 1.13
    settings = {"labels": {"all", "ci"} if is_in_ci else {"all"}}
    if BETWEEN and release.name != WHOLE_IN_CI:
        settings["commands"] = [Command(["pytest", "-k", BETWEEN, *posargs])]
    return settings


@impl
def tox_before_run_commands(tox_env):
    if tox_env.conf["labels"] or tox_env.name.endswith(("raynewest", *RELEASE_OF)):
        is_narrowed = BETWEEN and any("-k" in command.args for command in tox_env.conf["commands"])
        is_whole = not (is_narrowed or "--" in sys.argv)  # which starts the arguments for pytest
        runs.start(tox_env.env_dir, tox_env.base_python.version_dot, is_whole=is_whole)


@impl
def tox_after_run_commands(tox_env, exit_code):
    runs.finish(tox_env.env_dir, has_passed=exit_code == 0)
