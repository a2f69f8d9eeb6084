"""Constraints under which a Ray release installs and imports today."""

from __future__ import annotations

from rlshim.releases import dependencies
from rlshim.releases.table import Release


def constraints_for(
    release: Release, *, locked: bool = False, with_torch: bool = False, python: str | None = None
) -> list[str]:
    """The exact Ray, then the bounds known to matter or, if `locked`, every pin of its lock."""
    if locked:
        lines = dependencies.lock_path(release).read_text().splitlines()
        others = [line for line in lines if not line.startswith(("#", "ray=="))]
    else:
        bounds = dependencies.bounds_for(release, with_torch=with_torch, python=python)
        others = [bound.requirement for bound in bounds]
    return [f"ray=={release.version}", *others]
