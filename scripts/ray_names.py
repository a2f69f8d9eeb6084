"""Writes down the names of the installed Ray, for `migrate`: `python -m scripts.ray_names`.

Run it on the newest release. A module that needs a package which is not here is read, and not run.
"""

import ast
import importlib
import inspect
import logging
import re
import warnings
from pathlib import Path

import ray

from rlshim._releases.ray_names import FILE, IMPORTED, PACKAGES

ROOT = Path(ray.__file__).parents[1]
_LEFT_OUT = re.compile(r"\.(tests?|benchmarks|tuned_examples|_internal|v2)(\.|$)|\.tune\.examples")


def modules():
    yield "ray", ROOT / "ray" / "__init__.py"
    for package in PACKAGES:
        for file in sorted((ROOT / package.replace(".", "/")).rglob("*.py")):
            name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            if not _LEFT_OUT.search(name):
                yield name, file


def statements(body):
    for node in body:
        yield node
        if isinstance(node, (ast.If, ast.Try)):
            yield from statements([*node.body, *node.orelse])


def written_names(file):
    """Return those that it defines, and those that it imports."""
    defined, imported = set(), set()
    for node in statements(ast.parse(file.read_bytes()).body):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            defined.add(node.name)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            names = (x for x in ast.walk(node) if isinstance(x, ast.Name))
            defined.update(x.id for x in names if isinstance(x.ctx, ast.Store))
        elif isinstance(node, ast.ImportFrom):
            imported.update(x.asname or x.name for x in node.names)
    return defined, imported


def live_names(module, written):
    """Return None if it only raises."""
    if ".examples" in module:  # they parse the command line, and train
        return written
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        is_optional = not (error.name or "ray").startswith("ray") or "install" in str(error)
        return written if is_optional else None
    except (AttributeError, TypeError):  # as where TensorFlow is None
        return written
    except (DeprecationWarning, ValueError):
        return None
    return {
        name
        for name in dir(found)
        if name in written or not inspect.ismodule(getattr(found, name, None))
    }


def table():
    lines = []
    for module, file in modules():
        defined, imported = written_names(file)
        names = live_names(module, defined | imported)
        if names is not None:
            public = sorted(name for name in names if not name.startswith("__"))
            lines.append(" ".join([module, *(x if x in defined else IMPORTED + x for x in public)]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    FILE.write_text(table())
