"""Runs this release's example scripts after `migrate`, and leaves them for `test_migration`."""

import json
import os
import re
import shutil
from pathlib import Path

import ray.rllib

from rlshim._cli.migrate.project import migrate
from tests.ecosystem.examples import scripts_in, trains
from tests.support import native

EXCHANGE = Path(os.environ.get("RLSHIM_EXCHANGE", "exchange"), "examples")


def migrated_copy(source, project):
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(source, project / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    for file in project.rglob("*.py"):  # its envs and models go with it, as a project's own do
        file.write_text(re.sub(r"\bray\.rllib\.examples\b", "examples", file.read_text()))
    (project / "report.json").write_text(json.dumps(migrate(project, writes=True)))
    assert not migrate(project, writes=True)["diffs"]


def test_each_example_that_trains_here_still_does_after_migrate():
    source = Path(ray.rllib.__file__).with_name("examples")
    project = EXCHANGE / "{}.{}".format(*native.RAY)
    migrated_copy(source, project)
    scripts, training, broken = scripts_in(source), {}, {}
    for name, arguments in scripts.items():
        has_trained, said = trains(project / "examples" / f"{name}.py", arguments, str(project))
        if not has_trained and trains(source / f"{name}.py", arguments)[0]:
            broken[name] = said[-500:]
        if has_trained or name in broken:
            training[name] = arguments
    (project / "training.json").write_text(json.dumps(training))
    print(f"{len(training)} of {len(scripts)} train")
    assert not broken, broken
    assert len(training) >= 10
