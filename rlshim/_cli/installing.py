"""Finding interpreters, running uv, and an installable gym 0.21, which Ray 1.x needs."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from rlshim._releases.dependencies import MALFORMED_GYM, python_for
from rlshim._releases.table import OLDEST
from rlshim.errors import ToolingError

_TOLERANT_TOOLS = ("pip==23.0.1", "setuptools==65.5.0", "wheel==0.38.4")
_MALFORMED, _CORRECTED = b"opencv-python (>=3.)", b"opencv-python (>=3)"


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


def ensure_gym_wheel(folder: Path) -> Path:
    """Put a gym wheel with corrected metadata in `folder`, unless it is there, for --find-links."""
    if any(folder.glob("gym-*.whl")):
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        uv("venv", "--python", find_python(python_for(OLDEST)), scratch / "venv")
        python = scratch / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
        uv("pip", "install", "--python", python, *_TOLERANT_TOOLS)
        run(
            *(python, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"),
            *("--wheel-dir", scratch, MALFORMED_GYM),
        )
        (wheel,) = scratch.glob("*.whl")
        run(python, "-m", "wheel", "unpack", "--dest", scratch / "unpacked", wheel)
        (metadata,) = scratch.glob("unpacked/*/*.dist-info/METADATA")
        metadata.write_bytes(metadata.read_bytes().replace(_MALFORMED, _CORRECTED))
        run(python, "-m", "wheel", "pack", "--dest-dir", scratch, metadata.parents[1])
        wheel.replace(folder / wheel.name)  # atomic, for environments built in parallel
    return folder
