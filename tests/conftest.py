import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, Phase, settings

from rlshim.releases.span import Span
from rlshim.releases.table import BOUNDARIES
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


SLOW = {"boundary": BOUNDARIES, "thorough": Span("1.13, 2.40, 2.61")}
WHO = {"boundary": "the `ci` releases", "thorough": "1.13, 2.40 and 2.61"}


@pytest.fixture(scope="session", autouse=True)
def quick_builds():
    with quick_stack_inspection():
        yield


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        from tests.support.native import STACKS

        metafunc.parametrize("stack", STACKS, scope="module")


def pytest_runtest_setup(item):
    for marker, releases in SLOW.items():
        if item.get_closest_marker(marker) and not os.environ.get("RLSHIM_EVERYTHING"):
            from tests.support.native import RAY

            if RAY not in releases or (marker == "thorough" and sys.version_info < (3, 9)):
                pytest.skip(f"not run: it is slow, so only {WHO[marker]} run it")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """APPO and IMPALA go last, because their learner threads outlive them and slow all else."""
    items.sort(key=lambda item: "APPO" in item.name or "IMPALA" in item.name)
