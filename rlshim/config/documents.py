"""Reads a YAML or JSON file into plain data. It runs nothing, and gives up early on a huge one."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml

from rlshim.errors import ConfigError

MAX_BYTES, MAX_NESTING, MAX_VALUES = 2**20, 40, 50_000  # values count once for each alias


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = self._values = 0
        self._measured: dict[int, tuple[int, int]] = {}  # values and depth, by finished node

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        self._require(self._depth <= MAX_NESTING, f"nested past {MAX_NESTING} levels", mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._require(id(node) in self._measured, "an alias inside what it stands for", mark)
        else:
            parts = node.value if isinstance(node, yaml.CollectionNode) else []
            parts = (
                [n for pair in parts for n in pair] if isinstance(node, yaml.MappingNode) else parts
            )
            sizes = [self._measured[id(part)] for part in parts]
            self._measured[id(node)] = (
                1 + sum(s[0] for s in sizes),
                1 + max((s[1] for s in sizes), default=0),
            )
            self._refuse_doubled_keys(node)
        values, depth = self._measured[id(node)]
        self._values += values if is_alias else 1
        self._require(self._values <= MAX_VALUES, f"more than {MAX_VALUES} values", mark)
        self._require(self._depth + depth <= MAX_NESTING, f"nested past {MAX_NESTING} levels", mark)
        return node

    def _refuse_doubled_keys(self, node: Any) -> None:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                self._require(
                    key.value not in seen, f"{key.value!r} is given twice", key.start_mark
                )
                seen.add(key.value)

    @staticmethod
    def _require(condition: bool, problem: str, mark: Any) -> None:
        if not condition:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


# YAML 1.1 takes 3e-4 for text. Tune's own files write tuples with this tag.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        raise ConfigError(f"{source}, line {line}: {error.problem}. Correct it.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{source} is not YAML: {error}. Save it as UTF-8 text.") from None


def read_document(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file} cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{file} is past the limit of {MAX_BYTES} bytes. Move data out of it.")
    if file.suffix.lower() != ".json" or not data.strip():
        return parse_yaml(data, str(file))
    try:
        _check_json_nesting(data)
        return json.loads(data, object_pairs_hook=_without_doubles)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{file}, line {error.lineno}: {error.msg}. Correct it.") from None
    except ValueError as error:
        raise ConfigError(f"{file}: {error}. Correct it.") from None


def _check_json_nesting(data: bytes) -> None:
    depth = 0
    for token in re.finditer(rb'"(?:[^"\\]|\\.)*"?|[\[\]{}]', data):
        depth += (token[0] in (b"[", b"{")) - (token[0] in (b"]", b"}"))
        if depth > MAX_NESTING:
            raise json.JSONDecodeError(
                f"nested past {MAX_NESTING} levels", data.decode("latin1"), token.start()
            )


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and value == value:  # NaN is a value too
            raise ValueError(f"{key!r} is given twice")
    return found
