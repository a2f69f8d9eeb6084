"""Finds the env that a command line names."""

from __future__ import annotations

import functools
import importlib
import json
import sys
from pathlib import Path

from rlshim._types import AnyEnv, Json
from rlshim.errors import ToolingError


def split_target(target: str) -> tuple[str, str]:
    place, colon, name = target.strip().rpartition(":")
    if not (colon and place and all(part.isidentifier() for part in name.split("."))):
        raise ToolingError(f"{target!r} names no env. Write package.module:Env or file.py:Env.")
    return place, name


def load_env(target: str) -> AnyEnv:
    place, name = split_target(target)
    folder, module_name = Path.cwd(), place
    if place.endswith(".py"):
        file = Path(place).expanduser().resolve()
        if not file.is_file():
            raise ToolingError(f"{file} does not exist. Check the path in {target!r}.")
        folder, module_name = file.parent, file.stem
        while (folder / "__init__.py").is_file():  # so that its relative imports work
            folder, module_name = folder.parent, f"{folder.name}.{module_name}"
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ToolingError(f"Importing {place} failed: {type(error).__name__}: {error}") from error
    if place.endswith(".py") and Path(module.__file__ or "").resolve() != file:
        raise ToolingError(f"{file} has the name of the module {module_name}. Rename the file.")
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        classes = [key for key, value in vars(module).items() if hasattr(value, "step")]
        raise ToolingError(f"{place} has no {name}. Its envs are {classes}.") from None


def load_env_config(text: str | None) -> Json:
    """A JSON object, given as it is or as the path of a file."""
    if text is None:
        return {}
    is_inline = text.lstrip().startswith(("{", "["))
    try:
        config = json.loads(text if is_inline else Path(text).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise ToolingError(
            f"The env config {text!r} is not JSON, nor a file of JSON: {error}. "
            'Write it like \'{"size": 3, "shaped": true}\'.'
        ) from None
    if not isinstance(config, dict):
        raise ToolingError(f"The env config is {config!r:.80}; it must be a JSON object.")
    return config
