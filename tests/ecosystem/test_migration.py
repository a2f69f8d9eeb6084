"""RLlib's old examples, put through `migrate` and run on the newest Ray with no edit by hand."""

import json
import re
import shutil
from pathlib import Path

from rlshim._cli.migrate.project import migrate
from tests.ecosystem.examples import trains
from tests.ecosystem.test_old_examples import EXCHANGE


def files_of(script, project):
    """The script, and the project's modules that it imports, however indirectly."""
    found = [script]
    for file in found:
        for module in re.findall(r"\bexamples(?:\.\w+)+", file.read_text()):
            other = project / f"{module.replace('.', '/')}.py"
            found += [other] if other.is_file() and other not in found else []
    return found


def test_each_example_trains_or_migrate_has_said_why_not(tmp_path):
    trained, explained, unexplained = [], [], {}
    for release in ("1.13", "2.9"):
        project = Path(shutil.copytree(EXCHANGE / release, tmp_path / release))
        named = {each["file"] for each in migrate(project, writes=True)["leftovers"]}
        assert not migrate(project, writes=True)["diffs"]
        for name, arguments in json.loads((project / "training.json").read_text()).items():
            script = project / "examples" / f"{name}.py"
            stack, said = trains(script, arguments, str(project))
            if stack:
                trained.append(stack)
            elif named & set(map(str, files_of(script, project))):
                explained.append(f"{release}/{name}")
            else:
                unexplained[f"{release}/{name}"] = said[-500:]
    total = len(trained) + len(explained) + len(unexplained)
    print(f"{len(trained)} of {total} train, {trained.count('new')} on the new stack.")
    print(f"migrate explains {explained}")
    assert not unexplained, unexplained
    assert len(trained) >= 50
