"""Version dispatch, with no Ray installed."""

import re
import subprocess
import sys

import pytest

import rlshim
from rlshim._releases import dependencies
from rlshim._releases.profile import Profile
from rlshim._releases.support import algorithm_name, support_in
from rlshim._releases.table import BOUNDARIES, NEWEST, RELEASES, Span, minor_of, select, user_span
from rlshim.errors import ConfigError, RayNotFoundError, UnsupportedError
from tests.support.origins import PROJECTS, WHOLE_CHECKPOINTS, origin_of


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("1.11.0", "1.11"),
        ("2.1.0", "2.1"),
        ("2.10.0", "2.10"),
        ("2.3.0rc0", "2.3"),
        ("2.40.7+company.1", "2.40"),
        ("2.15.0", "2.12"),
        ("3.0.0.dev0", NEWEST.name),
    ],
)
def test_versions_resolve(version, name):
    assert Profile(version).release.name == name


@pytest.mark.parametrize("version", ["1.10.0", "0.8.7", "nightly"])
def test_what_is_too_old_or_no_version_is_refused(version):
    with pytest.raises(UnsupportedError, match=r"1\.11"):
        Profile(version)


def test_no_ray_is_a_clear_error_on_first_use():
    with pytest.raises(RayNotFoundError, match="pip install"):
        rlshim.MultiAgentEnv  # noqa: B018


def test_a_newer_ray_warns_once(tmp_path):
    """Only the version is read here, so a one-line package stands in; it proves no support."""
    (tmp_path / "ray.py").write_text("__version__ = '3.0.0.dev0'")
    code = "import rlshim; print(bool(rlshim.supports('new_stack')), bool(rlshim.supports('A2C')))"
    done = subprocess.run(
        [sys.executable, "-Walways", "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "True False\n"
    assert done.stderr.count("is newer than any release") == 1


def test_support_comes_with_a_reason():
    answer = support_in(Profile("2.9.3"), "new_stack")
    assert not answer
    assert f"needs Ray 2.10-{NEWEST.name}; found 2.9.3" in answer.reason
    assert support_in(Profile("2.40.0"), "idle_agents")
    assert not support_in(Profile("2.40.0"), "idle_agents", "new")
    with pytest.raises(ConfigError, match="Did you mean 'new_stack'"):
        support_in(Profile("2.40.0"), "newstack")


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("2.6", "2.6.3"),
        ("ray2.6", "2.6.3"),
        ("v2.6.1", "2.6.1"),
        (" Ray 2.10 ", "2.10.0"),
        ("ray==2.1", "2.1.0"),
    ],
)
def test_users_name_releases(text, version):
    assert select(text).version == version


@pytest.mark.parametrize("text", ["2.15", "2.6.9", "2", "latest", ""])
def test_unknown_releases_are_refused(text):
    with pytest.raises(UnsupportedError):
        select(text)


def test_ranges():
    for text in ("2.10-2.40", ">=2.10,<=2.40", "ray2.10 - ray2.40"):
        assert [minor in user_span(text) for minor in ((2, 9), (2, 10), (2, 40), (2, 41))] == [
            False,
            True,
            True,
            False,
        ]
    for wrong in (2.10, "new"):
        with pytest.raises(ConfigError):
            user_span(wrong)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_each_release_has_a_lock_that_fits_the_table(release):
    lock = dependencies.lock_path(release).read_text()
    assert f"ray=={release.version}\n" in lock and f"{dependencies.torch_for(release)}\n" in lock
    assert not re.search("://|^-", lock, re.MULTILINE)
    assert minor_of(dependencies.python_for(release)) in Span(release.pythons)


@pytest.mark.parametrize("fixture", [*WHOLE_CHECKPOINTS, *PROJECTS], ids=lambda path: path.name)
def test_ci_has_the_ray_and_python_that_open_each_stored_checkpoint(fixture):
    """Its test is skipped elsewhere, so without them it would run nowhere."""
    minor, python = origin_of(fixture)
    assert minor in BOUNDARIES
    assert minor_of(dependencies.python_for(select("{}.{}".format(*minor)))) == python


@pytest.mark.parametrize(
    ("ray", "python", "torch"),
    [("2.4", "3.9", "1.12.1"), ("2.4", "3.11", "2.3.1"), ("2.45", "3.13", "2.13.0")],
)
def test_torch_is_chosen_by_ray_and_python(ray, python, torch):
    assert dependencies.torch_for(select(ray), python) == f"torch=={torch}"
    bounds = dependencies.bounds_for(select(ray), with_torch=True, python=python)
    assert any(bound.package == "numpy" for bound in bounds) == (python != "3.13")


def test_a_misspelt_algorithm_gets_the_nearest_name():
    assert algorithm_name(" ppo ") == "PPO"
    with pytest.raises(UnsupportedError, match=r"Did you mean 'PPO'\?"):
        algorithm_name("PPO.")
