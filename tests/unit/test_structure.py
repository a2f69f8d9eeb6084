"""Imports, exported names and generated files."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import graphlib
import pytest

import rlshim
from scripts import findings, matrix
from scripts.digest import source_digest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "rlshim"
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}


def layer_of(module):
    return module.split(".")[1]


def nodes_outside(*layers):
    for module, path in SOURCES.items():
        if layer_of(module) not in layers:
            yield from ((module, node) for node in ast.walk(ast.parse(path.read_text())))


def imports_of(module):
    """Of rlshim's own modules, those inside functions included."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                child = f"{node.module}.{alias.name}"
                yield from {child if child in SOURCES else node.module} & SOURCES.keys()
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & SOURCES.keys()


def test_the_public_names_are_at_the_top_and_all_else_is_private():
    assert {x for x in map(layer_of, SOURCES) if not x.startswith("_")} == {
        "errors",
        "nn",
        "old",
        "spaces",
    }
    shown = ast.parse((PACKAGE / "__init__.pyi").read_text()).body
    homes = {x.names[0].name: x.module for x in shown if isinstance(x, ast.ImportFrom)}
    assert homes == {
        name: f"rlshim.{rlshim._HOMES.get(name, '')}".rstrip(".") for name in rlshim.__all__
    }


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imports_of(module)) for module in SOURCES}
    graph["rlshim._stacks.state"].remove("rlshim._policies.league")  # for type checkers alone
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_the_old_api_enters_in_one_place():
    users = {
        m for m in SOURCES if "_old_api" not in m and any("_old_api" in x for x in imports_of(m))
    }
    assert users == {"rlshim._config.algorithm_config", "rlshim.old"}


def test_only_autowrap_reads_call_frames():
    reading = re.compile(r"_getframe|_current_frames|f_locals|f_globals|inspect\.stack")
    found = {
        m.rpartition(".")[0] for m, path in SOURCES.items() if reading.search(path.read_text())
    }
    assert found == {"rlshim._env.autowrap"}


def test_only_stacks_knows_one_stack_from_the_other():
    """The release table has data by stack, and the tooling shows the two names to users."""
    naming = {
        module
        for module, node in nodes_outside("_stacks", "_releases", "_cli")
        if isinstance(node, ast.Constant) and node.value in ("old", "new")
    }
    assert naming == {"rlshim._config.sections"}  # the type of `api_stack`'s argument
    for module in SOURCES:
        inner = [name for name in imports_of(module) if re.match(r"rlshim._stacks.(old|new)", name)]
        assert layer_of(module) in ("_stacks", "_legacy") or not inner, module
        if re.match(r"rlshim._stacks.(old|new)", module):
            assert {name.split(".")[2] for name in inner} <= {module.split(".")[2]}, module


def test_only_the_release_table_compares_versions_and_nothing_tries_imports():
    for module, path in SOURCES.items():
        text = path.read_text()
        assert not re.search(r"except \(?(ImportError|ModuleNotFoundError)", text), path
        if layer_of(module) != "_releases":
            assert not re.search(r"[<>]=? *(\(\d+, \d+\)|Version\(\")|Span\(\"", text), path


@pytest.mark.parametrize(
    "call", ["get_close_matches", "inspect.signature(", "def __getattr__(self"]
)
def test_each_helper_exists_once(call):
    allowed = {
        "_codecs.backports",  # it asks gymnasium's constructor, not a user's
        "_config.base",  # for type checkers alone
        "_policies.mapping",  # it forwards nothing, and only raises
    }
    users = {m.partition(".")[2] for m, path in SOURCES.items() if call in path.read_text()}
    assert [layer_of(f".{module}") for module in users - allowed] == ["_helpers"]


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
        import rlshim._cli.command, rlshim._cli.tox_plugin, rlshim._cli.pytest_plugin
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("['rlshim']\n", 0)


def test_the_version():
    assert f'version = "{rlshim.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_a_type_checker_follows_a_users_script(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import rlshim

config = rlshim.PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
reveal_type(config.training(lr=3e-4, gamma={"grid_search": [0.9]}, kl_coeff=0.1).copy())
figures: rlshim.Metrics = rlshim.metrics(config.build_algo().train())
reveal_type(figures.episode_return_mean)
reveal_type(figures.policy_return_mean["a"])
reveal_type(rlshim.check_env(object).errors[0].step)


def on_end(episode: rlshim.Episode, report: rlshim.Report) -> None:
    reveal_type(episode.get_return())


config.training(train_batch_size=[4])
figures.episode_reward_mean
"""
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--ignore-missing-imports"]
    command += ["--config-file=", f"--cache-dir={tmp_path}", str(tmp_path / "script.py")]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "(.*)"', said.replace("builtins.", ""))
    assert revealed[0].endswith(".PPOConfig")
    assert revealed[1:] == ["float | None", "float | None", "int", "float"]
    assert re.findall(r"error: .*\[(.*)\]\n", said) == ["arg-type", "attr-defined"]


def test_the_compatibility_matrix_is_that_of_its_records():
    """For the source that it names: after an edit its rows are stale, which fails nothing."""
    page = (ROOT / "compat_matrix.md").read_text()
    assert page == matrix.render(re.search(r"digest `(\w+)`", page)[1]), "run: tox -e matrix"
    assert "passed on 0 of" in matrix.render("another")


def test_findings_are_grouped_and_a_fault_of_rlshims_shows():
    def found(ours):
        topics = {"transitions": ["a habit"], "targets": [], "restores": ["counters"]}
        return {"old": {name: {"plain": x, "rlshim": ours} for name, x in topics.items()}}

    probed = {"1.11": found([]), "1.12": found([]), "2.0": found(["PPO"]), "2.1": {"old": {}}}
    rows = findings.table(probed, briefly=True).splitlines()[2:]
    assert (
        rows[0] == "| 1.11-1.12 | old | wrong in 1 of 4 envs | right | lose counters | all right |"
    )
    assert len(rows) == 2 and rows[1].startswith("| 2.0 |") and "WRONG" in rows[1]
    assert findings.coverage(probed).startswith("Not probed: 1.13, 2.1-")


def test_the_matrix_has_a_column_for_each_test_file():
    named = [f"test_{name}.py" for names in matrix.FEATURES.values() for name in names]
    assert sorted(named) == sorted(
        x.name
        for part in ("integration", "releases", "stored")
        for x in (ROOT / "tests" / part).glob("test_*.py")
    )


def test_the_digest_follows_the_library_its_locks_and_the_tests(tmp_path):
    seen = [source_digest(tmp_path)]
    for name in ("rlshim/a.py", "rlshim/locks/b.txt", "tests/c.py", "tests/__pycache__/c.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("")
        seen.append(source_digest(tmp_path))
    assert len(set(seen)) == 4 and seen[-1] == seen[-2]


@pytest.mark.parametrize("page", ["reference.md", "defaults.md"])
def test_the_generated_pages_are_current(page):
    expected = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["PAGES"][page]()
    assert (ROOT / "docs" / page).read_text() == expected, "run: tox -e reference"


def test_each_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}

    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
