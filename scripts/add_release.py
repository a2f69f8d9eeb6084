"""Adds a release of Ray: `python -m scripts.add_release 2.62`, or without a number the newest.

It needs tox and tox-uv. It writes the row, the lock, the audit, the record of the short check and
the generated pages, and lists the members of the table whose source has changed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tomllib
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from rlshim._cli.installing import uv
from rlshim._releases import table
from rlshim._releases.table import RELEASES, Release
from rlshim.errors import ToolingError

ROOT = Path(__file__).parents[1]
_PYTHONS = [f"3.{minor}" for minor in range(9, 20)]
_ROW = re.compile(r"(?:    Release\(.*\n)+")


def published(name: str | None) -> Release:
    """Return the row of that release's last patch, or of the newest Ray, from the package index."""
    wheels: dict[Version, dict[str, str]] = {}  # the day of each Linux wheel, by its Python
    for python in _PYTHONS:  # the index shows only what that Python or a later one can install
        with contextlib.suppress(ToolingError):
            for file, day in _wheels(f"ray=={name}.*" if name else "ray", python):
                _, version, _, tags = parse_wheel_filename(file)
                tag = next(iter(tags))
                if re.fullmatch(r"manylinux.*x86_64", tag.platform):
                    wheels.setdefault(version, {})[f"3.{tag.interpreter[3:]}"] = day
    if not wheels:
        sys.exit(f"The package index has no Linux wheel of Ray {name or ''}, or cannot be reached.")
    days = wheels[max(wheels)]
    pythons = sorted(days, key=Version)
    return Release(str(max(wheels)), min(days.values()), f"{pythons[0]}-{pythons[-1]}")


def _wheels(requirement: str, python: str) -> list[tuple[str, str]]:
    options = ("--no-deps", "--universal", "--format", "pylock.toml", "--python-version", python)
    locked = tomllib.loads(uv("pip", "compile", "-", *options, stdin=requirement))
    return [
        (wheel["url"].rpartition("/")[2], wheel["upload-time"].date().isoformat())
        for package in locked["packages"]
        for wheel in package["wheels"]
    ]


def with_row(source: str, new: Release) -> str:
    """Return the text of `table.py` with this row, in place of one for an earlier patch."""
    others = [each for each in RELEASES if each.minor != new.minor]
    rows = sorted([*others, new], key=lambda each: each.minor)
    text = "".join('    Release("{}", "{}", "{}"),\n'.format(*each) for each in rows)
    return _ROW.sub(text, source, count=1)


def changed_members(before: dict[str, str | None], after: dict[str, str | None]) -> list[str]:
    """Each has a digest of its source, or None if the release lacks it against the table's word."""
    return [
        f"{member}: {'changed' if digest else 'GONE'}"
        for member, digest in after.items()
        if digest is None or digest != before.get(member, digest)
    ]


def tox(*arguments: str, through: tuple[str, ...] = ()) -> bool:
    command = [*through, sys.executable, "-m", "tox", *arguments]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def member_sources(release: Release, through: tuple[str, ...]) -> dict[str, str | None]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sources.json")
        python = ROOT / ".tox" / f"short-ray{release.name}" / "bin" / "python"
        command = [*through, str(python), "-m", "scripts.member_sources", str(file)]
        if subprocess.run(command, cwd=ROOT).returncode:
            sys.exit(f"The members of Ray {release.version} could not be read.")
        return json.loads(file.read_bytes())


def add(new: Release, through: tuple[str, ...]) -> bool:
    """Each step is a new process, which reads the table with the new row."""
    source = Path(table.__file__)
    source.write_text(with_row(source.read_text(), new))
    earlier = [each for each in RELEASES if each.minor < new.minor][-1]
    audit, short = f"audit-ray{new.name}", f"short-ray{new.name}"
    needed = f"{audit},{short},short-ray{earlier.name},tooling,reference,matrix"
    if not (tox("run", "-e", "locks", "--", new.name) and tox("run", "-e", needed, "--notest")):
        sys.exit(f"Ray {new.version} cannot be installed. See rlshim/_releases/dependencies.py.")
    python = ROOT / ".tox" / short / "bin" / "python"
    subprocess.run([*through, str(python), "-m", "scripts.ray_names"], cwd=ROOT, check=True)
    steps = (audit, short, "reference", "matrix", "tooling")
    outcomes = {env: tox("run", "-e", env, "--skip-env-install", through=through) for env in steps}
    changed = changed_members(member_sources(earlier, through), member_sources(new, through))
    print(f"\nMembers of the table whose source differs from that of Ray {earlier.version}:")
    print("\n".join(f"  {line}" for line in changed) or "  none")
    for env, has_passed in outcomes.items():
        print(f"{env}: {'passed' if has_passed else 'FAILED'}")
    return all(outcomes.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", nargs="?", help="such as 2.62")
    parser.add_argument("--through", metavar="PROGRAM", help="a sandbox for all that runs Ray")
    options = parser.parse_args()
    minor = options.release and re.search(r"\d+\.\d+", options.release)
    if options.release and not minor:
        parser.error(f"{options.release!r} names no release. Write one such as 2.62.")
    new = published(minor[0] if minor else None)
    if new in RELEASES and not minor:
        print(f"Ray {new.version} is the newest, and the table has it.")
        return 0
    return 0 if add(new, (options.through,) if options.through else ()) else 1


if __name__ == "__main__":
    sys.exit(main())
