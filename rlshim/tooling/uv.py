"""Finding interpreters and running uv."""

from __future__ import annotations

import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from rlshim.errors import ToolingError


def find_python(version: str) -> str:
    """An interpreter for uv: a pyenv one by its path, else the version for uv to find or fetch.

    uv and tox do not see pyenv's inactive versions.
    """
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    installed = sorted(root.glob(f"versions/{version}.*/bin/python"))
    return str(installed[-1]) if installed else f"python{version}"


def uv(*arguments: str | Path, stdin: str | None = None) -> str:
    if find_spec("uv"):
        from uv import find_uv_bin

        program: str | None = find_uv_bin()
    else:
        program = shutil.which("uv")
    if program is None:
        raise ToolingError("This needs uv, which is not installed. Run: pip install uv")
    return run(program, *arguments, stdin=stdin)


def run(*command: str | Path, stdin: str | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise ToolingError(f"`{' '.join(words)}` failed:\n{done.stderr.strip()}")
    return done.stdout
