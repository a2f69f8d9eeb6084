"""Rewrites the imports of one file, and the names that NumPy has dropped. All else stays."""

from __future__ import annotations

import ast
import re
from typing import Any

import libcst as cst
from libcst import matchers
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, QualifiedNameProvider, QualifiedNameSource

from rlshim._cli.migrate.reading import (
    bound_names,
    has_own_algorithm,
    hybrid_modules,
    unsorted_dicts,
)
from rlshim._releases import ray_names
from rlshim._releases.past_names import (
    INIT_GONE,
    NUMPY_BUILTINS,
    NUMPY_NAMES,
    OLD_USES,
    SPACES,
    THROUGH_OLD,
    moved,
)

_TRAINING_MODULES = ("ray.rllib.algorithms", "ray.tune", "ray.air", "ray.train")
_BATCHES_OF_AN_AGENT = matchers.Subscript(
    value=matchers.Name("original_batches") | matchers.Name("other_agent_batches")
)


def rewritten(source: bytes) -> bytes:
    wrapper = MetadataWrapper(cst.parse_module(source))
    uses, context = _Uses(), CodemodContext()
    wrapper.visit(uses)
    module = wrapper.visit(_Imports(uses.paths, context, ast.parse(source)))
    return AddImportsVisitor(context).transform_module(module).bytes


def _imported_path(visitor: Any, node: cst.CSTNode) -> str | None:
    names = visitor.get_metadata(QualifiedNameProvider, node, ())
    return next((x.name for x in names if x.source is QualifiedNameSource.IMPORT), None)


class _Uses(cst.CSTVisitor):
    METADATA_DEPENDENCIES = (QualifiedNameProvider,)

    def __init__(self) -> None:
        self.paths: set[str] = set()

    def visit_Attribute(self, node: cst.Attribute) -> None:
        self.paths.update(filter(None, [_imported_path(self, node)]))


