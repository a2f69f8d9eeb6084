import os

import pytest
from hypothesis import HealthCheck, Phase, settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # a sampler that failed cannot be shrunk on
    deadline=None,
    max_examples=int(os.environ.get("RLSHIM_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def local_ray():
    import ray

    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=100 * 2**20)
    yield
    ray.shutdown()


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        from tests.support.native import STACKS

        metafunc.parametrize("stack", STACKS, scope="module")
