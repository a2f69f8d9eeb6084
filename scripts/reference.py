"""Writes the generated pages of the manual: `tox -e reference`. It reads the source, and imports no Ray."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Iterator

import rlshim
from rlshim._cli.records import markdown
from rlshim._releases import audit
from rlshim._releases.settings import MODEL_KEYS
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._releases.table import RELEASES

ROOT = Path(__file__).parents[1]
INHERITED = {"AlgorithmConfig": ["_config.base:ConfigBase", "_config.sections:Sections"]}


def definition(home: str, name: str) -> ast.ClassDef | ast.FunctionDef | None:
    tree = ast.parse((ROOT / "rlshim" / f"{home.replace('.', '/')}.py").read_text())
    return next((node for node in tree.body if getattr(node, "name", None) == name), None)


def signature(name: str, function: ast.FunctionDef) -> str:
    if any(getattr(mark, "id", "") == "property" for mark in function.decorator_list):
        return name
    arguments = function.args
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({ast.unparse(arguments).replace('=UNSET', '=...')})"


def text_of(node: ast.ClassDef | ast.FunctionDef) -> str:
    return " ".join((ast.get_docstring(node) or "").split())


def entry(home: str, name: str) -> Iterator[str]:
    node = definition(home, name)
    if node is None:  # an older name, which the entry of its class gives
        return
    if isinstance(node, ast.FunctionDef):
        yield f"## {name}\n\n`{signature(name, node)}`\n\n{text_of(node)}\n"
        return
    bases = [definition(*path.split(":")) for path in INHERITED.get(name, ())]
    members = {
        each.name: each
        for cls in (*bases[::-1], node)
        for each in cls.body
        if isinstance(each, ast.FunctionDef)
    }
    yield f"## {name}\n\n{text_of(node)}\n"
    fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
    if node.decorator_list:  # a dataclass
        yield "Fields: " + ", ".join(f"`{field}`" for field in fields) + ".\n"
    lines = [
        f"- `{signature(member, function)}`: {text_of(function)}"
        for member, function in members.items()
        if not member.startswith("_") and text_of(function)
    ]
    yield from ["\n".join(lines) + "\n"] * bool(lines)


def reference() -> str:
    entries = (
        part
        for name in sorted(rlshim._HOMES, key=str.lower)
        for part in entry(rlshim._HOMES[name], name)
    )
    errors = ast.parse((ROOT / "rlshim" / "errors.py").read_text()).body
    listed = "".join(
        f"- `{each.name}`: {text_of(each)}\n" for each in errors if isinstance(each, ast.ClassDef)
    )
    opening = "# Reference\n\nGenerated from the docstrings by `tox -e reference`. All names are in `rlshim`.\n"
    return "\n".join([opening, *entries, f"## errors\n\n{listed}"])


def defaults() -> str:
    parts = [
        "# Defaults that differ\n\nGenerated from the [audit](settings.md#the-audit) by `tox -e reference`. "
        "These are the\nhyperparameters whose default in RLlib's own config has changed. "
        "Under rlshim's configs, those that\nshape learning have the newest value on every release.\n"
    ]
    for algorithm in MAIN_ALGORITHMS:
        rows = [
            (
                f"`{path}`",
                "; ".join(f"`{value}` on {releases}" for value, releases in values.items()),
            )
            for path, values in audit.changing_defaults(algorithm).items()
            if _is_hyperparameter(algorithm, path)
        ]
        parts.append(f"## {algorithm}\n\n{markdown(('Setting', 'Defaults'), rows)}\n")
    return "\n".join(parts)


def _is_hyperparameter(algorithm: str, path: str) -> bool:
    name, _, key = path.partition(".")
    having = [r.minor for r in RELEASES if path in audit.defaults_in_effect(r.minor, algorithm)]
    return all(audit.is_hyperparameter(minor, name) for minor in having) and (
        name != "model" or key in MODEL_KEYS
    )


PAGES = {"reference.md": reference, "defaults.md": defaults}

if __name__ == "__main__":
    for page, render in PAGES.items():
        (ROOT / "docs" / page).write_text(render())
