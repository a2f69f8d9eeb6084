"""A small Ray on this machine, for checks and tests."""

from __future__ import annotations

import contextlib
from typing import Iterator

import ray


@contextlib.contextmanager
def local_cluster() -> Iterator[None]:
    """Uses the Ray that is already running, if there is one."""
    if ray.is_initialized():
        yield
        return
    # The CPUs are nominal: tests with remote workers must be placeable on any machine.
    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=100 * 2**20)
    try:
        yield
    finally:
        ray.shutdown()
