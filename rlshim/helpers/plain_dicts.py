"""Subclasses of dict that are to be written as plain ones."""

from __future__ import annotations

import yaml


def write_as_dict(cls: type) -> None:
    """PyYAML, which Ray depends on, goes by the exact type."""
    for dumper in (yaml.SafeDumper, yaml.Dumper):
        dumper.add_representer(cls, yaml.SafeDumper.represent_dict)
