"""A marker and three fixtures for tests that run on many Rays. Nothing is loaded until one is used."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Callable, Iterator

import pytest


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers",
        'rlshim(releases=None, stack=None, feature=None): run only on these Rays ("2.10-2.40"), '
        'on this API stack ("old" or "new"), or where rlshim.supports(feature)',
    )
    record = os.environ.get("RLSHIM_RESULT_FILE")  # set by the tox plugin
    if record and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Recorder(Path(record)))


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: Any) -> None:
    """Unless the test has a fixture or a parameter of its own by that name."""
    definitions = metafunc._arg2fixturedefs.get("api_stack")
    is_given = any("api_stack" in call.params for call in metafunc._calls)
    if definitions and definitions[-1].func.__module__ == __name__ and not is_given:
        from rlshim._releases.profile import installed_profile
        from rlshim._releases.support import stacks_of

        metafunc.parametrize("api_stack", stacks_of(installed_profile()), indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: Any) -> None:
    for marker in item.iter_markers("rlshim"):
        reason = _reason_to_skip(_stack_of(item), *marker.args, **marker.kwargs)
        if reason:
            pytest.skip(reason)


def _stack_of(item: Any) -> str | None:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return parameters.get("api_stack")


def _reason_to_skip(
    running_on: str | None,
    releases: str | None = None,
    stack: str | None = None,
    feature: str | None = None,
) -> str | None:
    from rlshim._releases.profile import installed_profile
    from rlshim._releases.support import supports
    from rlshim._releases.table import user_span

    profile = installed_profile()
    if releases is not None and profile.release.minor not in user_span(releases):
        return f"needs Ray {releases}"
    for needed in filter(None, (stack and f"{stack}_stack", feature)):
        support = supports(needed, stack or running_on)
        if not support:
            return f"refused: {support.reason}"
    return f"only for the {stack} API stack" if stack and running_on not in (None, stack) else None


@pytest.fixture
def api_stack(request: Any) -> str:
    """Runs the test once for each API stack that the installed Ray has: "old", and "new"."""
    return request.param


@pytest.fixture(scope="session")
def local_ray() -> Iterator[None]:
    """One small local Ray for all tests."""
    from rlshim._check.training import local_cluster

    with local_cluster():
        yield


@pytest.fixture
def assert_conforms(api_stack: str, local_ray: None) -> Callable[..., None]:
    """`assert_conforms(MyEnv)`: `check_env`, then real training that must lose nothing."""

    def check(env: Any, env_config: Any = None, *, config: Any = None, **options: Any) -> None:
        from rlshim._check.check import check_env
        from rlshim._check.training import check_training

        check_env(env, env_config, **options)
        check_training(env, env_config, api_stack, config, options.get("ignore", ()))

    return check


class _Recorder:
    """Adds the outcomes, by test file and by API stack, to the tox environment's record."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[str, Counter[str]] = defaultdict(Counter)
        self._stacks: dict[str, Counter[str]] = defaultdict(Counter)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when != "call" and report.passed:
            return
        outcome = detail = report.outcome
        if report.skipped and isinstance(report.longrepr, tuple):
            detail = report.longrepr[2]
        self._files[Path(report.nodeid.partition("::")[0]).stem][detail] += 1
        for stack in {"old", "new"} & set(report.nodeid.partition("[")[2].rstrip("]").split("-")):
            self._stacks[stack][outcome] += 1

    def pytest_sessionfinish(self) -> None:
        from rlshim._cli import records

        if self._path.exists():
            records.update(self._path, {"files": self._files, "stacks": self._stacks})
