"""Takes the old projects from PyPI, without their pins: `python tests/ecosystem/fetch.py`."""

import subprocess
import sys
from pathlib import Path

PROJECTS = {"abmarl": "0.2.8", "deepcomp": "1.4.2", "vmas": "1.2.13"}
FOLDER = Path(sys.prefix, "projects")

if __name__ == "__main__":
    for name, version in PROJECTS.items():
        if not (FOLDER / name).exists():
            options = [
                "--no-deps",
                "--no-compile",
                "--ignore-requires-python",
                "--target",
                FOLDER / name,
            ]
            command = [sys.executable, "-m", "pip", "install", "--quiet", *options]
            subprocess.run([*command, f"{name}=={version}"], check=True)
