"""The manual's snippets and the examples pass mypy and pyright, and common mistakes fail both."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MISTAKES = Path(__file__).with_name("mistakes.py")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for file in (MISTAKES, *ROOT.glob("examples/*.py")):
        shutil.copy(file, folder)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for number, block in enumerate(
            re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        ):
            named = re.match(r"# (\w+\.py)\n", block)
            name = named[1] if named else f"{page.stem.replace('-', '_')}_{number}.py"
            (folder / name).write_text(block)
    return folder


def said_by(folder, *command):
    return subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True
    ).stdout


def by_mypy(folder):
    said = said_by(folder, "mypy", "--follow-imports=silent", "--ignore-missing-imports", ".")
    return {
        (file, int(line)): text for file, line, text in re.findall(r"(.+):(\d+): error: (.*)", said)
    }


def by_pyright(folder):
    said = json.loads(said_by(folder, "pyright", "--outputjson", "--pythonpath", sys.executable))
    return {
        (Path(x["file"]).name, x["range"]["start"]["line"] + 1): x["message"]
        for x in said["generalDiagnostics"]
        if x["severity"] == "error"
    }


@pytest.mark.parametrize("errors_in", [by_mypy, by_pyright])
def test_the_errors_are_the_marked_mistakes(errors_in, project):
    lines = enumerate(MISTAKES.read_text().splitlines(), 1)
    marked = {(MISTAKES.name, number) for number, line in lines if line.endswith("# mistake")}
    found = errors_in(project)
    assert not marked - found.keys()
    others = [
        f"{file}:{line}: {text}"
        for (file, line), text in found.items()
        if (file, line) not in marked
    ]
    assert not others, "\n".join(others)
