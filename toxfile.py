"""Loads the tox plugin from this checkout, so that edits to it apply at once."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from tox.plugin.manager import MANAGER

from rlshim.tooling import tox_plugin

if not MANAGER.manager.is_registered(tox_plugin):
    MANAGER.manager.register(tox_plugin)