class _Imports(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (QualifiedNameProvider,)

    def __init__(self, used: set[str], context: CodemodContext, tree: ast.AST) -> None:
        self._used, self._context, self._bound = used, context, bound_names(tree)
        # Gym's spaces do not nest in another library's, and some versions sort a Dict's keywords.
        self._keeps_gym = "gym.make" in used or any(unsorted_dicts(tree))
        self._is_hybrid = any(hybrid_modules(tree))
        self._keeps_configs = has_own_algorithm(tree)  # which takes none but RLlib's

    def _moved(self, path: str) -> str | None:
        is_kept = self._keeps_gym and path.startswith("gym.")
        is_kept |= self._keeps_configs and path.startswith("ray.rllib") and path.endswith("Config")
        return None if is_kept or self._is_kept_for_hybrid_stack(path) else moved(path)

    def _is_kept_for_hybrid_stack(self, path: str) -> bool:
        """Tune's own `run` and `Tuner` stay too, since rlshim's would build its algorithm."""
        return self._is_hybrid and path.startswith(_TRAINING_MODULES)

    def _is_renamed_module(self, path: str) -> bool:
        """The newest Ray lacks it, and has some name that the file takes from it."""
        uses = [x for x in self._used if x.rpartition(".")[0] == path]
        is_gone = not (ray_names.exists(path) or moved(path))
        return is_gone and any(moved(x) == THROUGH_OLD + x for x in uses)

    def _target(self, path: str) -> str | None:
        """A module moves as a whole, if the file's uses of it call for that."""
        uses = {
            x[len(path) + 1 :].partition(".")[0] for x in self._used if x.startswith(f"{path}.")
        }
        if self._is_kept_for_hybrid_stack(path):
            return None
        if path.startswith("gym.spaces") and self._keeps_gym:
            return None
        if path == "gym.spaces":
            return "rlshim.spaces" if uses <= set(SPACES) else None
        if path.startswith("ray.") and uses & set(OLD_USES.get(path[4:], ())):
            return f"rlshim.old.{path[4:]}"
        return moved(path) if path.startswith("gym.") else self._moved(path)

    def visit_Import(self, node: cst.Import) -> bool:
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        return False

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> Any:
        """As in `ray.rllib.agents.ppo.PPOTrainer`, unless its first name now is rlshim's anyway."""
        path, written = _imported_path(self, original_node), get_full_name_for_node(original_node)
        if not (path and written):
            return updated_node
        if path.rpartition(".")[0] == "numpy":
            return self._todays_numpy(updated_node)
        root = path[: len(path) - len(written) + len(written.partition(".")[0])]
        target = self._moved(path) or (self._target(path) if path.count(".") == 1 else None)
        if target and target.startswith("collections.abc."):
            AddImportsVisitor.add_needed_import(self._context, "collections.abc")
            return cst.parse_expression(target)
        if not (target and target.startswith("rlshim.")):
            return updated_node
        is_rays = target == THROUGH_OLD + path
        if "." in root and (self._is_renamed_module(root) if is_rays else self._target(root)):
            return updated_node
        AddImportsVisitor.add_needed_import(
            self._context, target.rpartition(".")[0] if is_rays else "rlshim"
        )
        return cst.parse_expression(re.sub(r"\.old\.(tune|air|train)_", r".old.\1.", target))

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> Any:
        given = {each.keyword.value for each in updated_node.args if each.keyword}
        is_init = _imported_path(self, original_node.func) == "ray.init"
        if not (is_init and given & {"local_mode", *INIT_GONE}):
            return updated_node
        AddImportsVisitor.add_needed_import(self._context, "rlshim")
        return updated_node.with_changes(func=_dotted("rlshim.old.init"))

    def leave_Assign(self, original_node: cst.Assign, updated_node: cst.Assign) -> Any:
        """`policy, batch = original_batches[agent]`: later releases put the policy's id first."""
        target, value = updated_node.targets[0].target, updated_node.value
        is_pair = isinstance(target, cst.Tuple) and len(target.elements) == 2
        if is_pair and matchers.matches(value, _BATCHES_OF_AN_AGENT):
            return updated_node.with_changes(
                value=cst.parse_expression("x[-2:]").with_changes(value=value)
            )
        return updated_node

    def _todays_numpy(self, node: cst.Attribute) -> Any:
        name = node.attr.value
        if name in NUMPY_NAMES:
            return node.with_changes(attr=cst.Name(NUMPY_NAMES[name]))
        if name not in NUMPY_BUILTINS:
            return node
        builtin = NUMPY_BUILTINS[name]
        if builtin in self._bound:
            AddImportsVisitor.add_needed_import(self._context, "builtins")
            builtin = f"builtins.{builtin}"
        return cst.parse_expression(builtin).with_changes(lpar=node.lpar, rpar=node.rpar)

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> Any:
        staying, statements = [], []
        for alias in updated_node.names:
            target = self._target(alias.evaluated_name)
            if self._is_renamed_module(alias.evaluated_name):
                through_old = THROUGH_OLD + alias.evaluated_name if alias.asname else "ray"
                staying.append(alias.with_changes(name=_dotted(through_old)))
            elif target and alias.asname:
                module, _, name = target.rpartition(".")
                own = _renamed(alias, name, alias.evaluated_alias).with_changes(
                    comma=cst.MaybeSentinel.DEFAULT
                )
                statements.append(cst.ImportFrom(_dotted(module), [own]))
            elif target and alias.evaluated_name.startswith(
                "ray.rllib"
            ):  # it may be gone, and binds `ray`
                staying.append(alias.with_changes(name=cst.Name("ray")))
            else:
                staying.append(alias)
        if staying:
            last = staying.pop().with_changes(comma=cst.MaybeSentinel.DEFAULT)
            statements.insert(0, updated_node.with_changes(names=[*staying, last]))
        return cst.FlattenSentinel(statements)

    def leave_ImportFrom(self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom) -> Any:
        node = updated_node
        if node.relative or node.module is None or isinstance(node.names, cst.ImportStar):
            return node
        module = get_full_name_for_node(node.module)
        groups: dict[str, list[cst.ImportAlias]] = {}
        modules = []  # `from` would take them for names
        for alias in _with_own_comments(node):
            path = f"{module}.{alias.evaluated_name}"
            home, _, name = (self._target(path) or path).rpartition(".")
            bound = alias.evaluated_alias or alias.evaluated_name
            if self._is_renamed_module(path):
                renamed = cst.ImportAlias(_dotted(THROUGH_OLD + path), cst.AsName(cst.Name(bound)))
                modules.append(cst.Import([renamed]))
                continue
            groups.setdefault(home, []).append(
                alias if name == alias.evaluated_name else _renamed(alias, name, bound)
            )
        stays = list(groups) == [module] and all(map(_has_same_name, groups[module], node.names))
        if stays and not modules:
            return node
        statements = [
            _statement(node, home, aliases, is_first=not i)
            for i, (home, aliases) in enumerate(groups.items())
        ]
        return cst.FlattenSentinel([*statements, *modules])

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> Any:
        """An import that has become several gets a line for each."""
        if len(original_node.body) > 1 or len(updated_node.body) == 1:
            return updated_node
        first, *others = (
            x.with_changes(semicolon=cst.MaybeSentinel.DEFAULT) for x in updated_node.body
        )
        lines = [
            updated_node.with_changes(body=[first]),
            *(cst.SimpleStatementLine([x]) for x in others),
        ]
        return cst.FlattenSentinel(lines)


def _has_same_name(first: cst.ImportAlias, second: cst.ImportAlias) -> bool:
    return first.evaluated_name == second.evaluated_name


def _dotted(path: str) -> Any:
    return cst.parse_expression(path)


def _renamed(alias: cst.ImportAlias, name: str, bound: str | None) -> cst.ImportAlias:
    asname = None if bound in (name, None) else cst.AsName(cst.Name(str(bound)))
    return alias.with_changes(name=cst.Name(name), asname=asname)


def _is_spread(node: cst.ImportFrom) -> bool:
    """Over several lines, in parentheses."""
    return bool(node.rpar) and "\n" in cst.Module([]).code_for_node(node)


def _with_own_comments(node: Any) -> list[cst.ImportAlias]:
    """The last name's comment belongs to the closing parenthesis. Give it to a comma, like the others'."""
    *others, last = node.names
    if not _is_spread(node):
        return [*others, last]
    breaks = [node.lpar.whitespace_after, *(x.comma.whitespace_after for x in others)]
    usual = next((x for x in breaks if isinstance(x, cst.ParenthesizedWhitespace)), None)
    after = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else None
    closing = (
        after if isinstance(after, cst.ParenthesizedWhitespace) else node.rpar.whitespace_before
    )
    if usual and isinstance(closing, cst.ParenthesizedWhitespace):
        closing = closing.with_changes(last_line=usual.last_line)
    return [*others, last.with_changes(comma=cst.Comma(whitespace_after=closing))]


def _statement(node: Any, home: str, aliases: list[Any], *, is_first: bool) -> cst.ImportFrom:
    *others, last = aliases
    node = node.with_changes(module=_dotted(home), semicolon=cst.MaybeSentinel.DEFAULT)
    if not _is_spread(node):
        return node.with_changes(
            names=[*others, last.with_changes(comma=cst.MaybeSentinel.DEFAULT)]
        )
    closing, opening = last.comma.whitespace_after, node.lpar.whitespace_after
    if isinstance(closing, cst.ParenthesizedWhitespace):
        closing = closing.with_changes(last_line=cst.SimpleWhitespace(""))
        last = last.with_changes(comma=cst.Comma())
    else:
        closing, last = cst.SimpleWhitespace(""), last.with_changes(comma=cst.MaybeSentinel.DEFAULT)
    if not is_first and isinstance(opening, cst.ParenthesizedWhitespace):
        opening = opening.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
    parentheses = {"lpar": cst.LeftParen(opening), "rpar": cst.RightParen(closing)}
    return node.with_changes(names=[*others, last], **parentheses)
