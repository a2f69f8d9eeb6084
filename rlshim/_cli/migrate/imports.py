"""Rewrites the imports of one file, and the names that NumPy has dropped. All else stays."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst
from libcst.codemod import CodemodContext
from libcst.codemod.visitors import AddImportsVisitor
from libcst.helpers import get_full_name_for_node
from libcst.metadata import MetadataWrapper, QualifiedNameProvider, QualifiedNameSource

from rlshim._releases.past_names import NUMPY_NAMES, OLD_USES, SPACES, moved


def rewritten(source: bytes) -> bytes:
    wrapper = MetadataWrapper(cst.parse_module(source))
    uses, context = _Uses(), CodemodContext()
    wrapper.visit(uses)
    module = wrapper.visit(_Imports(uses.paths, context))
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

    def __init__(self, used: set[str], context: CodemodContext) -> None:
        self._used, self._context = used, context

    def _target(self, path: str) -> str | None:
        """A module moves as a whole, if the file's uses of it call for that."""
        uses = {
            x[len(path) + 1 :].partition(".")[0] for x in self._used if x.startswith(f"{path}.")
        }
        if path.startswith("gym.spaces") and "gym.make" in self._used:
            return None  # that env's spaces are Gym's, and do not nest in another library's
        if path == "gym.spaces":
            return "rlshim.spaces" if uses <= set(SPACES) else None
        if path.startswith("ray.") and uses & set(OLD_USES.get(path[4:], ())):
            return f"rlshim.old.{path[4:]}"
        return moved(path)

    def visit_Import(self, node: cst.Import) -> bool:
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        return False

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> Any:
        """As in `ray.rllib.agents.ppo.PPOTrainer`, unless its first name now is rlshim's anyway."""
        path, written = _imported_path(self, original_node), get_full_name_for_node(original_node)
        if not (path and written):
            return updated_node
        if path.rpartition(".")[0] == "numpy" and updated_node.attr.value in NUMPY_NAMES:
            return updated_node.with_changes(attr=cst.Name(NUMPY_NAMES[updated_node.attr.value]))
        root = path[: len(path) - len(written) + len(written.partition(".")[0])]
        target = moved(path) or (self._target(path) if path.count(".") == 1 else None)
        if target and target.startswith("collections.abc."):
            AddImportsVisitor.add_needed_import(self._context, "collections.abc")
            return cst.parse_expression(target)
        if not (target and target.startswith("rlshim.")) or ("." in root and self._target(root)):
            return updated_node
        AddImportsVisitor.add_needed_import(self._context, "rlshim")
        return cst.parse_expression(re.sub(r"\.old\.(tune|air|train)_", r".old.\1.", target))

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> Any:
        staying, statements = [], []
        for alias in updated_node.names:
            target = self._target(alias.evaluated_name)
            if target and alias.asname:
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
        for alias in _with_own_comments(node):
            path = f"{module}.{alias.evaluated_name}"
            home, _, name = (self._target(path) or path).rpartition(".")
            bound = alias.evaluated_alias or alias.evaluated_name
            groups.setdefault(home, []).append(
                alias if name == alias.evaluated_name else _renamed(alias, name, bound)
            )
        if list(groups) == [module] and all(map(_has_same_name, groups[module], node.names)):
            return node
        return cst.FlattenSentinel(
            [
                _statement(node, home, aliases, is_first=not i)
                for i, (home, aliases) in enumerate(groups.items())
            ]
        )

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
