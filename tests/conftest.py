import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from rlshim._cli import records
from rlshim._releases.table import NEWEST
from tests.support.speed import quick_stack_inspection

gc.set_threshold(50_000, 50)  # Ray and torch leave millions of objects to scan
pytest.register_assert_rewrite("tests.support.oracle")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # a sampler that failed cannot be shrunk on
    deadline=None,
    max_examples=int(os.environ.get("RLSHIM_EXAMPLES", "30")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def quick_builds():
    with quick_stack_inspection():
        yield


@pytest.fixture
def record_finding():
    """Adds what a probe found wrong, without rlshim and with it, to this run's record."""

    def record(stack, topic, plain, ours):
        print(f"{topic} on the {stack} stack: plain RLlib {plain}, rlshim {ours}")
        if os.environ.get(records.VARIABLE):
            path = Path(os.environ[records.VARIABLE])
            found = records.read(path).get("findings", {})
            found.setdefault(stack, {})[topic] = {"plain": plain, "rlshim": ours}
            records.update(path, {"findings": found})

    return record


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        from tests.support.native import STACKS

        metafunc.parametrize("stack", STACKS, scope="module")


def pytest_runtest_setup(item):
    boundary, thorough = map(item.get_closest_marker, ("boundary", "thorough"))
    if not (boundary or thorough) or os.environ.get("RLSHIM_EVERYTHING"):
        return
    from tests.support.native import RAY

    if thorough and not (thorough.kwargs.get("also_on_newest") and NEWEST.minor <= RAY):
        pytest.skip("not run: it is slow, so the label `thorough` runs it")
    if boundary and (RAY not in ((1, 13), (2, 40), NEWEST.minor) or sys.version_info < (3, 9)):
        pytest.skip("not run: it is slow, so only 1.13, 2.40 and the newest run it")
