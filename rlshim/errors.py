"""One family of exceptions. Each message says what was found, what is needed and what to do."""

from typing import Any


class RlshimError(Exception):
    """Base of every error that rlshim raises."""


class RayNotFoundError(RlshimError, ImportError):
    """Ray is not installed."""


class UnsupportedError(RlshimError):
    """This Ray release, or this API stack, cannot do what was asked."""


class EnvError(RlshimError):
    """An environment broke its contract in a way that cannot be repaired."""


class EnvCheckError(EnvError):
    """`check_env` found errors. `report` holds all of its findings."""

    def __init__(self, report: Any) -> None:
        super().__init__(report)
        self.report = report


class SpaceError(RlshimError):
    """A space cannot be converted or encoded faithfully."""


class ConfigError(RlshimError, ValueError):
    """A setting is unknown, contradicts another, or would have no effect."""


class TrainingError(RlshimError):
    """A policy's loss is no longer finite."""


class CheckpointError(RlshimError):
    """A checkpoint or weights file is missing, damaged, or does not fit the algorithm."""


class DataError(RlshimError):
    """A recording is missing, damaged, or does not fit the config."""


class ToolingError(RlshimError):
    """An interpreter, a lock or an installation for a Ray release cannot be had."""


class RlshimWarning(UserWarning):
    """Base of every warning that rlshim gives."""


class DataLossWarning(RlshimWarning):
    """Something that the env produced cannot reach a training batch."""

    def __init__(self, message: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind  # as `check_env` names it


class ConfigWarning(RlshimWarning):
    """A setting is accepted, but has no effect on this release and API stack."""
