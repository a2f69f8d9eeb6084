"""Gives each tox environment named like `ray2.40` that Ray, and a Python and packages that fit."""

from __future__ import annotations

import os
import re
from importlib.metadata import Distribution, distributions, version
from typing import TYPE_CHECKING, Any, Iterable

from packaging.requirements import Requirement
from packaging.version import Version
from tox.config.loader.memory import MemoryLoader
from tox.plugin import impl
from tox.tox_env.errors import Fail, Recreate

from rlshim._cli import records
from rlshim._cli.installing import ensure_gym_wheel, find_python
from rlshim._releases import dependencies
from rlshim._releases.dependencies import constraints_for
from rlshim._releases.table import RELEASES, Release, Span, minor_of, select
from rlshim._types import Json
from rlshim.errors import RlshimError

if TYPE_CHECKING:
    from tox.config.sets import EnvConfigSet

_LEAST_TOX = "4.42"
_TOX_IS_TOO_OLD = Version(version("tox")) < Version(_LEAST_TOX)
_RAY_FACTOR = re.compile(r"(?:^|-)ray(\d[^-]*|newest(?=-|$))")
_BUILD_ENV = re.compile(r"\..*-cpython3(\d+)")
_PYTHON_FACTOR = re.compile(r"(?:^|-)py3\.?(\d+)(?:-|$)")


@impl(optionalhook=True)  # an older tox has no such hook
def tox_extend_envs() -> Iterable[str]:
    return [*(f"ray{release.name}" for release in RELEASES), "raynewest"]


@impl
def tox_add_env_config(env_conf: EnvConfigSet) -> None:
    if _TOX_IS_TOO_OLD:
        return
    try:
        release = _release_of(env_conf.name)
    except Fail:
        return  # reported if that environment is run
    if release is None:
        builder = _BUILD_ENV.fullmatch(env_conf.name)
        path = find_python(f"3.{builder[1]}") if builder else ""
        if os.path.isabs(path):  # builds the wheel for a Python that only we can see
            env_conf.loaders.insert(0, MemoryLoader(base_python=[path]))
        return
    env_conf.add_config("rlshim_locked", bool, False, "pin every package as rlshim's own tests do")
    env_conf.add_config("rlshim_torch", bool, False, "install a torch that fits this Ray")
    defaults: Json = {
        "default_base_python": [find_python(dependencies.python_for(release))],
        "description": f"run on Ray {release.version}",
    }
    python = _PYTHON_FACTOR.search(env_conf.name)
    if python:
        defaults["base_python"] = [find_python(f"3.{python[1]}")]
    env_conf.loaders.append(MemoryLoader(**defaults))  # last, so the user's settings win


@impl
def tox_on_install(tox_env: Any, of_type: str) -> None:
    release = _release_of(tox_env.name)
    if release is not None and of_type == "deps":
        try:
            _install_ray(tox_env, release)
        except RlshimError as error:
            raise Fail(str(error)) from error


@impl
def tox_before_run_commands(tox_env: Any) -> None:
    release = _release_of(tox_env.name)
    if release is None:
        return
    ray = _installed_ray(tox_env)
    if ray is None or Version(ray.version) != Version(release.version):
        raise Fail(
            f"{tox_env.name} needs Ray {release.version} but holds "
            f"{'none' if ray is None else ray.version}. Remove whatever installs another Ray, "
            "and run tox again with -r."
        )
    record = tox_env.env_dir / records.NAME
    records.write(
        record, {"env": tox_env.name, "ray": ray.version, "python": tox_env.base_python.version_dot}
    )
    tox_env.environment_variables[records.VARIABLE] = str(record)
    tox_env.conf["set_env"].update({records.VARIABLE: str(record)})


@impl
def tox_after_run_commands(tox_env: Any, exit_code: int) -> None:
    if _release_of(tox_env.name) is not None:
        records.update(tox_env.env_dir / records.NAME, {"passed": exit_code == 0})


def _release_of(env_name: str) -> Release | None:
    factors = _RAY_FACTOR.findall(env_name)
    if not factors or env_name.startswith("."):  # dotted names build packages
        return None
    if _TOX_IS_TOO_OLD:
        raise Fail(
            f"rlshim installs Ray for {env_name}, and needs tox {_LEAST_TOX} for that; this is "
            f"{version('tox')}. Run a newer tox under Python 3.10 or later. It can test any Python."
        )
    if len(factors) > 1:
        raise Fail(f"{env_name} names {len(factors)} Ray releases. Give each its own environment.")
    try:
        return select(factors[0])
    except RlshimError as error:
        raise Fail(str(error)) from error


def _install_ray(tox_env: Any, release: Release) -> None:
    python = tox_env.base_python.version_dot
    if minor_of(python) not in Span(release.pythons):
        raise Fail(
            f"Ray {release.version} has no wheel for Python {python}; it needs {release.pythons}. "
            "Choose one of those, or drop base_python and rlshim chooses."
        )
    constraints = constraints_for(
        release,
        locked=tox_env.conf["rlshim_locked"],
        with_torch=tox_env.conf["rlshim_torch"],
        python=python,
    )
    with tox_env.cache.compare(constraints, "rlshim", "constraints") as (same, earlier):
        if not same and earlier is not None:
            raise Recreate("rlshim's constraints changed")
    file = tox_env.env_dir / "rlshim-constraints.txt"
    file.write_text("\n".join(constraints))

    # On the command itself, because the user's `constraints` key would displace ours.
    # As URIs, because uv splits these options at spaces.
    options = ["--constraint", file.as_uri()]
    if dependencies.needs_gym_wheel(release):
        wheels = ensure_gym_wheel(tox_env.core["work_dir"] / ".rlshim-wheels")
        options += ["--find-links", wheels.as_uri()]
    command = tox_env.conf["install_command"].args
    if file.as_uri() not in command:
        command.extend(options)

    wanted = dependencies.requirements_for(release)
    if tox_env.conf["rlshim_torch"]:
        wanted.append(dependencies.torch_for(release, python))
    tox_env.installer.install([Requirement(text) for text in wanted], "rlshim", "ray")
    # An installer does not look at what installed packages require.
    file.write_text("\n".join([*constraints, *_required_by_rllib(tox_env, python)]))


def _required_by_rllib(tox_env: Any, python: str) -> Iterable[str]:
    ray = _installed_ray(tox_env)
    markers = {"python_version": python, "python_full_version": python}
    declared = dependencies.declared_for_rllib(ray.requires if ray else None, **markers)
    return [f"{requirement.name}{requirement.specifier}" for requirement in declared]


def _installed_ray(tox_env: Any) -> Distribution | None:
    """Under `tox exec`, tox cannot ask the environment where its packages are."""
    patterns = ("lib/*/site-packages", "Lib/site-packages")
    folders = [str(each) for pattern in patterns for each in tox_env.env_dir.glob(pattern)]
    return next(iter(distributions(name="ray", path=folders)), None)
