"""What a weights file and a checkpoint's manifest both start with: format, origin and checksum."""

from __future__ import annotations

import hashlib
import json
import platform
from typing import Any

from rlshim.errors import CheckpointError
from rlshim.releases.installed import installed_profile


def origin(format_: int) -> dict[str, Any]:
    ray = installed_profile().version
    return {"format": format_, "ray": ray, "python": platform.python_version()}


def check_format(header: dict[str, Any], path: object, newest: int) -> None:
    if header["format"] not in range(1, newest + 1):
        raise CheckpointError(
            f"{path} has the format version {header['format']!r}, and this rlshim reads up to "
            f"version {newest}. Upgrade rlshim."
        )


def checksum(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
