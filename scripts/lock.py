"""Regenerate the locks: `tox -e locks` for all releases, `tox -e locks -- 2.40` for some."""

from __future__ import annotations

import datetime
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlshim._cli.installing import ensure_gym_wheel, find_python, uv
from rlshim._releases import dependencies
from rlshim._releases.table import RELEASES, Release, select

GRACE = datetime.timedelta(days=14)
# torch and the test tools are no older than this. It is fixed, so that a new release moves no other lock.
TOOLS_DAY = datetime.date(2026, 12, 19)
TEST_TOOLS = ("hypothesis", "pytest", "safetensors")


def lock(release: Release, wheels: Path) -> None:
    """Resolve Ray among the packages of its own day, then add torch and disturb them least."""
    needed = [*dependencies.requirements_for(release), "pettingzoo"]
    with tempfile.TemporaryDirectory() as name:
        bounds, output = Path(name, "bounds.txt"), Path(name, "lock.txt")
        known = [b.requirement for b in dependencies.bounds_for(release, with_torch=True)]
        bounds.write_text("\n".join([*known, f"pyarrow!={dependencies.FAULTY_PYARROW}"]))
        own_day = datetime.date.fromisoformat(release.date) + GRACE
        for cutoff, requirements in (
            (own_day, needed),
            (max(own_day, TOOLS_DAY), [*needed, dependencies.torch_for(release), *TEST_TOOLS]),
        ):
            uv(
                *("pip", "compile", "-", "--no-header", "--no-annotate"),
                *("--python", find_python(dependencies.python_for(release))),
                *("--constraint", bounds, "--find-links", wheels),
                *("--exclude-newer", cutoff.isoformat(), "--output-file", output),
                stdin="\n".join(requirements),
            )
        header = f"# Ray {release.version}, Python {dependencies.python_for(release)}. Generated.\n"
        dependencies.lock_path(release).write_text(header + output.read_text())
    print("locked", release.version)


if __name__ == "__main__":
    chosen = [select(name) for name in sys.argv[1:]] or RELEASES
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        gym_wheels = ensure_gym_wheel(Path(folder))
        for job in [pool.submit(lock, release, gym_wheels) for release in chosen]:
            job.result()
