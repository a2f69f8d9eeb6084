"""The stored checkpoints that must train on, and what wrote them. It needs no Ray."""

import re
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
WHOLE_CHECKPOINTS = sorted(FIXTURES.glob("format*-checkpoint"))
PROJECTS = sorted(FIXTURES.glob("projects/*"))
_PYTHON = {(1, 13): (3, 9), (2, 40): (3, 11), (2, 61): (3, 11)}


def origin_of(fixture):
    """The minor versions of Ray and Python."""
    named = re.search(r"ray(\d+)\.(\d+)", fixture.name)
    release = (int(named[1]), int(named[2])) if named else (1, 13)
    return release, _PYTHON[release]
