"""The pytest plugin keeps out of tests that have not asked for it."""

import subprocess
import sys

OWN = """
import pytest

@pytest.mark.parametrize("api_stack", ["mine"])
def test_parameter(api_stack):
    assert api_stack == "mine"

class TestFixture:
    @pytest.fixture
    def api_stack(self):
        return "mine"

    def test_it(self, api_stack):
        assert api_stack == "mine"
"""


def test_a_test_may_have_an_api_stack_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("RLSHIM_RESULT_FILE", raising=False)
    (tmp_path / "test_own.py").write_text(OWN)
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout
