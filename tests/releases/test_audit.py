"""A sample of the audit, on the real Ray of this environment."""

import subprocess
import sys

import pytest


@pytest.mark.thorough
def test_the_recorded_verdicts_on_ppo_still_hold():
    command = [sys.executable, "-m", "scripts.audit", "--check", "PPO"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PPO old:" in done.stdout
