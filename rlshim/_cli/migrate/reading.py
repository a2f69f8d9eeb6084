"""Tells what the names in a file stand for, without running it."""

from __future__ import annotations

import ast
from typing import Iterator


def imported_paths(node: ast.Import | ast.ImportFrom) -> list[str]:
    prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return [prefix + alias.name for alias in node.names]


def bindings(tree: ast.AST) -> dict[str, str]:
    """Return by name the path that an import gives it, or an assignment such as `t = ray.tune`."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias, path in zip(node.names, imported_paths(node)):
                first = alias.name.partition(".")[0]
                is_whole = alias.asname or isinstance(node, ast.ImportFrom)
                found[alias.asname or first] = path if is_whole else first
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            path = path_of(node.value, found)
            if path:
                found.setdefault(node.targets[0].id, path)
    return found


def path_of(node: ast.AST, names: dict[str, str]) -> str:
    """Return that of a name or a chain of attributes, or nothing if it starts with no import."""
    if isinstance(node, ast.Attribute):
        start = path_of(node.value, names)
        return start and f"{start}.{node.attr}"
    return names.get(node.id, "") if isinstance(node, ast.Name) else ""


def bound_names(tree: ast.AST) -> set[str]:
    """Return all that the file gives a meaning, in any scope."""
    found = set(bindings(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            found.add(node.name)
    return found


def unsorted_dicts(tree: ast.AST) -> Iterator[ast.Call]:
    """Yield each call of gym's `Dict` with keywords that may not be in sorted order."""
    names = bindings(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and path_of(node.func, names) in _GYMS_DICT:
            keys = [keyword.arg or "" for keyword in node.keywords]
            if "" in keys or keys != sorted(keys):
                yield node


def has_own_algorithm(tree: ast.AST) -> bool:
    """Tell whether it makes or extends RLlib's bare config, which belongs to no algorithm."""
    names, uses = bindings(tree), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and not node.args:
            uses.append(node.func)
        elif isinstance(node, ast.ClassDef):
            uses += node.bases
    paths = (path_of(each, names) or "" for each in uses)
    return any(x.startswith("ray.") and x.endswith(".AlgorithmConfig") for x in paths)


def hybrid_modules(tree: ast.AST) -> Iterator[ast.Call]:
    """Yield each spec of an RLModule of the user's, if it is for RLlib's hybrid stack.

    There, a Policy of the old stack held the module. rlshim's configs refuse that stack.
    """
    calls, names = [node for node in ast.walk(tree) if isinstance(node, ast.Call)], bindings(tree)
    keywords = {keyword.arg for call in calls for keyword in call.keywords}
    methods = {getattr(call.func, "attr", None) for call in calls}
    if (keywords | methods) & _SIGNS_OF_A_WHOLE_STACK:
        return
    for call in calls:
        is_spec = path_of(call.func, names).endswith(".SingleAgentRLModuleSpec")
        if is_spec and any(x.arg in ("module_class", "catalog_class") for x in call.keywords):
            yield call


_SIGNS_OF_A_WHOLE_STACK = {"api_stack", "env_runner_cls", "policy_class"}
_GYMS_DICT = ("gym.spaces.Dict", "gym.spaces.dict.Dict")
