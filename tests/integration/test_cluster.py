"""Beyond one machine, as far as one machine can show it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import native


@pytest.mark.thorough
@pytest.mark.skipif(
    native.RAY < (2, 34), reason="not run: this release gives up when a node is lost"
)
def test_counts_stay_right_when_the_runners_node_is_replaced(tmp_path):
    script = Path(__file__).parents[1].joinpath("support") / "two_nodes.py"
    # A folder of its own, or any other ray.init() on this machine would join this cluster.
    with tempfile.TemporaryDirectory() as own:
        done = subprocess.run(
            [sys.executable, script, tmp_path],
            cwd=tmp_path,
            env={**os.environ, "RAY_TMPDIR": own},
            capture_output=True,
            text=True,
            timeout=400,
        )
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["counts"] == [[20, 20], [40, 20], [40, 20]]
    assert "has another rlshim" in found["refusal"]
