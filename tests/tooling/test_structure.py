"""Layers, exported names and generated files."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import rlshim

ROOT = Path(__file__).parents[2]
LAYERS = ["errors", "releases", "spaces", "envs", "stacks", "training", "checkpoints", "tooling"]
SOURCES = list((ROOT / "rlshim").glob("*/**/*.py"))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_layer_imports_only_from_those_above_it():
    for path in SOURCES:
        rank = LAYERS.index(path.relative_to(ROOT).parts[1])
        used = {name.split(".")[1] for name in imports_of(path) if name.startswith("rlshim.")}
        assert used <= set(LAYERS[: rank + 1]), path


def test_only_the_release_table_compares_versions_and_nothing_tries_imports():
    for path in SOURCES:
        text = path.read_text()
        assert not re.search(r"except \(?(ImportError|ModuleNotFoundError)", text), path
        if "releases" not in path.parts:
            assert not re.search(r"[<>]=? *(\(\d+, \d+\)|Version\(\")", text), path


def test_importing_loads_nothing_heavy():
    """Ray is absent here, so a stand-in finder reports any attempt."""
    code = """if True:
        import sys
        class Watch:
            def find_spec(self, name, *rest):
                assert name.split(".")[0] not in ("ray", "gym", "gymnasium", "numpy", "torch"), name
        sys.meta_path.insert(0, Watch())
        import rlshim
        print(sorted(name for name in sys.modules if name.startswith("rlshim")))
        import rlshim.tooling.cli, rlshim.tooling.tox_plugin, rlshim.tooling.pytest_plugin
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("['rlshim']\n", 0)


def test_the_public_names():
    assert set(rlshim.__all__) == {
        *("MultiAgentEnv", "Env", "spaces", "register_env", "adapt", "check_env"),
        *("AlgorithmConfig", "PPOConfig", "APPOConfig", "IMPALAConfig", "DQNConfig", "SACConfig"),
        *("metrics", "Callbacks", "Actor", "tune", "supports", "errors"),
        *("save", "restore", "from_checkpoint", "export_weights", "import_weights"),
    }
    assert f'version = "{rlshim.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_compatibility_matrix_is_current():
    expected = runpy.run_path(str(ROOT / "scripts" / "matrix.py"))["render"]()
    assert (ROOT / "compat_matrix.md").read_text() == expected, "run: tox -e matrix"
