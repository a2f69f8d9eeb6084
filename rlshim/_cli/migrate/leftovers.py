"""Finds what new imports do not cure. It reads the file, and runs nothing of it."""

from __future__ import annotations

import ast
import contextlib
import importlib
import re
from importlib.util import find_spec
from typing import Iterator, NamedTuple

from rlshim._releases import past_names as past
from rlshim._releases.settings import ALIASES, ANY, MODEL, is_lost_on_new_stack, setting_named
from rlshim._releases.support import ALGORITHMS, MAIN_ALGORITHMS
from rlshim._releases.table import RELEASES, Span, describe

_TORCHS_WORDS = ("dim", "decay", "momentum")  # far more often than settings


class Leftover(NamedTuple):
    line: int
    what: str
    route: str


def leftovers_in(source: bytes) -> list[Leftover]:
    tree = ast.parse(source)
    imported = dict(_bindings(tree))
    if not any(path.startswith(("ray", "rlshim")) for path in imported.values()):
        return []
    found = {each for node in ast.walk(tree) for each in _of_node(node, imported)}
    return sorted(found)


def _bindings(tree: ast.AST) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from zip((x.asname or x.name for x in node.names), _paths(node))


def _paths(node: ast.Import | ast.ImportFrom) -> list[str]:
    prefix = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return [prefix + alias.name for alias in node.names]


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", getattr(node, "id", ""))


def _of_node(node: ast.AST, imported: dict[str, str]) -> Iterator[Leftover]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        for path in _paths(node):
            yield from (Leftover(node.lineno, *each) for each in _of_import(path))
    elif isinstance(node, ast.ClassDef):
        for base in node.bases:
            path = imported.get(_last_name(base), "ray." if isinstance(base, ast.Attribute) else "")
            name = path.rpartition(".")[2] or _last_name(base)
            is_rays = path.startswith(("ray", "rlshim.old"))
            for pattern, (what, route) in past.BASES.items():
                if is_rays and re.fullmatch(pattern, name):
                    yield Leftover(node.lineno, f"{node.name} {what}", route)
            if path.startswith("ray.rllib.models.tf") or "keras" in ast.dump(base):
                yield Leftover(node.lineno, f"{node.name} is for TensorFlow", past.TO_TORCH)
        for each in node.body:
            if node.bases and isinstance(each, ast.FunctionDef) and each.name in past.METHODS:
                yield Leftover(
                    each.lineno,
                    f"the new API stack never calls {each.name}",
                    past.METHODS[each.name],
                )
    elif isinstance(node, ast.Call):
        yield from _of_call(node)
    elif isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                yield from _of_setting(key.value, value)
    elif isinstance(node, ast.Attribute) and _last_name(node.value) in imported:
        path = f"{imported[_last_name(node.value)]}.{node.attr}"
        if re.fullmatch(
            r"(ray\.rllib\.(agents|algorithms)|rlshim\.old)\.(a?ppo|dqn|sac|impala)\.\w+", path
        ):
            if not (past.moved(f"ray.rllib.agents.ppo.{node.attr}") or "").startswith("rlshim"):
                yield Leftover(
                    node.lineno,
                    f"rlshim has no {node.attr}",
                    "Import it from its own module of RLlib",
                )


def _of_import(path: str) -> Iterator[tuple[str, str]]:
    removed = past.removed_algorithm(path)
    path = past.moved(path) or path
    algorithm, name = past.algorithm_in(path), path.rpartition(".")[2]
    if removed:
        yield _removed(removed)
    elif algorithm and re.fullmatch(r"\w+(Torch|TF\d?)Policy", name):
        yield (
            f"the new API stack has no {name}",
            'Leave the class out of `policies`, or use it in its own algorithm with api_stack("old")',
        )
    elif algorithm and algorithm not in MAIN_ALGORITHMS:
        yield (
            f"{algorithm} stays RLlib's own, which has dropped the old calls",
            f'Use rlshim.AlgorithmConfig("{algorithm}")',
        )
    elif path.startswith("ray.rllib") and path.endswith(".*"):
        yield f"{path} hides which names it brings", "Import them by name, and run this again"
    elif path.partition(".")[0] in ("ray", "gym") and find_spec("ray") and not _exists(path):
        route = (
            "Install gym, or use gymnasium" if path.startswith("gym") else "Find what replaces it"
        )
        yield f"{path} cannot be imported here", route


def _exists(path: str) -> bool:
    """Ray alone can tell, and its import fails in many ways."""
    module, _, name = path.rpartition(".")
    with contextlib.suppress(Exception):
        if module and (name == "*" or hasattr(importlib.import_module(module), name)):
            return True
        return bool(importlib.import_module(path))
    return False


def _removed(name: str) -> tuple[str, str]:
    having = [release for release in RELEASES if release.minor in Span(ALGORITHMS[name].old)]
    return (
        f"RLlib has removed {name}",
        f"Choose another algorithm, or stay on Ray {describe(having)}",
    )


def _of_call(node: ast.Call) -> Iterator[Leftover]:
    name, first = _last_name(node.func), next(iter(node.args), None)
    text = first.value if isinstance(first, ast.Constant) and isinstance(first.value, str) else ""
    removed = (
        past.removed_algorithm(text)
        if name in ("run", "Tuner") or name.startswith("get_train")
        else None
    )
    if removed:
        yield Leftover(node.lineno, *_removed(removed))
    if name in past.CALLS:
        yield Leftover(node.lineno, f"the new API stack has nothing like {name}", past.CALLS[name])
    if name == "AlgorithmConfig" and not node.args:
        yield Leftover(
            node.lineno, "AlgorithmConfig() names no algorithm", "Use that algorithm's config"
        )
    if name == "framework" and first:
        yield from _of_setting(name, first)
    for keyword in node.keywords:
        yield from _of_setting(keyword.arg or "", keyword.value)


def _of_setting(name: str, node: ast.expr) -> Iterator[Leftover]:
    value: object = node
    with contextlib.suppress(ValueError, TypeError):
        value = ast.literal_eval(node)
    if name == "framework" and str(value).startswith("tf"):
        yield Leftover(
            node.lineno,
            f"framework is {value!r}",
            'Choose "torch", or install TensorFlow for the old stack',
        )
    if name == "local_mode" and value is True:
        yield Leftover(
            node.lineno, "Ray has no local mode any more", "Set num_env_runners=0 to debug"
        )
    for setting in map(setting_named, (ALIASES.get(name, name), MODEL + name)):
        is_unset = any(x is ANY or (type(x) is type(value) and x == value) for x in setting.neutral)
        is_passed_over = name in past.SERVED_SETTINGS or name in _TORCHS_WORDS
        if is_lost_on_new_stack(setting) and not (is_unset or is_passed_over):
            yield Leftover(
                node.lineno,
                f"the new API stack has no {name}",
                f'It needs api_stack("{setting.stack}")',
            )
