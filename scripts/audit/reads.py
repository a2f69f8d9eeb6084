"""Which keys of a config the lines that really run in RLlib read.

It goes by source and line, so it is the same for dicts, config objects and all their copies.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import os
import re
import sys
import threading
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Iterator

import ray.rllib

_RLLIB = os.path.dirname(ray.rllib.__file__)
_HOLDS_SETTINGS = re.compile(r"conf|cfg|\bcf\b|options|\bmodel(_dict)?'?\]?$", re.IGNORECASE)
# These only check settings, or copy them from one config into another.
_PLUMBING = re.compile(
    r"_?validate.*|to_dict|update_from_dict|_?serialize.*|_translate.*|environment|training"
    r"|rollouts|env_runners|resources|evaluation|multi_agent|exploration|rl_module|learners"
)


class Reads:
    """By key, the phases in which it was read."""

    def __init__(self) -> None:
        self.phases: dict[str, set[str]] = {}
        self.phase = "build"
        self._files: set[str] = set()  # those of RLlib in which a function ran

    def phases_of(self, keys: set[str]) -> set[str]:
        return {phase for key in keys for phase in self.phases.get(key, ())}

    def passed_by(self, keys: set[str]) -> bool:
        """Whether a file that ran has a line that reads one of these."""
        return any(keys & _keys_in(file) for file in self._files)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self.phase = "build"
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            threading.settrace(None)  # type: ignore[arg-type]

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if not code.co_filename.startswith(_RLLIB) or not code.co_flags & inspect.CO_OPTIMIZED:
            return None  # not RLlib's, or the body of a module or class that is being imported
        self._files.add(code.co_filename)
        return self._on_line if _has_reads(code) else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            for key in _keys_by_line(frame.f_code.co_filename).get(frame.f_lineno, ()):
                self.phases.setdefault(key, set()).add(self.phase)
        return self._on_line


@functools.lru_cache(maxsize=None)
def _has_reads(code: CodeType) -> bool:
    texts = {value for value in code.co_consts if isinstance(value, str)}
    return not _keys_in(code.co_filename).isdisjoint({*code.co_names, *texts})


@functools.lru_cache(maxsize=None)
def _keys_in(file: str) -> set[str]:
    return set().union(*_keys_by_line(file).values())


@functools.lru_cache(maxsize=None)
def _keys_by_line(file: str) -> dict[int, set[str]]:
    """Any line of a statement stands for all that the statement reads."""
    found: dict[int, set[str]] = {}

    def visit(node: ast.AST, in_config: bool) -> None:
        if isinstance(node, ast.ClassDef):
            in_config = node.name.endswith("Config")
        elif isinstance(node, ast.FunctionDef):
            is_check = node.name.startswith("validate_config")
            if is_check or (
                in_config and (node.name == "__init__" or _PLUMBING.fullmatch(node.name))
            ):
                return
        for child in ast.iter_child_nodes(node):
            if isinstance(child, (ast.expr, ast.withitem)):
                keys = {key for part in ast.walk(child) for key in _key_read(part, in_config)}
                lines = [part.lineno for part in ast.walk(child) if hasattr(part, "lineno")]
                for line in lines if keys else ():
                    found.setdefault(line, set()).update(keys)
            else:
                visit(child, in_config)

    visit(ast.parse(Path(file).read_bytes()), False)
    return found


def _key_read(node: ast.AST, in_config: bool) -> Iterator[str]:
    holder: Any = None
    key: Any = None
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        holder, key = node.value, node.attr
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
        holder, key = node.value, getattr(node.slice, "value", None)
    elif isinstance(node, ast.Call) and node.args:
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("get", "pop"):
            holder, key = node.func.value, getattr(node.args[0], "value", None)
        elif getattr(node.func, "id", None) == "getattr":
            holder, key = node.args[0], getattr(node.args[1], "value", None)
    if isinstance(key, str):
        text = ast.unparse(holder)
        if _HOLDS_SETTINGS.search(text) or (in_config and text == "self"):
            yield key
