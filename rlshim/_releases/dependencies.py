"""What each Ray needs around it today, beyond what its own metadata says."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable, NamedTuple

from packaging.requirements import Requirement

from rlshim._releases.table import Release, Span, minor_of, pick

LOCKS = Path(__file__).with_name("locks")


class Bound(NamedTuple):
    releases: str
    requirement: str
    symptom: str  # what happens outside the bound
    undeclared: bool = False  # Ray imports it without asking for it, so it must be installed
    for_torch: bool = False  # Ray itself works without it

    @property
    def package(self) -> str:
        return Requirement(self.requirement).name


# uv and pip 24.1 refuse this release's metadata, and uv then quietly takes gym 0.17.
MALFORMED_GYM = "gym==0.21.0"

# It cannot read the Parquet files that later releases write.
FAULTY_PYARROW = "19.0.0"

BOUNDS = (
    Bound("-1.13", MALFORMED_GYM, "installers skip gym 0.21 for its malformed metadata"),
    Bound("-2.4", "protobuf<3.21", "TypeError: Descriptors cannot be created directly"),
    Bound("-2.2", "numpy<1.24", "AttributeError: module 'numpy' has no attribute 'bool'"),
    Bound("2.3-2.33", "numpy<2", "AttributeError: module 'numpy' has no attribute 'product'"),
    Bound("2.34-2.51", "numpy<2", "the torch that is chosen here predates it", for_torch=True),
    Bound("-2.9", "setuptools<70", "ImportError from pkg_resources", undeclared=True),
    Bound(
        "2.3-2.47",
        "pyarrow<21",
        "AttributeError: module 'pyarrow' has no attribute 'PyExtensionType'",
    ),
    Bound("2.48-2.51", "pyarrow<26", "ImportError: pyarrow requires NumPy 2"),
    Bound("2.0-2.2", "pygame", "CartPole cannot be imported", undeclared=True),
    Bound("2.51", "pydantic", "ImportError: Ray Train v2 needs pydantic", undeclared=True),
)

# Few builds, because each takes gigabytes.
_TORCHES = {"-2.4": "torch==1.12.1", "2.5-2.51": "torch==2.3.1", "2.52-": "torch==2.13.0"}
# The Pythons that each has wheels for, oldest first. The last one works with NumPy 2.
_TORCH_PYTHONS = {"torch==1.12.1": "-3.10", "torch==2.3.1": "3.8-3.12", "torch==2.13.0": "3.10-"}
_PYTHONS = {"-2.4": "3.9", "2.5-": "3.11"}


def bounds_for(
    release: Release, *, with_torch: bool = False, python: str | None = None
) -> list[Bound]:
    """`with_torch` means beside the torch of `torch_for`."""
    fitting = [bound for bound in BOUNDS if release.minor in Span(bound.releases)]
    binds = with_torch and torch_for(release, python) != list(_TORCH_PYTHONS)[-1]
    return [bound for bound in fitting if binds or not bound.for_torch]


def requirements_for(release: Release) -> list[str]:
    """What must be installed: that exact Ray, and what it imports without declaring."""
    undeclared = [bound.requirement for bound in bounds_for(release) if bound.undeclared]
    return [f"ray[rllib]=={release.version}", *undeclared]


def declared_for_rllib(requires: Iterable[str] | None, **markers: str) -> list[Requirement]:
    """Those of a Ray's own requirements that apply to `ray[rllib]`."""
    requirements = map(Requirement, requires or ())
    markers["extra"] = "rllib"
    return [each for each in requirements if each.marker is None or each.marker.evaluate(markers)]


def needs_gym_wheel(release: Release) -> bool:
    return any(bound.requirement == MALFORMED_GYM for bound in bounds_for(release))


def torch_for(release: Release, python: str | None = None) -> str:
    """The release's own build, or else the next one that has a wheel for this Python."""
    builds, wanted = list(_TORCH_PYTHONS), minor_of(python or python_for(release))
    from_own = builds[builds.index(pick(_TORCHES, release.minor)) :]
    return next(build for build in from_own if wanted in Span(_TORCH_PYTHONS[build]))


def fuses_adam_on_cpu(torch_version: str) -> bool:
    return minor_of(torch_version) in Span("2.5-")


def python_for(release: Release) -> str:
    """The Python that this release's lock was made for."""
    return pick(_PYTHONS, release.minor)


def lock_path(release: Release) -> Path:
    return LOCKS / f"ray{release.name}.txt"


def constraints_for(
    release: Release, *, locked: bool = False, with_torch: bool = False, python: str | None = None
) -> list[str]:
    """The exact Ray, then the bounds known to matter or, if `locked`, every pin of its lock."""
    if locked:
        lines = lock_path(release).read_text().splitlines()
        others = [line for line in lines if not line.startswith(("#", "ray=="))]
    else:
        bounds = bounds_for(release, with_torch=with_torch, python=python)
        others = [bound.requirement for bound in bounds]
    return [f"ray=={release.version}", *others]
