"""Notes which of this release's example scripts train here, and leaves them for `test_migration`."""

import json
import os
import re
import shutil
from pathlib import Path

import ray.rllib

from tests.ecosystem.examples import scripts_in, trains
from tests.support import native

EXCHANGE = Path(os.environ.get("RLSHIM_EXCHANGE", "exchange"), "examples")


def test_the_examples_that_train_on_their_own_release():
    source, project = (
        Path(ray.rllib.__file__).with_name("examples"),
        EXCHANGE / "{}.{}".format(*native.RAY),
    )
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(source, project / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    for file in project.rglob("*.py"):  # its envs and models go with it, as a project's own do
        file.write_text(re.sub(r"\bray\.rllib\.examples\b", "examples", file.read_text()))
    scripts, training = scripts_in(source), {}
    for name, arguments in scripts.items():
        has_trained, said = trains(source / f"{name}.py", arguments)
        training.update({name: arguments} if has_trained else {})
        (project / f"{name}.log").write_text(said)
    (project / "training.json").write_text(json.dumps(training))
    print(f"{len(training)} of {len(scripts)} train")
    assert len(training) >= 10
