"""Writes a digest of the source of each member of the table, as the installed Ray has it."""

from __future__ import annotations

import ast
import hashlib
import inspect
import json
import sys
import textwrap
from pathlib import Path
from typing import Any, Iterator

from rlshim._releases.member_lookup import has_member, owner_at
from rlshim._releases.member_table import SECTIONS
from rlshim._releases.members import expected_members


def digest_of(path: str, name: str) -> str | None:
    """Comments, docstrings and layout do not count."""
    if not has_member(path, name):
        return None
    code = "\n".join(ast.dump(node) for node in _source_of(owner_at(path), name))
    return hashlib.sha256(code.encode()).hexdigest()


def _source_of(owner: Any, name: str) -> Iterator[ast.AST]:
    """Yield each definition of that name in the owner and its bases, or else the lines that use it."""
    holders = [x for x in getattr(owner, "__mro__", [owner]) if _module_of(x).startswith("ray.")]
    nodes = [node for holder in holders for node in ast.walk(_parsed(holder))]
    definitions = [
        node
        for node in nodes
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name == name
    ]
    if definitions:
        yield from definitions
        return
    for statement in nodes:
        is_simple = isinstance(statement, ast.stmt) and not hasattr(statement, "body")
        if is_simple and any(name in _words_of(node) for node in ast.walk(statement)):
            yield statement


def _module_of(holder: Any) -> str:
    return holder.__name__ if inspect.ismodule(holder) else holder.__module__


def _words_of(node: ast.AST) -> list[object]:
    return [getattr(node, field, None) for field in ("attr", "id", "value")]


_TREES: dict[object, ast.AST] = {}


def _parsed(holder: Any) -> ast.AST:
    if holder not in _TREES:
        _TREES[holder] = tree = ast.parse(textwrap.dedent(inspect.getsource(holder)))
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and ast.get_docstring(node):
                del node.body[0]
    return _TREES[holder]


if __name__ == "__main__":
    digests = {
        member: digest_of(path, name)
        for section in SECTIONS
        for member, path, name in expected_members(section)
    }
    Path(sys.argv[1]).write_text(json.dumps(digests))
