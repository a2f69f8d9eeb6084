"""Finds what new imports do not cure. It reads the file, and needs no Ray."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
from typing import Iterator, NamedTuple

from rlshim._cli.migrate.reading import (
    bindings,
    bound_names,
    hybrid_modules,
    imported_paths,
    path_of,
    unsorted_dicts,
)
from rlshim._releases import old_members, ray_names
from rlshim._releases import past_names as past
from rlshim._releases.settings import ALIASES, ANY, MODEL, is_lost_on_new_stack, setting_named
from rlshim._releases.support import ALGORITHMS, CLONING, MAIN_ALGORITHMS, ppo_in_place_of
from rlshim._releases.table import NEWEST, RELEASES, Span, describe

_TORCHS_WORDS = ("dim", "decay", "momentum")  # far more often than settings
_KEEP_GYM = "Keep gym installed, or use gymnasium"
_OURS = ("ray", "rlshim")
_PACKAGE_MEMBER = re.compile(
    r"(ray\.rllib\.(agents|algorithms)|rlshim\.old)\.(a?ppo|dqn|sac|impala)\.(\w+)"
)


class Leftover(NamedTuple):
    line: int
    what: str
    route: str

    @property
    def is_note(self) -> bool:
        """Tell whether the file runs as it is."""
        return self.route in (past.FOLLOWED, _KEEP_GYM)


def leftovers_in(source: bytes) -> list[Leftover]:
    tree = ast.parse(source)
    file = _File(tree)
    found = {each for node in ast.walk(tree) for each in file.of_names(node)}
    if any(path.partition(".")[0] in _OURS for path in file.names.values()):
        found.update(each for node in ast.walk(tree) for each in file.of_uses(node))
    for call in unsorted_dicts(tree):
        what = "some versions of gym sort this Dict's keywords, so the file keeps gym's spaces"
        found.add(Leftover(call.lineno, what, "Give it one dict, and run this again"))
    for call in hybrid_modules(tree):
        what = (
            "this RLModule is for RLlib's hybrid stack, so the file keeps RLlib's configs and Tune"
        )
        route = "Port it to the new stack, call api_stack() on the config, and run this again"
        found.add(Leftover(call.lineno, what, route))
    return sorted(found)


class _File:
    def __init__(self, tree: ast.AST) -> None:
        self.names, self._bound = bindings(tree), bound_names(tree)
        every = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        self._inner = {id(node.value) for node in every}  # they start a longer path
        self._used = {path_of(node, self.names) for node in every}

    def of_names(self, node: ast.AST) -> Iterator[Leftover]:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for path in imported_paths(node):
                is_used_by_parts = any(x.startswith(f"{path}.") for x in self._used)
                for found in _of_import(path, is_used_by_parts=is_used_by_parts):
                    yield Leftover(node.lineno, *found)
        elif isinstance(node, ast.Attribute) and id(node) not in self._inner:
            yield from (Leftover(node.lineno, *x) for x in _of_path(path_of(node, self.names)))

    def of_uses(self, node: ast.AST) -> Iterator[Leftover]:
        if isinstance(node, ast.ClassDef):
            yield from self._of_class(node)
        elif isinstance(node, ast.Call):
            yield from self._of_call(node)
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values):
                yield from _of_setting(_text(key), value)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
            key = node.targets[0].slice
            yield from _of_setting(_text(key) or _text(getattr(key, "value", None)), node.value)

    def _of_class(self, node: ast.ClassDef) -> Iterator[Leftover]:
        for base in node.bases:
            path = path_of(base, self.names)
            for pattern, (what, route) in past.BASES.items():
                if path.startswith(("ray", "rlshim.old")) and re.fullmatch(
                    rf".*\.({pattern})", path
                ):
                    yield Leftover(node.lineno, f"{node.name} {what}", route)
            if "ray.rllib.models.tf" in path or "keras" in ast.dump(base):
                yield Leftover(node.lineno, f"{node.name} is for TensorFlow", past.TO_TORCH)
        for each in node.body:
            if node.bases and isinstance(each, ast.FunctionDef) and each.name in past.METHODS:
                what = f"the new API stack never calls {each.name}"
                yield Leftover(each.lineno, what, past.METHODS[each.name])

    def _of_call(self, node: ast.Call) -> Iterator[Leftover]:
        path, first = path_of(node.func, self.names), next(iter(node.args), None)
        name = path.rpartition(".")[2] or getattr(node.func, "attr", "")
        is_rays = path.partition(".")[0] in _OURS if path else name not in self._bound
        names_algorithm = name in ("run", "Tuner") or name.startswith("get_train")
        removed = names_algorithm and past.removed_algorithm(_text(first))
        if removed:
            yield Leftover(node.lineno, *_removed(removed))
        if is_rays and name in past.CALLS:
            yield Leftover(
                node.lineno, f"the new API stack has nothing like {name}", past.CALLS[name]
            )
        if is_rays and name == "AlgorithmConfig" and not node.args:
            what = "AlgorithmConfig() names no algorithm"
            yield Leftover(node.lineno, what, "Use that algorithm's config")
        kind = None if path or not is_rays else _refused_method(node.func)
        if kind:
            yield Leftover(
                node.lineno, f"rlshim does not serve {name}", old_members.route_for(kind, name)
            )
        if name == "framework" and first:
            yield from _of_setting(name, first)
        for keyword in node.keywords:
            yield from _of_setting(keyword.arg or "", keyword.value)


def _text(node: object) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _refused_method(function: ast.expr) -> str | None:
    """Return its kind of object, going by the name of what it is called on."""
    if not isinstance(function, ast.Attribute):
        return None
    owner = getattr(function.value, "func", function.value)
    word = getattr(owner, "attr", getattr(owner, "id", "")).lower()
    for kind in ("workers", "worker", "policy", "episode", "base_env", "analysis"):
        if word.endswith(kind) and function.attr in _refused(kind):
            return kind
    return None


@functools.lru_cache(maxsize=None)
def _refused(kind: str) -> set[str]:
    return {x for x in old_members.members(kind) if not old_members.is_served(kind, x)}


def _of_import(path: str, *, is_used_by_parts: bool) -> Iterator[tuple[str, str]]:
    removed, target = past.removed_algorithm(path), past.moved(path) or path
    if target.startswith(past.THROUGH_OLD + "ray."):
        target = ray_names.new_home(target[len(past.THROUGH_OLD) :]) or target
    algorithm, name = past.algorithm_in(target), target.rpartition(".")[2]
    if removed:
        yield _removed(removed)
    elif algorithm and re.fullmatch(r"\w+TF\d?Policy", name):
        yield (
            f"{name} is for TensorFlow",
            "Use the algorithm's torch policy, or leave the class out",
        )
    elif algorithm and algorithm not in (*MAIN_ALGORITHMS, *CLONING):
        what = f"{algorithm} stays RLlib's own, which has dropped the old calls"
        yield what, f'Use rlshim.AlgorithmConfig("{algorithm}")'
    elif path.startswith("ray.rllib") and path.endswith(".*"):
        yield f"{path} hides which names it brings", "Import them by name, and run this again"
    elif target.partition(".")[0] == "gym":
        yield "the newest Ray does not install gym", _KEEP_GYM
    elif not (is_used_by_parts or path.endswith(".*")):
        yield from _of_path(path)


def _of_path(path: str) -> Iterator[tuple[str, str]]:
    """It takes one from before the rewriting, or from after it."""
    package, _, name = path.partition(".")
    if package == "numpy" and name in past.NUMPY_GONE:
        yield f"NumPy has dropped {name}", "See its migration guides"
    member = _PACKAGE_MEMBER.match(path)
    if member and path.startswith("rlshim"):
        if not (past.moved(f"ray.rllib.agents.ppo.{member[4]}") or "").startswith("rlshim"):
            yield f"rlshim has no {member[4]}", "Import it from its own module of RLlib"
        return
    path = re.sub(r"^rlshim\.old\.(ray\.)?(?=(tune|air|train|rllib)\.)", "ray.", path)
    missing, parts = ray_names.missing_part(path), path.split(".")
    if missing and not any(past.moved(".".join(parts[:end])) for end in range(len(parts), 2, -1)):
        removed = past.removed_algorithm(path)
        yield (
            _removed(removed)
            if removed
            else (f"Ray {NEWEST.name} has no {missing}", "Find what replaces it")
        )


def _removed(name: str) -> tuple[str, str]:
    having = [release for release in RELEASES if release.minor in Span(ALGORITHMS[name].old)]
    route = f"Choose another algorithm, or stay on Ray {describe(having)}.{ppo_in_place_of(name)}"
    return f"RLlib has removed {name}", route.rstrip(".")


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
    for setting in map(setting_named, (ALIASES.get(name, name), MODEL + name)):
        is_unset = any(x is ANY or (type(x) is type(value) and x == value) for x in setting.neutral)
        is_passed_over = name in past.SERVED_SETTINGS or name in _TORCHS_WORDS
        if is_lost_on_new_stack(setting) and not (is_unset or is_passed_over):
            yield Leftover(
                node.lineno,
                f"the new API stack has no {name}",
                past.FOLLOWED,
            )
