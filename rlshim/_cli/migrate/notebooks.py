"""Shows a notebook's code cells as one Python file, and puts a changed one back."""

from __future__ import annotations

import ast
import json
import re

_CELL = re.compile(r"^__rlshim_cell_(\d+)__\n", re.MULTILINE)
_HIDDEN = re.compile(r"__rlshim_hidden_(\d+)__")
_MAGIC = re.compile(r"^([ \t]*)((?:\w+ *= *)?[%!][^=].*|[\w.]+\?+)$", re.MULTILINE)
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture|prun)")


class Notebook:
    def __init__(self, data: bytes) -> None:
        self._data, self._whole = data, json.loads(data)
        self._hidden: list[str] = []  # IPython's own lines
        self.unreadable: list[int] = []  # cells, counted from 1
        self._cells = {
            number: self._as_python(number, "".join(cell["source"]))
            for number, cell in enumerate(self._whole["cells"], 1)
            if cell["cell_type"] == "code"
        }
        self.source = "".join(
            f"__rlshim_cell_{n}__\n{x}\n" for n, x in self._cells.items()
        ).encode()

    def _as_python(self, number: int, text: str) -> str:
        if _OTHER_LANGUAGE.match(text):
            return self._hide(text)
        for attempt in (text, _MAGIC.sub(lambda line: line[1] + self._hide(line[2]), text)):
            try:
                ast.parse(attempt)
            except SyntaxError:
                continue
            return attempt
        self.unreadable.append(number)
        return self._hide(text)

    def _hide(self, text: str) -> str:
        self._hidden.append(text)
        return f"__rlshim_hidden_{len(self._hidden) - 1}__"

    def with_source(self, source: bytes) -> bytes:
        """Return the file. An import that was added at the top goes to the first changed cell."""
        added, *parts = _CELL.split(source.decode())
        cells = {int(number): text[:-1] for number, text in zip(parts[::2], parts[1::2])}
        changed = {number: text for number, text in cells.items() if text != self._cells[number]}
        for number, text in changed.items():
            text = _HIDDEN.sub(lambda mark: self._hidden[int(mark[1])], text)
            lines = text.splitlines(keepends=True)
            start = int(text.startswith("%%"))
            lines[start:start], added = added.lstrip("\n").splitlines(keepends=True), ""
            self._whole["cells"][number - 1]["source"] = lines
        written = json.dumps(self._whole, indent=1, ensure_ascii=False) + "\n"
        return written.encode() if changed else self._data


def place_in_cells(source: bytes, line: int) -> dict[str, int]:
    *_, mark = _CELL.finditer("".join(source.decode().splitlines(keepends=True)[:line]))
    return {"cell": int(mark[1]), "line": line - mark.string.count("\n", 0, mark.end())}
