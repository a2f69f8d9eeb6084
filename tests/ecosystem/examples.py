"""RLlib's own example scripts as an old project: finding them, and running one for an iteration."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIVE = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
_PATIENCE = 180  # seconds


def scripts_in(folder):
    """By name, the arguments for torch of each script that trains one of the five algorithms."""
    found = {}
    for file in sorted(folder.glob("*.py")):
        text = file.read_text()
        chosen = re.search(r'"--run",[^)]*?default="(\w+)"', text)
        is_named = re.search(rf"\b({'|'.join(FIVE)}|Impala)(Trainer|Config)?\b", text)
        if chosen[1] in FIVE if chosen else is_named:
            flags = [
                x for x in ("--framework=torch", "--torch") if f'"{x.partition("=")[0]}"' in text
            ]
            found[file.stem] = flags[:1]
    return found


def trains(script, arguments, project=None):
    """The API stack of its first iteration, if any, and the end of its output. It is stopped then."""
    with tempfile.TemporaryDirectory(prefix="ex") as home, tempfile.TemporaryFile("w+") as output:
        variables = {
            **os.environ,
            **{"HOME": home, "RAY_TMPDIR": home, "RAY_OVERRIDE_RESOURCES": '{"CPU": 16}'},
            "PYTHONPATH": os.pathsep.join(filter(None, [project, os.environ.get("PYTHONPATH")])),
            **{"SDL_VIDEODRIVER": "dummy", "TUNE_MAX_PENDING_TRIALS_PG": "1"},
        }
        command = [sys.executable, str(script), *arguments]
        streams = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL}
        process = subprocess.Popen(
            command, cwd=home, env=variables, start_new_session=True, **streams
        )
        deadline = time.monotonic() + _PATIENCE
        while process.poll() is None and time.monotonic() < deadline and not _has_ended(home):
            time.sleep(0.5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        time.sleep(1)  # for Ray's own processes, which follow it
        output.seek(0)
        errors = "".join(file.read_text() for file in _files(home, "error.txt"))
        return _stack_that_trained(home), (output.read() + errors)[-6000:]


def _files(home, name):
    return [Path(folder, name) for folder, _, names in os.walk(home) if name in names]


def _stack_that_trained(home):
    results = "".join(file.read_text() for file in _files(home, "result.json"))
    if "timesteps_total" not in results:
        return None
    return "new" if "num_module_steps_sampled" in results else "old"


def _has_ended(home):
    return _stack_that_trained(home) or _files(home, "error.txt")
