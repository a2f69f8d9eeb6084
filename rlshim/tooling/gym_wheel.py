"""An installable gym 0.21, which Ray 1.x needs and today's installers refuse."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from rlshim.releases.dependencies import MALFORMED_GYM, python_for
from rlshim.releases.table import OLDEST
from rlshim.tooling.uv import find_python, run, uv

_TOLERANT_TOOLS = ("pip==23.0.1", "setuptools==65.5.0", "wheel==0.38.4")
_MALFORMED, _CORRECTED = b"opencv-python (>=3.)", b"opencv-python (>=3)"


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
