"""`rlshim init`: the files that give a repository its Ray matrix."""

from __future__ import annotations

import json
import keyword
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

from rlshim._cli.env_loading import split_target
from rlshim._releases.table import RELEASES, Release
from rlshim.errors import ToolingError

_TOX = """\
[tox]
requires = {plugin}
env_list = {envs}

[testenv]
{package}rlshim_torch = true
deps =
    pytest
    {library}
commands = pytest {{posargs:{test}}}
"""
_TEST = """\
from {module} import {name}


def test_env_conforms(assert_conforms):
    # For an env that needs arguments: assert_conforms({attribute}, {{"size": 5}}), or pass a
    # function that makes it: assert_conforms(lambda config: {attribute}(size=5)).
    assert_conforms({attribute})
"""
_WORKFLOW = """\
{note}name: Ray matrix
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        env: {envs}
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v5
      - run: uvx --with tox-uv tox -e ${{{{ matrix.env }}}}
"""
_TEST_FILE = "tests/test_rlshim.py"
LOCAL_SOURCE = (
    "tox.ini takes rlshim from a path of this machine, which GitHub cannot reach. Before you push, "
    "put a git URL in place of both file:// addresses there, as in git+https://HOST/rlshim.git@COMMIT."
)
_TEST_WITHOUT_ENV = """\
import rlshim


def test_api_stack_is_usable(api_stack):
    assert rlshim.supports("PPO", api_stack)


# To test your env: def test_env_conforms(assert_conforms): assert_conforms(MyEnv)
"""


def _first_test(target: str | None) -> str:
    if target is None:
        return _TEST_WITHOUT_ENV
    place, attribute = split_target(target)
    module = ".".join(Path(place).with_suffix("").parts) if place.endswith(".py") else place
    module = module[len("src.") :] if module.startswith("src.") else module
    parts = f"{module}.{attribute}".split(".")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise ToolingError(
            f"A test cannot import {target!r}. Name the env as package.module:Env, with names that "
            "Python's `import` takes."
        )
    return _TEST.format(module=module, name=attribute.partition(".")[0], attribute=attribute)


def files_for(
    folder: Path, target: str | None, releases: list[Release], source: str
) -> dict[str, str]:
    envs = list(dict.fromkeys(f"ray{_env_version(release)}" for release in releases))
    if not envs:
        raise ToolingError("--ray names no release. Give some, as in --ray 1.13 2.40.")
    is_package = any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))
    unpackaged = "package = skip\nset_env = PYTHONPATH = {tox_root}\n"
    where = _requirement_source(source)
    return {
        "tox.ini": _TOX.format(
            plugin=f"rlshim[tox] @ {where}",
            library=f"rlshim @ {where}",
            envs=", ".join(envs),
            test=_TEST_FILE,
            package="" if is_package else unpackaged,
        ),
        _TEST_FILE: _first_test(target),
        ".github/workflows/ray-matrix.yml": _WORKFLOW.format(
            envs=json.dumps(envs), note=f"# {LOCAL_SOURCE}\n" if is_local(source) else ""
        ),
    }


def is_local(source: str) -> bool:
    return "://" not in source or "file://" in source


def _env_version(release: Release) -> str:
    return release.name if release in RELEASES else release.version


def _requirement_source(source: str) -> str:
    """A URL with nothing in it that tox.ini would read as a comment, a marker or a substitution."""
    if "://" not in source:
        path = Path(source).expanduser().resolve()
        if not path.exists():
            raise ToolingError(f"{path} does not exist. Give rlshim's checkout, wheel or git URL.")
        return path.as_uri()
    return re.sub(r"[\s{};\\]", lambda match: quote(match[0]), source).replace("#", "\\#")


def installed_source() -> str:
    """Where this rlshim came from. Its name alone would find nothing, or a stranger's package."""
    found = next(iter(metadata.distributions(name="rlshim")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "null")
    if origin is None:
        raise ToolingError("Pass --source with rlshim's checkout, wheel or git URL.")
    vcs = origin.get("vcs_info")
    return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]


def write_new(folder: Path, files: dict[str, str]) -> dict[str, bool]:
    """Whether each file was written. One that exists is left alone."""
    written = {}
    for name, text in files.items():
        path = folder / name
        written[name] = not (
            path.exists() or path.is_symlink() or (name == "tox.ini" and _has_tox(folder))
        )
        if written[name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    return written


def _has_tox(folder: Path) -> bool:
    """Whether a new tox.ini would hide the tox settings of another file."""
    sections = {"tox.toml": b"", "pyproject.toml": b"[tool.tox", "setup.cfg": b"[tox:tox]"}
    return any(
        (folder / n).is_file() and mark in (folder / n).read_bytes() for n, mark in sections.items()
    )
